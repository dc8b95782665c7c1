// Takes the samples of `top`. A sample is a status reply, plus the rates since the previous sample
// and "busiest_connections". docs/control.md lists the fields.
#pragma once

#include "ctl/client.h"

// A zeroed one is ready for use.
struct sampler {
    json_t *sample;       // the latest; NULL after a failure
    bool has_rates;       // false for the first sample of a daemon
    json_t *seen;         // the byte counts of recently active connections, by id
    nanoseconds asked_at; // for the latest sample
    json_int_t round;
};

// Returns 0, or a negative errno with the reason in the client.
int sampler_take(struct sampler *sampler, struct client *client);

// Also makes it ready for use again.
void sampler_free(struct sampler *sampler);
