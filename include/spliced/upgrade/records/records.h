// Saves and loads each kind of record, except connections.
#pragma once

#include "spliced/proxy/proxy.h"
#include "spliced/wire/state/codec.h"

// What the loaders share.
struct restore {
    struct proxy *proxy;
    struct list *finishers;
    struct state *state;
    unsigned workers;
    bool is_dry_run; // the descriptors are another process's, and nothing outside may be touched
    struct upstream *upstream;      // from the last `upstream` record, which its servers follow
    struct lookup *lookup;          // from the last `lookup` record, which its answers follow
    struct listen_socket *udp_port; // likewise, with its sockets
    struct receiver *receiver;      // and with its datagrams
    bool has_sockmap;
    struct failure *failure;
    nanoseconds paused_at;
    struct deferred_connection *deferred; // has room for as many as there are records
    size_t deferred_count;
    // The first so many entries of these registries came from the state.
    size_t listen_socket_count, sink_count;
};

// Each load_KIND takes a record of that kind, and returns 0 or a negative errno. It does nothing
// with a record that has a bad field, which its caller reports.
typedef int record_loader(struct restore *restore, struct state_codec *codec);

// counts.c
void save_counts(struct proxy *proxy, struct state_codec *codec);
record_loader load_totals, load_listener, load_shadows;

// servers.c
void save_servers(struct proxy *proxy, struct state_codec *codec);
record_loader load_lookup, load_answer, load_service_record, load_upstream, load_server;

// listen_sockets.c
void save_listen_sockets(struct proxy *proxy, struct state_codec *codec);
record_loader load_listen_socket, load_systemd_socket;

// udp_sockets.c
void save_udp_sockets(struct proxy *proxy, struct state_codec *codec);
record_loader load_udp_port, load_udp_socket, load_datagram;

// recent.c
void save_recent(struct proxy *proxy, struct state_codec *codec);
record_loader load_recent, load_tails;

// sinks.c, sockmap.c and secrets.c
void save_sinks(struct proxy *proxy, struct state_codec *codec);
void save_sockmap(struct proxy *proxy, struct state_codec *codec);
void save_secrets(struct state_codec *codec);
record_loader load_sink, load_sockmap, load_secret, load_tickets;
void sinks_commit_as_saved(struct restore *restore);
