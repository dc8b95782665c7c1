#include <errno.h>

#include "ctl/client.h"
#include "ctl/ui/field.h"

static int run(const struct invocation *invocation)
{
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *reply = NULL;
    int result = client_ask(&client, client_request("upgrade"), &reply);
    if (result == -EREMOTE)
        output_error("the upgrade failed, and the old program keeps running:");
    if (result < 0)
        return output_error(text_string(&client.error));
    if (invocation->wants_json)
        return output_json(reply);
    output_error(field_string(reply, "warnings"));
    json_int_t connections = json_integer_value(field_get(reply, "connections"));
    AUTO_TEXT struct text line = {0};
    text_printf(&line, "upgraded to %s: %lld connection%s kept, after a pause of %.0f ms",
                field_string(reply, "version"), connections, connections == 1 ? "" : "s",
                json_number_value(field_get(reply, "pause_seconds")) * 1000);
    return output_line("%s", text_string(&line));
}

const struct command upgrade_command = {
    .name = "upgrade",
    .arguments = "[OPTION]...",
    .summary = "switch to the installed program, keeping every connection",
    .description = "Makes the daemon replace itself with the program that is now at the path\n"
                   "it was started from. The new program reads the conf again, and takes over\n"
                   "every connection. If that fails, the old program keeps running, the reason\n"
                   "is printed and the exit status is 1.",
    .timeout = MINUTE,
    .run = run,
};
