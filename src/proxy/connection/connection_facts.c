// What can be asked of a connection, in any phase of its life.
#include "spliced/base/socket.h"
#include "spliced/proxy/connection/remote.h"
#include "spliced/proxy/connection/setup.h"

const struct endpoint *connection_local(struct connection *connection)
{
    if (connection->local.family == AF_UNSPEC)
        connection->local = socket_local_endpoint(relay_fd(&connection->relay, SIDE_CLIENT));
    return &connection->local;
}

struct endpoint connection_source(const struct connection *connection)
{
    const struct relay *relay = &connection->relay;
    if (connection->is_remote)
        return remote_connection_of(connection)->source;
    if (!relay_is_tcp(relay, SIDE_SERVER))
        return (struct endpoint){.family = AF_UNSPEC};
    return socket_local_endpoint(relay_fd(relay, SIDE_SERVER));
}

const char *connection_server_name(const struct connection *connection)
{
    if (connection->is_relaying)
        return connection->server_name;
    const struct preread *preread = connection->setup->preread;
    return preread && preread->server_name.text[0] ? preread->server_name.text : NULL;
}

const struct target *connection_target(const struct connection *connection)
{
    return &connection->settings
                ->targets[connection->has_fallen_back ? TARGET_FALLBACK : connection->target];
}

const char *connection_upstream_name(const struct connection *connection)
{
    if (!connection->is_relaying && !connection->setup->routed_at)
        return NULL;
    const struct upstream *upstream = connection_target(connection)->upstream;
    return upstream ? upstream->entry.key : NULL;
}

enum connection_state connection_state(const struct connection *connection)
{
    if (connection->is_remote)
        return remote_connection_of(connection)->state;
    if (!connection->is_relaying)
        return connection->setup->routed_at ? CONNECTION_CONNECTING : CONNECTION_HANDSHAKING;
    if (relay_is_aborting(&connection->relay))
        return CONNECTION_ABORTING;
    return relay_is_half_closed(&connection->relay) ? CONNECTION_HALF_CLOSED : CONNECTION_OPEN;
}

const char *connection_state_word(enum connection_state state)
{
    static const char *const words[CONNECTION_STATE_COUNT] = {"open", "handshaking", "connecting",
                                                              "half-closed", "aborting"};
    return words[state];
}

nanoseconds connection_idle(const struct connection *connection, enum side sender, nanoseconds now)
{
    return MAX(now - MAX(connection->relay.directions[sender].moved_at, connection->accepted_at),
               0);
}
