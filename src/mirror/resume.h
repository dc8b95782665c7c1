// Decides whether a capture may be added to a file that holds something.
#pragma once

#include "spliced/wire/capture/capture.h"

// Returns how much of the file is a whole capture in `format`: all of it, or all but a torn last
// block or line. Returns -EILSEQ for any other content, or another negative errno. Only reads.
int64_t resume_point(int fd, int64_t size, const struct capture_format *format);
