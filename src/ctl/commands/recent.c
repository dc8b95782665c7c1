#include "ctl/client.h"
#include "ctl/commands/filter_options.h"
#include "ctl/ui/table.h"

static const struct column columns[] = {
    {"ID", "id", FIELD_COUNT, 0},
    {"AGO", "ago_seconds", FIELD_SECONDS, 0},
    {"REASON", "reason", FIELD_TEXT, 0},
    {"LISTENER", "listener", FIELD_TEXT, 2},
    {"CLIENT", "client_address", FIELD_PEER, 0},
    {"SERVER", "server_address", FIELD_TEXT, 0},
    {"LASTED", "duration_seconds", FIELD_SECONDS, 1},
    {"IN", "from_client.bytes", FIELD_SIZE, 3},
    {"OUT", "from_server.bytes", FIELD_SIZE, 3},
    {"WAITED-FOR", "waits_for", FIELD_TEXT, 4},
    {"ENDED", "ended", FIELD_TEXT, 5},
    {"SNI", "sni", FIELD_TEXT, 6},
    {0},
};

static int run(const struct invocation *invocation)
{
    json_t *request;
    int status = filter_options_request(invocation, &request);
    if (status != 0)
        return status;
    const char *reason = invocation_option(invocation, "reason");
    if (reason)
        request = json_with(request, "reason", json_text(reason));
    AUTO_JSON json_t *reply = client_ask_once(invocation, request);
    if (!reply)
        return EXIT_FAILURE;
    if (invocation->wants_json)
        return output_json(reply);

    struct style style = output_style();
    if (invocation_option(invocation, "wide"))
        style.width = 0;
    json_t *rows = field_get(reply, "connections");
    size_t count = json_array_size(rows);
    if (style.is_readable && count == 0)
        return output_line("no ended connections");
    AUTO_TEXT struct text out = {0};
    size_t hidden = table_add(&out, &style, columns, rows, count);
    if (style.is_readable)
        text_printf(&out, "\n%zu connection%s; 'splicectl show --id N' tells more%s\n", count,
                    count == 1 ? "" : "s", hidden ? ", and --wide" : "");
    return output_print(&out);
}

const struct command recent_command = {
    .name = "recent",
    .arguments = "[--reason WORD] [--wide] [FILTER]",
    .summary = "list connections that have ended",
    .description = "Lists connections that have ended, newest first. spliced keeps the last 1000\n"
                   "that ended badly, and the last 1000 others. 'splicectl show' tells more.",
    .options =
        (const struct command_option[]){
            {"reason", "WORD", "only those with this close reason, such as server-reset", 0},
            WIDE_OPTION,
            {0}},
    .filter = filter_options,
    .run = run,
};
