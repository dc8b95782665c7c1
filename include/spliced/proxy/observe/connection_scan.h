// Lets the main thread visit live connections. Each worker does a short batch at a time, and
// serves its traffic in between.
#pragma once

#include "spliced/proxy/observe/filter.h"
#include "spliced/wire/diagnosis.h"

struct direction_listing {
    uint64_t bytes, datagrams;
    uint64_t queued; // in the sender's socket, with us, and in the receiver's socket
    nanoseconds idle;
    enum byte_path path;
    bool is_finished;
};

struct connection_listing {
    uint64_t id;
    enum transport transport;
    const char *listener, *upstream, *state;
    struct server *server; // or NULL
    struct endpoint client, local, source;
    struct server_name_text server_name;
    const char *tls[2]; // by side: what does the encryption, or NULL without TLS
    nanoseconds age;
    struct direction_listing directions[2]; // by sender
    struct diagnosis diagnosis;
};

// `act` runs on the connection's worker, and may close it. Returns how many matched.
size_t connection_scan_apply(struct proxy *proxy, const struct filter *filter,
                             void (*act)(struct connection *, void *), void *argument);

// Adds the bytes that `relay kernel` has moved to the counters.
void connection_scan_count_kernel_bytes(struct proxy *proxy);

// `show` runs on the calling thread.
void connection_scan_view(struct proxy *proxy, const struct filter *filter,
                          void (*show)(const struct connection_listing *, void *), void *argument);
