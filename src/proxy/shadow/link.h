// A shadow's connection to its server. A shadow observes a relay, and may outlive it or end before
// it. It is freed once both are over, so a call that can end it can also free it.
#pragma once

#include "proxy/shadow/queue.h"
#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/proxy.h"
#include "spliced/upstream/connect/dial.h"

struct shadow {
    struct relay_observer observer;
    struct list node;
    struct worker *worker;
    struct listener_settings *settings;
    const struct listener_shadow *conf;
    struct proxy_header origin;
    struct dial dial;
    struct server *server; // NULL until it is connected, and after its end
    ev_io socket;
    ev_timer timer;
    struct shadow_queue queue;
    uint64_t taken, sent, acknowledged; // offsets in the client's stream
    nanoseconds moved_at, real_end_at, last_poll;
    int error;              // of the socket, or from the queue
    enum shadow_end ending; // once the input is over: done, aborted or cut
    bool is_tcp;
    bool is_observing;
    bool is_input_over, has_sent_fin, has_read_fin;
};

static inline bool shadow_has_ended(const struct shadow *shadow)
{
    return !list_is_linked(&shadow->node);
}

static inline struct shadow_counts *shadow_counts_of(const struct shadow *shadow)
{
    return &shadow->conf->stats->counts[shadow->worker->index];
}

// This and the next two can end the shadow.
void shadow_link_connect(struct shadow *shadow);

// These pass on bytes that are counted in `taken`. The scratch pipe must be empty.
void shadow_link_send(struct shadow *shadow, const void *bytes, size_t length);
void shadow_link_tee(struct shadow *shadow, const struct pending_buffer *pipe, size_t length);

// Derives what follows from the state, which may be the end. Every event ends in it.
void shadow_link_settle(struct shadow *shadow);

void shadow_link_end(struct shadow *shadow, enum shadow_end how);
void shadow_free_if_over(struct shadow *shadow);

// Passes the scratch pipe's bytes to the shadow that they are for, which can end it.
void shadow_scratch_empty(struct worker *worker);
void shadow_scratch_close(struct worker *worker);
