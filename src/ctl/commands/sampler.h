// Takes the samples of `top`. A sample is a status reply, plus the rates since the previous sample
// and the busiest connections and clients. docs/control.md lists the fields.
#pragma once

#include "ctl/client.h"

// A zeroed one is ready for use.
struct sampler {
    json_t *filter;  // for connections and clients; borrowed, and may be NULL
    bool wants_idle; // also fetch idle connections, unless there are very many

    json_t *sample;       // the latest; NULL after a failure
    json_t *connections;  // all that were fetched for it, with their rates
    json_t *clients;      // the `clients` reply, with rates; NULL if the daemon is too old
    bool has_rates;       // false for the first sample of a daemon
    bool has_idle;        // `connections` includes the idle ones
    json_t *seen;         // the byte counts of recently active connections, by id
    nanoseconds asked_at; // for the latest sample
    json_int_t round;
};

// Returns 0, or a negative errno with the reason in the client.
int sampler_take(struct sampler *sampler, struct client *client);

// Also makes it ready for use again, with the same filter.
void sampler_free(struct sampler *sampler);
