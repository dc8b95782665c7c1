// Why something failed, in words for the operator: what failed, on what, and what to do.
#pragma once

#include <errno.h>

#include "spliced/base/basics.h"

struct failure {
    char message[512];
};

// Writes the message and returns `error`, a negative errno.
int failure_set(struct failure *failure, int error, const char *format, ...) PRINTF_LIKE(3);

// Puts "WHERE: " before the message, and returns `error`.
int failure_prefix(struct failure *failure, int error, const char *format, ...) PRINTF_LIKE(3);

int failure_out_of_memory(struct failure *failure);

// Whether the negative errno means that this process lacks descriptors or memory. Such an error is
// not a peer's fault.
bool error_is_our_shortage(int error);

// A thread-safe strerror. The errno may have either sign.
const char *error_text(int error);

// Whether a read or write that failed with this negative errno should be tried again.
static inline bool error_is_transient(int error)
{
    return error == -EAGAIN || error == -EINTR;
}
