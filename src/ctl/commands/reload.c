#include <errno.h>
#include <string.h>

#include "ctl/client.h"
#include "ctl/ui/field.h"

static void add_changes(struct text *out, json_t *reply)
{
    json_t *changes = field_get(reply, "changes");
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const char *text = field_string(json_array_get(changes, i), "text");
        text_add(out, "  ");
        output_add_safe(out, text, strlen(text));
        text_add(out, "\n");
    }
    json_int_t omitted = json_integer_value(field_get(reply, "changes_omitted"));
    if (omitted > 0)
        text_printf(out, "  and %lld more\n", omitted);
}

static int run(const struct invocation *invocation)
{
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *reply = NULL;
    bool is_dry_run = invocation_option(invocation, "dry-run") != NULL;
    int result =
        client_ask(&client, client_request(is_dry_run ? "reload-dry-run" : "reload"), &reply);
    if (result == -EREMOTE)
        output_error(is_dry_run ? "the dry run failed, and nothing changed:"
                                : "the reload failed, and nothing changed:");
    if (result < 0)
        return output_error(text_string(&client.error));
    if (invocation->wants_json)
        return output_json(reply);
    output_error(field_string(reply, "warnings"));
    AUTO_TEXT struct text out = {0};
    if (!is_dry_run)
        text_add(&out, "reloaded\n");
    else if (json_array_size(field_get(reply, "changes")) > 0)
        text_add(&out, "a reload would make these changes:\n");
    else
        text_add(&out, "a reload would change no setting\n");
    add_changes(&out, reply);
    return output_print(&out);
}

static const struct command_option options[] = {
    {"dry-run", NULL, "say what a reload would change, and change nothing", 0},
    {0},
};

const struct command reload_command = {
    .name = "reload",
    .arguments = "[OPTION]...",
    .summary = "read the conf again, keeping every connection",
    .description = "Makes the daemon read its conf again, waits until the new conf applies, and\n"
                   "lists what changed. If that fails, nothing changes, the reason is printed and\n"
                   "the exit status is 1.",
    .options = options,
    .timeout = MINUTE,
    .run = run,
};
