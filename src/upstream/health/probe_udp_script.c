// `check script transport=udp`: each `send` is one datagram, and each `expect` takes one.
#include "upstream/health/probe_udp.h"

#include "spliced/base/units.h"
#include "upstream/health/script_report.h"

static bool reply_has(const struct probe *probe, struct bytes text)
{
    struct bytes reply = probe_reply(probe);
    return text.length && memmem(reply.data, reply.length, text.data, text.length);
}

static enum progress expect(struct probe *probe, const struct script_step *step)
{
    enum progress progress;
    while ((progress = probe_udp_receive(probe)) == STEP_DONE) {
        if (reply_has(probe, step->fail)) {
            script_finish_on_fail_text(probe);
            return STEP_FINISHED_PROBE;
        }
        if (reply_has(probe, step->text)) {
            // A later step's failure must not quote this datagram.
            text_clear(&probe->reply);
            return STEP_DONE;
        }
    }
    return progress;
}

static void run(struct probe *probe)
{
    for (; probe->step < probe->conf->step_count; probe->step++) {
        const struct script_step *step = &probe->conf->steps[probe->step];
        if ((step->is_expect ? expect(probe, step) : probe_udp_send(probe, step->text)) !=
            STEP_DONE)
            return;
    }
    probe_finish(probe, PROBE_PASSED, "passed");
}

static void start(struct probe *probe)
{
    probe_udp_start(probe, run);
}

static void time_out(struct probe *probe)
{
    AUTO_TEXT struct text quote = {0};
    script_quote_answer(probe, (struct bytes){0}, &quote);
    probe_finish(probe, PROBE_FAILED, "timed out after %s, waiting for %s%s",
                 duration_text(probe->conf->timeout).text, script_name_step(probe).text,
                 text_string(&quote));
}

const struct probe_ops udp_script_probe_ops = {start, time_out};
