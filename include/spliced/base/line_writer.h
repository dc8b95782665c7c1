// Takes whole lines from any thread and writes them from a thread of its own, so that a reader or
// a disk that stalls never stalls the caller. Lines that find the buffer full are dropped and
// counted. One that a full disk tears is finished when there is room, or removed when the file is
// left.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

struct line_writer;

// Owns `fd`, on failure too. Returns 0 or a negative errno.
int line_writer_open(int fd, const char *thread_name, struct line_writer **writer);

// `line` must end with a newline. Returns 0, or -ENOBUFS if the line was dropped.
int line_writer_append(struct line_writer *writer, const char *line, size_t length);

// Lines added from now on go to `fd`, which the writer owns. If that is another file and the
// present reader has stalled, the lines that wait for it are dropped.
void line_writer_switch(struct line_writer *writer, int fd);

// For lines that were lost before they came here.
void line_writer_count_drops(struct line_writer *writer, uint64_t count);

// Writes what waits and ends the thread, unless the deadline comes first. Lines that are added wait
// for the resume. Both take NULL.
void line_writer_pause(struct line_writer *writer, nanoseconds deadline);
void line_writer_resume(struct line_writer *writer);

// The lines that were dropped, and those that an exec now would drop. Takes NULL.
uint64_t line_writer_unwritten(struct line_writer *writer);

// Where the lines of a paused writer go, or -1. Takes NULL.
int line_writer_fd(const struct line_writer *writer);

// Lines lost to a full buffer or a failed write.
uint64_t line_writer_dropped(struct line_writer *writer);

// The negative errno of the last write, or 0 if that write succeeded.
int line_writer_error(struct line_writer *writer);

// Waits up to `patience` for the lines to be written. A writer that is still stalled then frees
// itself when its write returns. Takes NULL.
void line_writer_close(struct line_writer *writer, nanoseconds timeout);
