#include "ctl/client.h"
#include "ctl/commands/filter_options.h"
#include "ctl/ui/field.h"

static int run(const struct invocation *invocation)
{
    json_t *request;
    int status = filter_options_request(invocation, &request);
    if (status != 0)
        return status;
    if (invocation_option(invocation, "all")) {
        request = json_with(request, "all", json_true());
    } else if (json_object_size(field_get(request, "filter")) == 0) {
        json_decref(request);
        return usage_error(invocation, "kill needs a filter, or --all");
    }
    AUTO_JSON json_t *reply = client_ask_once(invocation, request);
    if (!reply)
        return EXIT_FAILURE;
    json_int_t killed = json_integer_value(field_get(reply, "killed"));
    status = invocation->wants_json ? output_json(reply)
                                    : output_line("reset %" JSON_INTEGER_FORMAT " connection%s",
                                                  killed, killed == 1 ? "" : "s");
    if (killed == 0 && invocation_option(invocation, "id"))
        return output_error("no connection with that id matches");
    return status;
}

const struct command kill_command = {
    .name = "kill",
    .arguments = "FILTER | --all",
    .summary = "reset live connections",
    .description = "Resets the connections that match, towards both client and server.\n"
                   "'splicectl connections' with the same filter lists them first.",
    .filter = filter_options,
    .run = run,
};
