// How `check script` describes a failure, over TCP or UDP, without giving away what it sent.
#pragma once

#include "spliced/base/units.h"
#include "upstream/health/probe.h"

// Names the current step by its number, since its text may be a secret.
struct unit_text script_name_step(const struct probe *probe);

// Appends a quote of the reply since the script's last match. If `focus` lies far into that text,
// the quote starts at its line. Appends nothing for another kind of check.
void script_quote_answer(const struct probe *probe, struct bytes focus, struct text *out);

// Ends the probe with a wrong answer: the reply has the current step's fail= text.
void script_finish_on_fail_text(struct probe *probe);
