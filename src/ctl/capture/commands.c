#include "ctl/capture/commands.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "spliced/base/units.h"

json_t *flow_name_json(const struct flow *flow)
{
    return flow->is_udp ? json_sprintf(UDP_FLOW_PREFIX "%" PRIu64, flow->number)
                        : json_count(flow->number);
}

void report_no_flow(struct reader *reader, bool is_udp, uint64_t number)
{
    uint64_t udp_count = reader->udp_tracker.flow_count;
    if (!is_udp && udp_count == 0)
        reader_log(reader, "there is no flow %" PRIu64 ": it has %" PRIu64 ", numbered from 0",
                   number, reader->tracker.flow_count);
    else
        reader_log(reader,
                   "there is no flow %s%" PRIu64 ": it has %" PRIu64
                   " for TCP, numbered from 0, and %" PRIu64
                   " for UDP, numbered from " UDP_FLOW_PREFIX "0",
                   is_udp ? UDP_FLOW_PREFIX : "", number, reader->tracker.flow_count, udp_count);
}

void report_no_id(struct reader *reader, uint64_t id)
{
    reader_log(reader,
               "there is no connection with the id %" PRIu64 "; 'splicectl flows' lists the ids, "
               "which only spliced's own captures have",
               id);
}

int invocation_flow(const struct invocation *invocation, bool *is_udp, uint64_t *number,
                    uint64_t *id)
{
    const char *word = invocation_option(invocation, "flow");
    if (word && invocation_option(invocation, "id"))
        return usage_error(invocation, "give --flow or --id, but not both");
    if (invocation_number(invocation, "id", INT64_MAX, id) != 0)
        return EXIT_USAGE;
    *is_udp = word && word[0] == UDP_FLOW_PREFIX[0];
    if (!word || number_parse(word + *is_udp, INT64_MAX, number) == 0)
        return 0;
    return usage_error(invocation, "--flow takes a number from 0, or from u0 for UDP, not '%s'",
                       word);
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
