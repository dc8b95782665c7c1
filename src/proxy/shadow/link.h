// A shadow's connection to its server. It may end before or after the real connection. The shadow
// is freed once both have ended, so a call that can end a shadow can also free it.
#pragma once

#include "proxy/shadow/queue.h"
#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/proxy.h"
#include "spliced/upstream/connect/dial.h"

// The connection to the shadow server. A shadow only moves down this list.
enum shadow_link_state {
    LINK_CONNECTING,
    LINK_CONNECTED,
    LINK_ENDED,
};

// The client's stream, on its way to the shadow server. A shadow only moves down this list.
enum shadow_stream_state {
    SHADOW_STREAM_OPEN,     // more bytes may come
    SHADOW_STREAM_FLUSHING, // no more will come; `ending` tells why
    SHADOW_STREAM_FIN_SENT, // the socket has taken them all, and has been shut down
};

struct shadow {
    struct relay_observer observer;
    struct list node; // in its worker's shadows, until LINK_ENDED
    struct worker *worker;
    struct listener_settings *settings;
    const struct listener_shadow *conf;
    struct proxy_header origin;
    uint16_t dialled_port;
    struct dial dial;
    struct server *server; // in LINK_CONNECTED
    ev_io socket;
    ev_timer timer;
    struct shadow_queue queue;
    uint64_t taken, sent, acknowledged; // offsets in the client's stream
    nanoseconds moved_at;
    nanoseconds real_end_at; // DURATION_OFF while the real connection is open
    nanoseconds final_poll;  // the period of polling for the last acknowledgement; 0 before that
    int error;               // of the socket, or from the queue
    enum shadow_link_state link;
    enum shadow_stream_state stream;
    enum shadow_end ending; // done, aborted or cut
    enum transport transport;
    bool has_read_fin; // the shadow server may send its FIN in any state of the stream
};

static inline struct shadow_counts *shadow_counts_of(const struct shadow *shadow)
{
    return &shadow->conf->stats->counts[shadow->worker->index];
}

// This and the next two can end the shadow.
void shadow_link_connect(struct shadow *shadow);

// These pass on bytes that are counted in `taken`. The scratch pipe must be empty.
void shadow_link_send(struct shadow *shadow, const void *bytes, size_t length);
void shadow_link_tee(struct shadow *shadow, const struct pending_buffer *pipe, size_t length);

// Acts on the current state: sends the FIN, ends the shadow, or updates its watchers. Every event
// handler calls this last.
void shadow_link_settle(struct shadow *shadow);

void shadow_link_end(struct shadow *shadow, enum shadow_end how);
void shadow_free_if_over(struct shadow *shadow);

// Passes the scratch pipe's bytes to the shadow that they are for. This can end that shadow.
void shadow_scratch_empty(struct worker *worker);
void shadow_scratch_close(struct worker *worker);
