#include <errno.h>

#include "ctl/client.h"
#include "ctl/ui/field.h"

static int run(const struct invocation *invocation)
{
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *reply = NULL;
    int result = client_ask(&client, client_request("reload"), &reply);
    if (result == -EREMOTE)
        output_error("the reload failed, and nothing changed:");
    if (result < 0)
        return output_error(text_string(&client.error));
    if (invocation->wants_json)
        return output_json(reply);
    output_error(field_string(reply, "warnings"));
    return output_line("reloaded");
}

const struct command reload_command = {
    .name = "reload",
    .arguments = "[OPTION]...",
    .summary = "read the conf again, keeping every connection",
    .description =
        "Makes the daemon read its conf again, and waits until the new conf applies. If\n"
        "that fails, nothing changes, the reason is printed and the exit status is 1.",
    .timeout = MINUTE,
    .run = run,
};
