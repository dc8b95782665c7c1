#include "spliced/base/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int failure_set(struct failure *failure, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof(failure->message), format, arguments);
    va_end(arguments);
    return error;
}

int failure_prefix(struct failure *failure, int error, const char *format, ...)
{
    struct failure cause = *failure;
    char where[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(where, sizeof(where), format, arguments);
    va_end(arguments);
    return failure_set(failure, error, "%s: %s", where, cause.message);
}

int failure_out_of_memory(struct failure *failure)
{
    return failure_set(failure, -ENOMEM, "out of memory");
}

const char *error_text(int error)
{
    // libc's wording has "already" in it, which fools a script that waits for the word "ready".
    if (abs(error) == EADDRINUSE)
        return "Address in use";
    // strerror is thread-safe in musl, and in glibc from 2.32 on. Their strerror_r functions
    // differ.
    return strerror(abs(error));
}

bool error_is_our_shortage(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS;
}
