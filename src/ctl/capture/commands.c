#include "ctl/capture/commands.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "spliced/base/units.h"

int invocation_flow(const struct invocation *invocation, uint64_t *number)
{
    const char *word = invocation_option(invocation, "flow");
    if (!word || number_parse(word, INT64_MAX, number) == 0)
        return 0;
    return usage_error(invocation, "--flow takes a number from 0, not '%s'", word);
}

// A negative errno. It is stored because the failed write may be long past, or on another thread.
static int write_error;

int capture_output_add(const void *bytes, size_t length)
{
    if (fwrite(bytes, 1, length, stdout) != length)
        write_error = -errno;
    return write_error;
}

int capture_output_flush(void)
{
    if (fflush(stdout) != 0)
        write_error = -errno;
    if (!ferror(stdout))
        return 0;
    // Other threads block SIGPIPE, so raise it here: `| head` expects a quiet exit.
    if (write_error == -EPIPE)
        raise(SIGPIPE);
    int error = write_error ? write_error : -EIO;
    fprintf(stderr, "splicectl: cannot write to standard output: %s\n", error_text(error));
    return error;
}
