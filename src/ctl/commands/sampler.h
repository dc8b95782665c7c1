// Takes the samples of `top`. One is a status reply with rates since the sample before, and with
// "busiest_connections". docs/control.md lists the fields.
#pragma once

#include "ctl/client.h"

// A zeroed one is ready for use.
struct sampler {
    json_t *sample;       // the latest; NULL after a failure
    bool has_rates;       // not in the first sample of a daemon
    json_t *seen;         // by id, the counts of connections that have moved lately
    nanoseconds asked_at; // for the latest sample
    json_int_t round;
};

// Returns 0, or a negative errno with the reason in the client.
int sampler_take(struct sampler *sampler, struct client *client);

// Also makes it ready for use again.
void sampler_free(struct sampler *sampler);
