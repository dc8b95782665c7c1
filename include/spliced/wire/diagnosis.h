// Where a connection's time went, as plain values, and the verdict that follows from them.
#pragma once

#include "spliced/base/json.h"
#include "spliced/wire/state/codec.h"

// One leg is the way between spliced and one side. Only the kernel knows these, and only for TCP.
struct leg_facts {
    bool is_known;
    uint32_t rtt_microseconds, min_rtt_microseconds;
    uint32_t sent, retransmitted;    // packets with data
    uint32_t received, out_of_order; // likewise
    nanoseconds sending;             // while bytes were not acknowledged
    nanoseconds window_full;         // the part of that in which the peer had no room for more
};

// A response time runs from the client's last byte to the server's next one.
struct response_facts {
    uint64_t count;
    nanoseconds total, max;
    nanoseconds awaited; // how long the client has been without an answer; 0 if none is due
};

// All zeros is a connection of which nothing is known.
struct diagnosis {
    nanoseconds age;
    nanoseconds idle;       // since a byte last moved either way
    nanoseconds connecting; // to the server, without the time in its queue
    struct response_facts response;
    nanoseconds blocked[2]; // by side: while its socket took no more bytes
    nanoseconds held_by_proxy;
    struct leg_facts legs[2]; // by side
};

enum waits_for {
    WAITS_FOR_NOBODY,
    WAITS_FOR_SERVER,
    WAITS_FOR_CLIENT,
    WAITS_FOR_SERVER_NETWORK,
    WAITS_FOR_CLIENT_NETWORK,
    WAITS_FOR_PROXY,
    WAITS_FOR_COUNT,
};

const char *waits_for_word(enum waits_for party);

// The party that took the most time over the connection's life, if that is enough to matter.
enum waits_for diagnosis_verdict(const struct diagnosis *diagnosis);

// Adds the verdict and its evidence in a few sentences, with no newline.
void diagnosis_explain(const struct diagnosis *diagnosis, struct text *out);

// How long that side kept bytes waiting by not reading them.
nanoseconds diagnosis_held_by_reader(const struct diagnosis *diagnosis, enum side reader);

// Like json_with. Adds "waits_for", "response", "held_seconds", "client_network" and
// "server_network"; docs/control.md describes them. The second adds the explanation too, as
// "verdict".
json_t *json_with_diagnosis(json_t *object, const struct diagnosis *diagnosis);
json_t *json_with_explained_diagnosis(json_t *object, const struct diagnosis *diagnosis);

// Every field is optional. Leaves the codec without a group.
void diagnosis_codec(struct state_codec *codec, struct diagnosis *diagnosis);
