// A capture as the steps that replay it, in order of time. A mirror's workers write in batches, so
// the file has them only nearly in that order; they are sorted within a window of bounded size.
#pragma once

#include "ctl/capture/reader.h"

#define ALL_FLOWS UINT64_MAX

enum step_kind {
    STEP_CONNECT,
    STEP_SEND,
    STEP_HALF_CLOSE,
    STEP_ANSWER,
    STEP_ANSWER_END,
    // Each flow's last step is one of these.
    STEP_CLOSE,
    STEP_RESET,
    STEP_SERVER_RESET,
    STEP_LEAVE, // the capture ends first
};

struct step {
    enum step_kind kind;
    bool lacks_answers; // the capture does not hold all that the server sent
    struct session *session;
    nanoseconds time;
    uint64_t sequence;
    uint64_t position; // how far the file had been read
    // An answer that fell into a gap has neither.
    int64_t file_offset; // of the bytes, or -1
    char *bytes;         // a copy, if the file does not hold them as they are
    uint64_t length;
};

struct script {
    struct reader *reader;
    uint64_t only;  // a flow's number, or ALL_FLOWS
    uint64_t limit; // what the file gains beyond this is left alone
    struct list sessions;
    struct step *heap;
    size_t count, capacity;
    size_t copied_bytes; // of the steps in the heap
    char *given_bytes;   // of the latest step
    uint64_t sequence;
    nanoseconds latest;
    bool is_read, has_failed;
};

// Returns false after saying why. The script must not move, and script_close must follow.
bool script_open(struct script *script, const char *path, uint64_t only, uint64_t limit);

// Returns false at the end, or after saying why it has failed. The caller frees a session after its
// last step. The step's bytes last until the next call.
bool script_next(struct script *script, struct step *step);

void script_close(struct script *script);
