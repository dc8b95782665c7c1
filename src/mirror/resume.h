// Finds where a capture can be appended to an existing file.
#pragma once

#include "spliced/wire/capture/capture.h"

// Returns the length of the valid capture in `format`: the whole file, or all but an incomplete
// last block or line. Returns -EILSEQ for other content, or another negative errno. Only reads.
int64_t resume_point(int fd, int64_t size, const struct capture_format *format);
