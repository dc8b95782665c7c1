#include "ctl/requests/omissions.h"

#include <inttypes.h>

#include "ctl/ui/output.h"

// Adds "3 NOUNs REST", unless the count is 0.
static void add_count(struct text *out, const char *before, uint64_t count, const char *noun,
                      const char *rest)
{
    if (count > 0)
        text_printf(out, "%s%" PRIu64 " %s%s%s", before, count, noun, count == 1 ? "" : "s", rest);
}

void omissions_describe_opaque(const struct omissions *omissions, enum opaque_reason reason,
                               struct text *out)
{
    static const char *const advice[] = {
        [OPAQUE_ENCRYPTED] = " encrypted, so not decoded\n"
                             "  let spliced decrypt: give the listener `tls`, and for PostgreSQL\n"
                             "  `starttls postgres` too; or turn TLS off in the client\n",
        [OPAQUE_COMPRESSED] = " compressed, so not decoded\n"
                              "  turn compression off in the client\n",
        [OPAQUE_SWITCHED] = " switched to another protocol\n"
                            "  WebSocket, HTTP/2 and replication are not decoded; try "
                            "'splicectl tap'\n",
        [OPAQUE_UNKNOWN] = " in an unknown protocol, so not decoded\n"
                           "  name it with --protocol postgres|mysql|redis|http, or try "
                           "'splicectl tap'\n",
    };
    add_count(out, "", omissions->opaque[reason], "connection", advice[reason]);
}

void omissions_print(const struct omissions *omissions)
{
    AUTO_TEXT struct text out = {0};
    text_printf(&out, "%" PRIu64 " request%s", omissions->requests,
                omissions->requests == 1 ? "" : "s");
    add_count(&out, " in ", omissions->connections, "connection", "");
    if (omissions->selected != omissions->requests)
        text_printf(&out, ", %" PRIu64 " selected", omissions->selected);
    text_printf(&out, ": %" PRIu64 " unanswered, %" PRIu64 " unpaired\n", omissions->unanswered,
                omissions->unpaired);
    if (omissions->unpaired)
        text_add(&out, "unpaired requests, such as the first ones on an open connection, have no "
                       "duration or result, so --slow, --errors and the totals miss them\n");
    add_count(&out, "", omissions->skipped_bytes, "byte",
              " skipped, as not part of a message that could be decoded\n");
    add_count(&out, "", omissions->lost_bytes, "byte",
              " lost in gaps of the capture, so requests may be missing\n");
    for (enum opaque_reason reason = OPAQUE_ENCRYPTED; reason <= OPAQUE_UNKNOWN; reason++)
        omissions_describe_opaque(omissions, reason, &out);
    add_count(&out, "", omissions->one_sided_flows, "connection",
              " captured only in part: see the mirror's first= and direction=\n");
    add_count(&out, "", omissions->udp_flows, "UDP flow", " left out: UDP is not decoded\n");
    add_count(&out, "", omissions->filtered_flows, "connection", " left out by the filter\n");
    add_count(&out, "", omissions->evicted_flows, "time",
              ", a connection's state was dropped to save memory; narrow the filter\n");
    if (omissions->ran_out_of_memory)
        text_add(&out, "out of memory, so requests are missing\n");
    output_error(text_string(&out));
}
