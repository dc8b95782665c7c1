// Takes whole lines from any thread, and writes them from its own thread. So a stalled reader or
// disk never stalls the caller. If the buffer is full, a line is dropped and counted.
//
// A full disk can leave a torn line: one that is only partly written. The writer finishes that line
// when there is room again, or removes it before it leaves the file.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"
#include "spliced/base/syslog_target.h"

struct line_writer;

// Takes over `fd`, even on failure. Returns 0 or a negative errno.
int line_writer_open(int fd, const char *thread_name, struct line_writer **writer);

// `line` must end with a newline. Returns 0, or -ENOBUFS if the line was dropped.
int line_writer_append(struct line_writer *writer, const char *line, size_t length);

// Takes over `fd`, and sends later lines there. If `fd` is a different file and the old reader has
// stalled, the lines that wait for the old reader are dropped.
void line_writer_switch(struct line_writer *writer, int fd);

// The same, but if `syslog` is set, `fd` is from syslog_open, and each line becomes one message.
void line_writer_switch_to(struct line_writer *writer, int fd, const struct syslog_target *syslog);

// Counts lines that were lost before they reached the writer.
void line_writer_count_drops(struct line_writer *writer, uint64_t count);

// Pausing writes the buffered lines and ends the thread, unless the deadline comes first. New lines
// are buffered until the resume. Both accept a NULL writer.
void line_writer_pause(struct line_writer *writer, nanoseconds deadline);
void line_writer_resume(struct line_writer *writer);

// The number of lines that were dropped, or that an exec now would drop. Accepts NULL.
uint64_t line_writer_unwritten(struct line_writer *writer);

// The descriptor of a paused writer. -1 if the writer is NULL, is not paused, or sends to syslog.
int line_writer_fd(const struct line_writer *writer);

// Lines lost to a full buffer or a failed write.
uint64_t line_writer_dropped(struct line_writer *writer);

// The negative errno of the last write, or 0 if that write succeeded.
int line_writer_error(struct line_writer *writer);

// Waits up to `timeout` for the lines to be written, and frees the writer. A writer that is still
// stalled frees itself when its write returns. Accepts NULL.
void line_writer_close(struct line_writer *writer, nanoseconds timeout);
