#include "ctl/capture/commands.h"
#include "ctl/client.h"
#include "ctl/commands/show_capture.h"
#include "ctl/ui/show_view.h"

static int run(const struct invocation *invocation)
{
    struct show_target target = {0};
    if (invocation_flow(invocation, &target.is_udp, &target.number, &target.id))
        return EXIT_USAGE;
    bool has_flow = invocation_option(invocation, "flow") != NULL;
    if (has_flow && invocation->word_count == 0)
        return usage_error(invocation, "--flow needs a capture file");
    if (!has_flow && !target.id)
        return usage_error(invocation, "show needs --id; 'connections' and 'recent' list the ids");
    AUTO_JSON json_t *reply =
        invocation->word_count ? show_capture(invocation, target)
                               : client_ask_once(invocation, json_with(client_request("show"), "id",
                                                                       json_count(target.id)));
    if (!reply)
        return EXIT_FAILURE;
    if (invocation->wants_json)
        return output_json(reply);
    struct style style = output_style();
    AUTO_TEXT struct text out = {0};
    show_view_add(&out, &style, reply, VERDICT_LAST);
    return output_print(&out);
}

const struct command show_command = {
    .name = "show",
    .arguments = "--id N [FILE...]",
    .summary = "tell the story of one connection",
    .description = "Shows one connection, open, recent or in a capture: its facts, its last bytes\n"
                   "and who it waits for. The daemon has the bytes only with 'mirror recent'.\n"
                   "They are shown as they were sent, passwords included.",
    .options =
        (const struct command_option[]){
            {"id", "N", "the connection with this id", 0},
            {"flow", "N", "in a capture without ids: the flow with this number", 0},
            {0}},
    .max_words = SIZE_MAX,
    .run = run,
};
