// A UDP socket towards a shadow server. It discards the answers, and counts for the shadow instead
// of the listener.
#pragma once

#include "spliced/proxy/shadow/stats.h"
#include "spliced/proxy/worker.h"
#include "spliced/relay/datagram/socket.h"
#include "spliced/upstream/upstream.h"
#include "spliced/wire/proxy_header.h"

struct shadow_socket {
    struct worker *worker;
    struct shadow_stats *stats;
    void (*on_unreachable)(struct shadow_socket *socket); // may close it; or NULL
    uint16_t dialled_port;

    // From shadow_socket_open on.
    struct datagram_socket *socket; // NULL while it is closed
    struct server *server;          // held
    bool has_heard_server;
    uint64_t offered_bytes; // these two are since the last shadow_socket_count
    struct relay_counts sent;
    struct datagram_counts datagrams; // the socket needs them, and nobody reads them
};

// The caller sets the first four members. Returns 0, -EDQUOT if shadows have used their share of
// descriptors or ports, or fails like server_socket_open.
int shadow_socket_open(struct shadow_socket *socket, const struct server_request *request,
                       const struct endpoint *client);

// Queues one datagram. `origin` is NULL to leave out the PROXY header, and `path` is NULL for the
// connected peer. Returns 0 or -ENOMEM.
int shadow_socket_send(struct shadow_socket *socket, const struct server_request *request,
                       const struct proxy_header *origin, const struct datagram_path *path,
                       struct bytes datagram);

// Adds the bytes that were offered to the shadow's stats, as sent or as dropped.
void shadow_socket_count(struct shadow_socket *socket);

// Does nothing if it is closed.
void shadow_socket_close(struct shadow_socket *socket);
