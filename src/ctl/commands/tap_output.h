// Where splicectl puts a tap's capture. Only whole blocks or lines are passed on, so a capture can
// be read to its end however the daemon goes.
#pragma once

#include <signal.h>

#include "ctl/ui/output.h"
#include "spliced/base/failure.h"
#include "spliced/wire/capture/tap_options.h"

struct tap_output {
    const char *path; // NULL for standard output
    int fd;
    bool is_file, is_new; // a regular file that we opened; and made, with nothing in it yet
    enum tap_format format;
    struct style style;
    enum color color; // of the latest event
    off_t size;
    char *held; // what has come of the next block or line
    size_t held_length;
    const volatile sig_atomic_t *should_give_up; // looked at when a signal interrupts a write
};

// `path` is "-" for standard output. Changes no file that exists. After a failure too, it must be
// closed.
int tap_output_open(struct tap_output *output, const char *path, struct failure *failure);

// Refuses a file that holds anything but an earlier capture in this format.
int tap_output_set_format(struct tap_output *output, enum tap_format format,
                          struct failure *failure);

// Empties the file, once the tap is sure to run. Returns 0 or a negative errno.
int tap_output_begin(struct tap_output *output);

// Passes on what `stream_fd` has now. Returns 1, 0 at its end, or a negative errno: -ECANCELED if
// it was to give up.
int tap_output_pump(struct tap_output *output, int stream_fd);

void tap_output_close(struct tap_output *output);
