// Turns a capture into the steps that replay it, sorted by time. A mirror's workers write in
// batches, so the file is only nearly sorted. The steps are sorted within a window of bounded size.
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
    // An answer in a gap has neither a file offset nor bytes.
    int64_t file_offset; // of the bytes, or -1
    char *bytes;         // a copy, if the file does not hold them as they are
    uint64_t length;
};

struct script {
    struct reader *reader;
    uint64_t only;  // a flow's number, or ALL_FLOWS
    uint64_t limit; // bytes that are appended after this offset are ignored
    struct list sessions;
    struct step *heap;
    size_t count, capacity;
    size_t copied_bytes;   // of the steps in the heap
    char *last_step_bytes; // of the latest step
    uint64_t sequence;
    nanoseconds latest;
    bool is_read, has_failed;
};

// Returns 0, or prints why and returns a negative errno. The script must not move. Call
// script_close in both cases.
int script_open(struct script *script, const char *const *paths, size_t path_count, uint64_t only,
                uint64_t limit);

// Returns whether there was another step. A failure is printed, and sets `has_failed`. The caller
// frees a session after its last step. The step's bytes are valid until the next call.
bool script_next(struct script *script, struct step *step);

void script_close(struct script *script);
