#include "ctl/ui/top_view.h"

#include "ctl/ui/overview.h"
#include "ctl/ui/table.h"

#define TROUBLE_LINES 3

static const struct column listener_columns[] = {
    {"LISTENER", "name", FIELD_TEXT, 0},
    {"OPEN", "connections", FIELD_COUNT, 0},
    {"NEW/S", "accepted_per_second", FIELD_COUNT_RATE, 1},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"SPLICED/S", "bytes_per_second.splice", FIELD_SIZE_RATE, 3},
    {"COPIED/S", "bytes_per_second.copy", FIELD_SIZE_RATE, 2},
    {0},
};

static const struct column udp_columns[] = {
    {"UDP-LISTENER", "name", FIELD_TEXT, 0},
    {"DATAGRAMS-IN/S", "client_datagrams_per_second", FIELD_COUNT_RATE, 0},
    {"DATAGRAMS-OUT/S", "server_datagrams_per_second", FIELD_COUNT_RATE, 0},
    {"DROPPED/S", "dropped_per_second", FIELD_COUNT_RATE, 0},
    {0},
};

static const struct column server_columns[] = {
    {"UPSTREAM", "upstream", FIELD_TEXT, 3},
    {"SERVER", "name", FIELD_TEXT, 0},
    {"STATE", "state", FIELD_STATE, 0},
    {"ACTIVE", "active", FIELD_TEXT, 5},
    {"WEIGHT", "weight", FIELD_COUNT, 6},
    {"OPEN", "connections", FIELD_COUNT, 1},
    {"NEW/S", "connected_per_second", FIELD_COUNT_RATE, 4},
    {"FAILED/S", "connect_failures_per_second", FIELD_COUNT_RATE, 2},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {0},
};

static const struct column connection_columns[] = {
    {"ID", "id", FIELD_COUNT, 0},
    {"LISTENER", "listener", FIELD_TEXT, 1},
    {"CLIENT", "client_address", FIELD_PEER, 0},
    {"SERVER", "server", FIELD_TEXT, 2},
    {"AGE", "age_seconds", FIELD_SECONDS, 3},
    {"IN/S", "from_client.bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "from_server.bytes_per_second", FIELD_SIZE_RATE, 0},
    {"IN", "from_client.bytes", FIELD_SIZE, 4},
    {"OUT", "from_server.bytes", FIELD_SIZE, 4},
    {"IN-PATH", "from_client.path", FIELD_TEXT, 5},
    {"OUT-PATH", "from_server.path", FIELD_TEXT, 5},
    {0},
};

static const struct column client_columns[] = {
    {"CLIENT", "address", FIELD_TEXT, 0},
    {"OPEN", "connections", FIELD_COUNT, 1},
    {"NEW/S", "accepted_per_second", FIELD_COUNT_RATE, 2},
    {"IN/S", "client_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"OUT/S", "server_bytes_per_second", FIELD_SIZE_RATE, 0},
    {"IN", "client_bytes", FIELD_SIZE, 3},
    {"OUT", "server_bytes", FIELD_SIZE, 3},
    {0},
};

static void add_section(struct text *out, const struct style *style, const struct column *columns,
                        json_t *rows)
{
    text_add(out, "\n");
    table_add(out, style, columns, rows, SIZE_MAX);
}

void top_view_add(struct text *out, const struct style *style, json_t *sample)
{
    overview_add(out, style, sample, TROUBLE_LINES);
    AUTO_JSON json_t *servers = overview_servers(sample);
    AUTO_JSON json_t *udp_listeners = overview_udp_listeners(sample);
    out->failed |= !servers || !udp_listeners;
    add_section(out, style, listener_columns, field_get(sample, "listeners"));
    if (json_array_size(udp_listeners) > 0)
        add_section(out, style, udp_columns, udp_listeners);
    add_section(out, style, server_columns, servers);
    add_section(out, style, connection_columns, field_get(sample, "busiest_connections"));
    if (json_is_array(field_get(sample, "busiest_clients")))
        add_section(out, style, client_columns, field_get(sample, "busiest_clients"));
}
