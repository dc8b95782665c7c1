// What the parts of the state share while they are loaded. For the upgrade's own use.
#pragma once

#include "spliced/proxy/proxy.h"
#include "spliced/wire/state/codec.h"

struct restore {
    struct proxy *proxy;
    struct list *finishers;
    struct state *state;
    unsigned workers;
    bool is_dry_run; // the descriptors are another process's, and nothing outside may be touched
    struct upstream *upstream; // of the last such record
    struct lookup *lookup;     // likewise
    bool has_sockmap;
    struct failure *failure;
    nanoseconds paused_at;
    struct deferred_connection *deferred; // with room for one for each record
    size_t deferred_count;
    size_t listen_socket_count,
        sink_count; // the first so many of each registry came from the state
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

// ports.c
void save_listen_sockets(struct proxy *proxy, struct state_codec *codec);
record_loader load_listen_socket, load_systemd_socket;

// fittings.c
void save_sinks(struct proxy *proxy, struct state_codec *codec);
void save_sockmap(struct proxy *proxy, struct state_codec *codec);
void save_secrets(struct state_codec *codec);
record_loader load_sink, load_sockmap, load_secret, load_tickets;
void sinks_commit_as_saved(struct restore *restore);
