// One flow as it is replayed: its socket, and how the server's answer compares with the recorded
// one. The answer waits in the kernel until a step asks for it.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/list.h"

#define EXCERPT_SIZE 32

struct excerpt {
    size_t length;
    char bytes[EXCERPT_SIZE];
};

enum verdict {
    VERDICT_SAME,
    VERDICT_DIFFERENT,
    VERDICT_SHORTER,
    VERDICT_LONGER,
};

struct session {
    struct list node;
    uint64_t number;
    nanoseconds scripted_until; // the recorded time of its last step so far

    int fd;
    bool is_connected;
    bool has_sent_fin, has_awaited_end;
    bool is_at_end;        // of the answer
    int error;             // the first, as a negative errno
    const char *failed_to; // "connect" or "send"
    uint64_t sent, received;
    nanoseconds asked_at, recorded_asked_at; // its last step as a client
    nanoseconds heard_at;
    bool is_answers_turn; // a recorded answer has come since that step

    // Bytes that had to be read before their step: kept in a nameless file, or only counted.
    int spill_fd;
    uint64_t spill_start, spill_end, unkept;

    enum verdict verdict;
    uint64_t matched; // the offset of the first difference, if there is one
    struct excerpt before, expected, actual;
    bool is_quoting; // `expected` and `actual` grow until the next request
    bool has_timed_out;
};

// NULL when out of memory.
struct session *session_new(struct list *sessions, uint64_t number);
void session_free(struct session *session);

// Waits for poll events until the deadline. Returns those that came.
int session_wait(const struct session *session, short events, nanoseconds deadline);

// Takes up to `most` of the answer's next bytes, without waiting. Returns 0 if there are none.
size_t session_read(struct session *session, char *bytes, size_t max);

// Makes room in the socket, for a server that reads no more until it can write. With `keeps`, the
// bytes are there for session_read. Returns 0 or a negative errno.
int session_read_ahead(struct session *session, char *buffer, size_t size, bool keeps);

// Judges the answer's next bytes. `expected` is NULL if they are not known.
void session_compare(struct session *session, const char *expected, const char *actual,
                     size_t length);

// Notes recorded bytes that did not come, or bytes that came beyond the recorded ones.
void session_lack(struct session *session, const char *expected, size_t length);
void session_exceed(struct session *session, const char *actual, size_t length);
