// The facts of one connection, open or ended, as plain values of a fixed size.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/wire/diagnosis.h"

enum summary_name {
    NAME_LISTENER,
    NAME_UPSTREAM,
    NAME_SERVER_ADDRESS,
    NAME_SERVER,
    NAME_SNI,
    NAME_COUNT,
};

// Arrays are indexed by side.
struct summary {
    uint64_t id;
    nanoseconds accepted_at, taken_at;
    enum close_reason reason; // CLOSE_NONE while it is open
    enum transport transport;
    uint32_t connect_microseconds;
    bool has_connected;
    bool uses_tls[2];
    struct endpoint client, local, source; // the last two may be AF_UNSPEC
    struct summary_direction {
        uint64_t read, delivered, datagrams;
        nanoseconds moved_at;
    } directions[2];
    struct diagnosis diagnosis;
    // Copies, since their owners may go first. Each ends in a NUL. The last are cut if need be.
    char names[320];
};

// For a UDP session, a timeout is the normal end.
static inline bool ending_is_bad(enum close_reason reason, bool is_udp)
{
    return reason != CLOSE_DONE && !(is_udp && reason == CLOSE_IDLE_TIMEOUT);
}

// Runs on the connection's worker. It allocates nothing. Without an access log, it makes no system
// call for a short connection that ends well.
void summary_take(struct summary *summary, struct connection *connection, enum close_reason reason);

// NULL if there is none.
const char *summary_name(const struct summary *summary, enum summary_name name);

// How long no byte had moved in that direction.
nanoseconds summary_idle(const struct summary *summary, enum side sender);

// For a connection that has ended.
void summary_codec(struct state_codec *codec, struct summary *summary);
