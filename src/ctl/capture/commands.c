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
    return invocation_refuse(invocation, "--flow takes a number from 0, not '%s'", word);
}

// Kept because the write that fails may be another thread's, or long past.
static int output_error;

bool capture_output_add(const void *bytes, size_t length)
{
    if (fwrite(bytes, 1, length, stdout) != length)
        output_error = errno;
    return output_error == 0;
}

bool capture_output_is_whole(void)
{
    if (fflush(stdout) != 0)
        output_error = errno;
    if (!ferror(stdout))
        return true;
    // Other threads block the signal, which is the quiet end that `| head` expects.
    if (output_error == EPIPE)
        raise(SIGPIPE);
    fprintf(stderr, "splicectl: cannot write to standard output: %s\n",
            error_text(output_error ? output_error : EIO));
    return false;
}
