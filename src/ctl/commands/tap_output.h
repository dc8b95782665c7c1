// Writes a tap's capture. Only whole blocks or lines are written, so the capture stays readable
// even if the daemon is killed.
#pragma once

#include <signal.h>

#include "ctl/ui/output.h"
#include "spliced/base/failure.h"
#include "spliced/wire/capture/tap_options.h"

// Takes a tap's pcapng in place of the output. What it adds to `out` is written after each call.
struct tap_consumer {
    // Gets whole blocks, or none while the tap is idle. Returns 0 or a negative errno.
    int (*take)(void *context, struct bytes blocks);
    void (*end)(void *context);
    void *context;
    struct text *out;
};

struct tap_output {
    const struct tap_consumer *consumer; // or NULL
    const char *path;                    // NULL for standard output
    int fd;
    bool is_file; // a regular file that we opened
    bool is_new;  // we created it, and the tap has not begun
    enum tap_format format;
    struct style style;
    enum color color; // of the latest event
    off_t size;
    char *buffer; // the incomplete next block or line
    size_t buffer_length;
    const volatile sig_atomic_t *should_abort; // checked when a signal interrupts a write
};

// `path` is "-" for standard output. Does not change an existing file. Close the output even after
// a failure.
int tap_output_open(struct tap_output *output, const char *path, struct failure *failure);

// Refuses a file that holds anything but an earlier capture in this format.
int tap_output_set_format(struct tap_output *output, enum tap_format format,
                          struct failure *failure);

// Empties the file, once the tap is sure to run. Returns 0 or a negative errno.
int tap_output_begin(struct tap_output *output);

// Copies what `stream_fd` has now. Returns 1 if more may follow, 0 at its end, or a negative errno:
// -ECANCELED if `should_abort` was set.
int tap_output_pump(struct tap_output *output, int stream_fd);

// These give a consumer its turn while nothing comes, and at the end. They return 0 or a negative
// errno.
int tap_output_idle(struct tap_output *output);
int tap_output_end(struct tap_output *output);

void tap_output_close(struct tap_output *output);
