#include "ctl/client.h"
#include "ctl/commands/filter_options.h"
#include "ctl/ui/table.h"

// "IN" is what the client sends, "OUT" what the server does.
static const struct column columns[] = {
    {"ID", "id", FIELD_COUNT, 0},
    {"LISTENER", "listener", FIELD_TEXT, 1},
    {"STATE", "state", FIELD_STATE, 3},
    {"CLIENT", "client_address", FIELD_PEER, 0},
    {"LOCAL", "listener_address", FIELD_TEXT, 7},
    {"SOURCE", "source_address", FIELD_TEXT, 6},
    {"SERVER", "server_address", FIELD_TEXT, 0},
    {"AGE", "age_seconds", FIELD_SECONDS, 2},
    {"IN", "from_client.bytes", FIELD_SIZE, 0},
    {"OUT", "from_server.bytes", FIELD_SIZE, 0},
    {"IN-IDLE", "from_client.idle_seconds", FIELD_SECONDS, 4},
    {"OUT-IDLE", "from_server.idle_seconds", FIELD_SECONDS, 4},
    {"IN-QUEUE", "from_client.queued_bytes", FIELD_SIZE, 5},
    {"OUT-QUEUE", "from_server.queued_bytes", FIELD_SIZE, 5},
    {"IN-PATH", "from_client.path", FIELD_TEXT, 8},
    {"OUT-PATH", "from_server.path", FIELD_TEXT, 8},
    {"SNI", "sni", FIELD_TEXT, 9},
    {"CLIENT-TLS", "client_tls", FIELD_TEXT, 10},
    {"SERVER-TLS", "server_tls", FIELD_TEXT, 10},
    {"WAITS-FOR", "waits_for", FIELD_TEXT, 3},
    {"RESPONSE", "response.mean_seconds", FIELD_LATENCY, 5},
    {"CLIENT-RTT", "client_network.rtt_seconds", FIELD_LATENCY, 11},
    {"SERVER-RTT", "server_network.rtt_seconds", FIELD_LATENCY, 11},
    {0},
};

static int compare_ids(const void *one, const void *other)
{
    double first = field_number(*(json_t *const *)one, "id");
    double second = field_number(*(json_t *const *)other, "id");
    return (first > second) - (first < second);
}

static int run(const struct invocation *invocation)
{
    json_t *request;
    int status = filter_options_request(invocation, &request);
    if (status != 0)
        return status;
    AUTO_JSON json_t *reply = client_ask_once(invocation, request);
    if (!reply)
        return EXIT_FAILURE;
    json_t *rows = field_get(reply, "connections");
    if (field_sort(rows, compare_ids) < 0)
        return output_out_of_memory();
    if (invocation->wants_json)
        return output_json(reply);

    struct style style = output_style();
    if (invocation_option(invocation, "wide"))
        style.width = 0;
    size_t count = json_array_size(rows);
    if (style.is_readable && count == 0)
        return output_line("no connections");
    AUTO_TEXT struct text out = {0};
    size_t hidden = table_add(&out, &style, columns, rows, count);
    if (style.is_readable)
        text_printf(&out, "\n%zu connection%s%s\n", count, count == 1 ? "" : "s",
                    hidden ? "; --wide shows more columns" : "");
    return output_print(&out);
}

const struct command connections_command = {
    .name = "connections",
    .arguments = "[--wide] [FILTER]",
    .summary = "list live connections",
    .description = "Lists live connections, oldest first. IN is what the client sends, and OUT\n"
                   "what the server sends. SOURCE is spliced's address as the server sees it.\n"
                   "The CLIENT of a UDP session starts with 'udp:'. WAITS-FOR names who has\n"
                   "held the connection up most, and RESPONSE is the server's mean response time.",
    .options = (const struct command_option[]){WIDE_OPTION, {0}},
    .filter = filter_options,
    .run = run,
};
