#include "spliced/proxy/observe/filter.h"

#include <string.h>

#include "spliced/proxy/recent/summary.h"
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

static bool client_matches(const struct filter *filter, const struct endpoint *client,
                           const char *sni)
{
    return (!filter->sni.text[0] || (sni && server_name_matches(filter->sni.text, sni))) &&
           (!filter->has_client || cidr_contains(&filter->client, client)) &&
           (!filter->client_port || filter->client_port == client->port);
}

static bool idle_matches(const struct filter *filter, nanoseconds idle)
{
    return idle >= filter->idle && (!filter->moved_within || idle <= filter->moved_within);
}

bool filter_matches(const struct filter *filter, struct connection *connection, nanoseconds now)
{
    if (filter->id && filter->id != connection->id)
        return false;
    struct traffic_view view = connection_view(connection, VIEW_KERNEL_BYTES);
    nanoseconds idle = MIN(connection_idle(connection, &view.directions[SIDE_CLIENT], now),
                           connection_idle(connection, &view.directions[SIDE_SERVER], now));
    return client_matches(filter, &connection->client, view.server_name) &&
           (!filter->has_transport || filter->transport == connection_transport(connection)) &&
           name_matches(filter->listener, listener_settings_name(connection->settings)) &&
           name_matches(filter->upstream, connection_upstream_name(connection)) &&
           server_matches(filter->server, connection) && idle_matches(filter, idle) &&
           // Last, since it costs a system call.
           (!filter->source_port ||
            filter->source_port == connection_view(connection, VIEW_SOURCE).source.port);
}

bool filter_matches_summary(const struct filter *filter, const struct summary *summary)
{
    nanoseconds idle = MIN(summary_idle(summary, SIDE_CLIENT), summary_idle(summary, SIDE_SERVER));
    return (!filter->id || filter->id == summary->id) &&
           client_matches(filter, &summary->client, summary_name(summary, NAME_SNI)) &&
           (!filter->has_transport || filter->transport == summary->transport) &&
           name_matches(filter->listener, summary_name(summary, NAME_LISTENER)) &&
           name_matches(filter->upstream, summary_name(summary, NAME_UPSTREAM)) &&
           (name_matches(filter->server, summary_name(summary, NAME_SERVER)) ||
            name_matches(filter->server, summary_name(summary, NAME_SERVER_ADDRESS))) &&
           idle_matches(filter, idle) &&
           (!filter->source_port || filter->source_port == summary->source.port);
}
