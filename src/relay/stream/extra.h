// What only some relays need, kept apart so that a plain idle connection stays small. For the
// relay's own use.
#pragma once

#include "relay/kernel/kernel_path.h"
#include "relay/stream/coalesce.h"
#include "spliced/tls/session.h"

struct relay_extra {
    struct file_source *file;    // in the server's place
    struct tls_session *tls[2];  // by side
    nanoseconds paused_until[2]; // by sender: when a resting direction goes on
    struct batching batching[2]; // by sender
    struct kernel_path *kernel;  // once its sockets are in the map
    bool wants_kernel;
};

// It rides in the timer's spare pointer. NULL if the relay has none.
static inline struct relay_extra *relay_extra(const struct relay *relay)
{
    return relay->timer.data;
}

// NULL when out of memory.
struct relay_extra *relay_need_extra(struct relay *relay);

static inline struct file_source *relay_file(const struct relay *relay)
{
    return relay_extra(relay) ? relay_extra(relay)->file : NULL;
}

static inline struct kernel_path *relay_kernel(const struct relay *relay)
{
    return relay_extra(relay) ? relay_extra(relay)->kernel : NULL;
}

static inline void relay_count_delivery(struct relay *relay, enum side sender, enum byte_path path,
                                        uint64_t length)
{
    counter_add(&relay->counts->bytes[sender][path], length);
    if (relay->server_bytes)
        counter_add(&relay->server_bytes[sender], length);
    relay->directions[sender].last_path = (uint8_t)path;
}

// Whether plain bytes may go to the side's socket by splice or sendfile.
static inline bool relay_takes_plain(const struct relay *relay, enum side side)
{
    const struct tls_session *tls = relay_tls(relay, side);
    return !tls || tls_is_offloaded(tls);
}

static inline bool relay_coalesces(const struct relay *relay)
{
    return relay->conf->coalesce != DURATION_OFF && relay_extra(relay);
}

static inline bool relay_may_read(const struct relay *relay, enum side sender)
{
    const struct direction *direction = &relay->directions[sender];
    return !direction->is_at_end && !direction->pending && !direction->is_paused;
}
