// Where a relay's time goes: to the server's answers, to slow readers, or to spliced itself.
#pragma once

#include "spliced/relay/stream/state.h"
#include "spliced/wire/diagnosis.h"

// For delays that are spliced's own doing.
void relay_note_held(struct relay *relay, nanoseconds from, nanoseconds to);

// Fills in the response times, `blocked` and `held_by_proxy`, with the waits that are still going
// on. Makes no system call.
void relay_diagnose(const struct relay *relay, nanoseconds now, struct diagnosis *diagnosis);

// For an upgrade: the same fields, but only the waits that are over.
void relay_save_timing(const struct relay *relay, struct diagnosis *saved, bool *is_answer_due);
void relay_restore_timing(struct relay *relay, const struct diagnosis *saved, bool is_answer_due);
