// The insides of a stream connection.
#pragma once

#include "proxy/connection/cancel_search.h"
#include "proxy/connection/preread.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/upstream/connect/dial.h"

// What a connection needs only until it is open.
struct setup {
    struct stream *stream;
    struct preread *preread;    // NULL if the listener reads nothing itself
    struct proxy_header origin; // who the client is, as far as we know yet
    nanoseconds routed_at;
    bool is_passthrough; // by its route, in a listener with `tls`
    struct dial dial;
    struct cancel_search *cancel; // only for a PostgreSQL cancel request
};

struct stream {
    struct relay relay;
    struct connection connection;
    union {
        struct setup *setup; // until CONNECTION_OPEN
        char *server_name;   // from then on; or NULL
    };
};

static inline struct stream *stream_of(const struct connection *connection)
{
    return CONTAINER_OF(connection, struct stream, connection);
}

// NULL once it is open.
static inline struct setup *stream_setup(const struct stream *stream)
{
    return connection_is_relaying(&stream->connection) ? NULL : stream->setup;
}

// From stream.c. stream_new copies `common`, and fills in its `ops` and `settings`. It returns NULL
// when out of memory.
struct stream *stream_new(struct connection common, struct listener_settings *settings);
struct preread *stream_add_preread(struct stream *stream); // NULL when out of memory
void stream_wait_for_client(struct stream *stream, enum connection_state state);
void stream_connect(struct stream *stream, nanoseconds routed_at,
                    const struct dial_progress *progress);
void stream_close(struct connection *connection, enum close_reason reason);

// From stream_ops.c.
extern const struct connection_ops stream_ops;
struct tls_view stream_view_tls(const struct stream *stream, enum side side);
const char *stream_server_name(const struct stream *stream);
