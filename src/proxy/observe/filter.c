#include "spliced/proxy/observe/filter.h"

#include <string.h>

#include "spliced/upstream/upstream.h"

static bool name_matches(const char *wanted, const char *name)
{
    return !wanted || (name && strcmp(wanted, name) == 0);
}

static bool server_matches(const char *wanted, struct connection *connection)
{
    const struct server *server = connection->server;
    if (!wanted || (server && server_is_called(server, wanted)))
        return true;
    if (!server || !server->shift.is_set)
        return false;
    uint16_t dialled = connection_local(connection)->port;
    return strcmp(server_address_text_for(server, dialled).text, wanted) == 0;
}

bool filter_matches(const struct filter *filter, struct connection *connection, nanoseconds now)
{
    struct traffic_view view = connection_view(connection, VIEW_KERNEL_BYTES);
    nanoseconds idle = MIN(connection_idle(connection, &view.directions[SIDE_CLIENT], now),
                           connection_idle(connection, &view.directions[SIDE_SERVER], now));
    const char *name = view.server_name;
    return (!filter->sni.text[0] || (name && server_name_matches(filter->sni.text, name))) &&
           (!filter->id || filter->id == connection->id) &&
           (!filter->has_transport || filter->transport == connection_transport(connection)) &&
           name_matches(filter->listener, listener_settings_name(connection->settings)) &&
           name_matches(filter->upstream, connection_upstream_name(connection)) &&
           server_matches(filter->server, connection) &&
           (!filter->has_client || cidr_contains(&filter->client, &connection->client)) &&
           (!filter->client_port || filter->client_port == connection->client.port) &&
           idle >= filter->idle && (!filter->moved_within || idle <= filter->moved_within) &&
           // Last, since it costs a system call.
           (!filter->source_port ||
            filter->source_port == connection_view(connection, VIEW_SOURCE).source.port);
}
