// Prints each flow's result as it ends, and then the totals.
#pragma once

#include "ctl/replay/session.h"

struct report {
    bool wants_json, compares;
    uint64_t flows, differing, failed, sent, received;
};

// Whether report_flow would print anything.
bool report_mentions(const struct report *report, const struct session *session);

// These return an exit status. report_totals also fails if any flow differed or failed.
int report_flow(struct report *report, const struct session *session);
int report_totals(const struct report *report, bool is_complete);
