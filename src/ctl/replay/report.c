#include "ctl/replay/report.h"

#include <inttypes.h>

#include "ctl/ui/output.h"
#include "spliced/base/failure.h"

static bool differs(const struct report *report, const struct session *session)
{
    return report->compares && session->is_connected && session->verdict != VERDICT_SAME;
}

bool report_mentions(const struct report *report, const struct session *session)
{
    return report->wants_json || session->error || differs(report, session);
}

static json_t *describe_excerpt(const struct excerpt *excerpt)
{
    AUTO_TEXT struct text escaped = {0};
    text_add_escaped(&escaped, excerpt->bytes, excerpt->length);
    return escaped.failed ? NULL : json_string(text_string(&escaped));
}

static json_t *describe_difference(const struct session *session)
{
    static const char *const kinds[] = {"same", "different", "shorter", "longer"};
    json_t *out = json_with(json_object(), "kind", json_string(kinds[session->verdict]));
    out = json_with(out, "offset", json_count(session->matched));
    out = json_with(out, "timed_out", json_boolean(session->has_timed_out));
    out = json_with(out, "before", describe_excerpt(&session->before));
    out = json_with(out, "recorded", describe_excerpt(&session->expected));
    return json_with(out, "replayed", describe_excerpt(&session->actual));
}

static void add_excerpt(struct text *out, const char *label, const struct excerpt *excerpt)
{
    text_printf(out, "  %-9s \"", label);
    text_add_escaped(out, excerpt->bytes, excerpt->length);
    text_add(out, "\"\n");
}

static void add_difference(struct text *out, const struct session *session)
{
    static const char *const phrases[] = {"", "differs", "is shorter: it ends",
                                          "is longer: it goes on"};
    text_printf(out, "flow %" PRIu64 ": the answer %s at byte %" PRIu64 "%s\n", session->number,
                phrases[session->verdict], session->matched,
                session->has_timed_out ? ", or is later than --wait allows" : "");
    add_excerpt(out, "before", &session->before);
    add_excerpt(out, "recorded", &session->expected);
    add_excerpt(out, "replayed", &session->actual);
}

int report_flow(struct report *report, const struct session *session)
{
    AUTO_TEXT struct text error = {0};
    if (session->error)
        text_printf(&error, "cannot %s: %s", session->failed_to, error_text(session->error));
    AUTO_TEXT struct text out = {.failed = error.failed};
    if (report->wants_json) {
        json_t *row = json_with(json_object(), "flow", json_count(session->number));
        row = json_with(row, "sent_bytes", json_count(session->sent));
        row = json_with(row, "received_bytes", json_count(session->received));
        row = json_with(row, "error", json_text(error.data));
        if (report->compares)
            row = json_with(row, "difference",
                            differs(report, session) ? describe_difference(session) : json_null());
        text_add(&out, report->flows ? "," : "{\"flows\":[");
        text_add_json(&out, row);
    } else {
        if (session->error)
            text_printf(&out, "flow %" PRIu64 ": %s\n", session->number, text_string(&error));
        if (differs(report, session))
            add_difference(&out, session);
    }
    report->flows++;
    report->differing += differs(report, session);
    report->failed += session->error != 0;
    report->sent += session->sent;
    report->received += session->received;
    return report_mentions(report, session) ? output_print(&out) : EXIT_SUCCESS;
}

int report_totals(const struct report *report, bool is_complete)
{
    AUTO_TEXT struct text out = {0};
    if (report->wants_json) {
        text_printf(&out,
                    "%s],\"complete\":%s,\"sent_bytes\":%" PRIu64 ",\"received_bytes\":%" PRIu64
                    ",\"failed\":%" PRIu64,
                    report->flows ? "" : "{\"flows\":[", is_complete ? "true" : "false",
                    report->sent, report->received, report->failed);
        if (report->compares)
            text_printf(&out, ",\"differing\":%" PRIu64, report->differing);
        text_add(&out, "}\n");
    } else if (is_complete) {
        text_printf(&out,
                    "replayed %" PRIu64 " flow%s: %" PRIu64 " bytes sent, %" PRIu64
                    " received, %" PRIu64 " failed",
                    report->flows, report->flows == 1 ? "" : "s", report->sent, report->received,
                    report->failed);
        if (report->compares)
            text_printf(&out, ", %" PRIu64 " with a different answer", report->differing);
        text_add(&out, "\n");
    }
    bool is_printed = out.length == 0 && !out.failed ? true : output_print(&out) == EXIT_SUCCESS;
    return is_printed && is_complete && !report->differing && !report->failed ? EXIT_SUCCESS
                                                                              : EXIT_FAILURE;
}
