#include "upstream/health/script_report.h"

#include <stdio.h>

#include "spliced/wire/check_reply.h"

struct unit_text script_name_step(const struct probe *probe)
{
    struct unit_text name;
    const struct script_step *step = &probe->conf->steps[probe->step];
    snprintf(name.text, sizeof(name.text), "the %s of step %zu",
             step->is_expect ? "expected answer" : "sending", probe->step + 1);
    return name;
}

void script_quote_answer(const struct probe *probe, struct bytes focus, struct text *out)
{
    AUTO_TEXT struct text sent = {0};
    for (size_t i = 0; i < probe->conf->step_count && i <= probe->step; i++) {
        const struct script_step *step = &probe->conf->steps[i];
        if (!step->is_expect) {
            text_add_bytes(&sent, step->text.data, step->text.length);
            text_add(&sent, "\n");
        }
    }
    AUTO_TEXT struct text quote = {0};
    if (probe->conf->kind == CHECK_SCRIPT && !sent.failed)
        check_reply_quote(probe_reply(probe), probe->matched, focus,
                          (struct bytes){text_string(&sent), sent.length}, &quote);
    if (quote.length)
        text_printf(out, "; it said \"%s\"", text_string(&quote));
}

void script_finish_on_fail_text(struct probe *probe)
{
    AUTO_TEXT struct text quote = {0};
    script_quote_answer(probe, probe->conf->steps[probe->step].fail, &quote);
    probe_finish(probe, PROBE_WRONG_ANSWER, "the answer matched fail= of step %zu%s",
                 probe->step + 1, text_string(&quote));
}
