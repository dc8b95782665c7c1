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
    nanoseconds last_step_time; // the recorded time of its last step so far

    int fd;
    bool is_connected;
    bool has_sent_fin, has_awaited_end;
    bool is_at_end;        // of the answer
    int error;             // the first, as a negative errno
    const char *failed_to; // "connect" or "send"
    uint64_t sent, received;
    nanoseconds asked_at, recorded_asked_at; // its last step as a client
    nanoseconds last_read_at;
    bool has_answer_step; // a recorded answer has come since that step

    // Bytes that had to be read before their step: kept in an unlinked file, or only counted.
    int spill_fd;
    uint64_t spill_start, spill_end, discarded;

    enum verdict verdict;
    uint64_t matched; // the offset of the first difference, if there is one
    struct excerpt before, expected, actual;
    bool is_excerpt_open; // `expected` and `actual` grow until the next request
    bool has_timed_out;
};

// NULL when out of memory.
struct session *session_new(struct list *sessions, uint64_t number);
void session_free(struct session *session);

// Waits for poll events until the deadline. Returns those that came.
int session_wait(const struct session *session, short events, nanoseconds deadline);

// Takes up to `max` of the answer's next bytes, without waiting. Returns 0 if there are none.
size_t session_read(struct session *session, char *bytes, size_t max);

// Reads an answer before its step, for a server that does not read until it can write. With
// `keeps`, the bytes are stored for session_read. Returns 0 or a negative errno.
int session_read_ahead(struct session *session, char *buffer, size_t size, bool keeps);

// Compares the answer's next bytes. `expected` is NULL if the recorded bytes are unknown.
void session_compare(struct session *session, const char *expected, const char *actual,
                     size_t length);

// Notes recorded bytes that did not come, or bytes that came beyond the recorded ones.
void session_note_missing(struct session *session, const char *expected, size_t length);
void session_note_surplus(struct session *session, const char *actual, size_t length);
