#include "ctl/client.h"
#include "ctl/ui/overview.h"
#include "ctl/ui/table.h"

static const struct column listener_columns[] = {
    {"LISTENER", "name", FIELD_TEXT, 0},
    {"BIND", "bind", FIELD_TEXT, 1},
    {"TO", "to", FIELD_TEXT, 3},
    {"RELAY", "relay", FIELD_TEXT, 5},
    {"OPEN", "connections", FIELD_COUNT, 0},
    {"ACCEPTED", "accepted", FIELD_COUNT, 4},
    {"IN", "client_bytes", FIELD_SIZE, 0},
    {"OUT", "server_bytes", FIELD_SIZE, 0},
    {"SPLICED", "bytes.splice", FIELD_SIZE, 2},
    {"COPIED", "bytes.copy", FIELD_SIZE, 2},
    {0},
};

static const struct column udp_columns[] = {
    {"UDP-LISTENER", "name", FIELD_TEXT, 0},
    {"DATAGRAMS-IN", "client_datagrams", FIELD_COUNT, 0},
    {"DATAGRAMS-OUT", "server_datagrams", FIELD_COUNT, 0},
    {"DROPPED", "dropped", FIELD_COUNT, 0},
    {0},
};

static const struct column server_columns[] = {
    {"UPSTREAM", "upstream", FIELD_TEXT, 0},
    {"SERVER", "name", FIELD_TEXT, 0},
    {"ADDRESS", "address", FIELD_TEXT, 2},
    {"STATE", "state", FIELD_STATE, 0},
    {"BALANCE", "balance", FIELD_TEXT, 7},
    {"ACTIVE", "active", FIELD_TEXT, 1},
    {"BACKUP", "backup", FIELD_TEXT, 5},
    {"WEIGHT", "weight", FIELD_COUNT, 4},
    {"OPEN", "connections", FIELD_COUNT, 0},
    {"LIMIT", "max_connections", FIELD_COUNT, 6},
    {"CONNECTED", "connected", FIELD_COUNT, 3},
    {"FAILED", "connect_failures", FIELD_COUNT, 0},
    {"IN", "client_bytes", FIELD_SIZE, 1},
    {"OUT", "server_bytes", FIELD_SIZE, 1},
    {0},
};

static const struct column mirror_columns[] = {
    {"MIRROR", "path", FIELD_TEXT, 0},
    {"WRITTEN", "bytes", FIELD_SIZE, 0},
    {"DROPPED", "dropped_bytes", FIELD_SIZE, 0},
    {0},
};

static const struct column shadow_columns[] = {
    {"SHADOW", "target", FIELD_TEXT, 0},         {"LISTENER", "listener", FIELD_TEXT, 1},
    {"OPEN", "connections", FIELD_COUNT, 0},     {"SELECTED", "selected", FIELD_COUNT, 2},
    {"FAILED", "failed", FIELD_COUNT, 0},        {"SENT", "bytes", FIELD_SIZE, 0},
    {"DROPPED", "dropped_bytes", FIELD_SIZE, 0}, {0},
};

static const struct column tap_columns[] = {
    {"TAP", "id", FIELD_COUNT, 0},
    {"PID", "pid", FIELD_COUNT, 2},
    {"FILTER", "filter", FIELD_TEXT, 0},
    {"FORMAT", "format", FIELD_TEXT, 3},
    {"AGE", "age_seconds", FIELD_SECONDS, 1},
    {"WRITTEN", "bytes", FIELD_SIZE, 0},
    {"DROPPED", "dropped_bytes", FIELD_SIZE, 0},
    {0},
};

static const struct column finisher_columns[] = {
    {"FINISHER", "pid", FIELD_COUNT, 0},
    {"VERSION", "version", FIELD_TEXT, 0},
    {"OPEN", "connections", FIELD_COUNT, 0},
    {"AGE", "age_seconds", FIELD_SECONDS, 0},
    {0},
};

static size_t add_section(struct text *out, const struct style *style, const struct column *columns,
                          json_t *rows)
{
    if (json_array_size(rows) == 0)
        return 0;
    text_add(out, "\n");
    return table_add(out, style, columns, rows, SIZE_MAX);
}

static int run(const struct invocation *invocation)
{
    AUTO_JSON json_t *status = client_ask_once(invocation, client_request("status"));
    if (!status)
        return EXIT_FAILURE;
    if (invocation->wants_json)
        return output_json(status);
    AUTO_JSON json_t *servers = overview_servers(status);
    AUTO_JSON json_t *udp_listeners = overview_udp_listeners(status);
    struct style style = output_style();
    if (invocation_option(invocation, "wide"))
        style.width = 0;
    AUTO_TEXT struct text out = {.failed = !servers || !udp_listeners};
    overview_add(&out, &style, status, SIZE_MAX);
    size_t hidden = add_section(&out, &style, listener_columns, field_get(status, "listeners"));
    hidden += add_section(&out, &style, udp_columns, udp_listeners);
    hidden += add_section(&out, &style, server_columns, servers);
    hidden += add_section(&out, &style, mirror_columns, field_get(status, "mirrors"));
    hidden += add_section(&out, &style, shadow_columns, field_get(status, "shadows"));
    hidden += add_section(&out, &style, tap_columns, field_get(status, "taps"));
    hidden += add_section(&out, &style, finisher_columns, field_get(status, "finishers"));
    if (hidden)
        text_add(&out, "\n--wide shows more columns\n");
    return output_print(&out);
}

const struct command status_command = {
    .name = "status",
    .arguments = "[--wide]",
    .summary = "show listeners, servers, mirrors and the path that bytes take",
    .description = "Shows the daemon's totals since it started, and any trouble: a lost fast\n"
                   "path, servers that are down, mirror loss, dropped log lines or a failed\n"
                   "reload or upgrade. IN is what clients send, and OUT what servers send.",
    .options = (const struct command_option[]){WIDE_OPTION, {0}},
    .run = run,
};
