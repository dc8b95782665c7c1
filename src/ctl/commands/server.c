#include "ctl/client.h"
#include "ctl/ui/field.h"
#include "spliced/base/units.h"

#define POLL_PERIOD (100 * MILLISECOND)

struct steering {
    const char *action;
    const char *target; // UPSTREAM/SERVER
    const char *slash;  // between the two
    uint64_t weight;
};

static bool action_is(const struct steering *steering, const char *word)
{
    return strcmp(steering->action, word) == 0;
}

// `to unix:PATH` makes an upstream that has slashes in its own name.
static const char *find_slash(const char *target)
{
    return strncmp(target, "unix:", strlen("unix:")) == 0 ? strstr(target, "/unix:")
                                                          : strchr(target, '/');
}

static int read_steering(const struct invocation *invocation, struct steering *steering)
{
    const char **words = invocation->words;
    *steering = (struct steering){words[0], words[1], find_slash(words[1]), 0};
    bool empties = action_is(steering, "drain") || action_is(steering, "disable");
    bool has_weight = action_is(steering, "weight");
    if (!empties && !has_weight && !action_is(steering, "enable"))
        return invocation_refuse(invocation, "'%s' is not drain, disable, enable or weight",
                                 words[0]);
    if (!steering->slash || steering->slash == words[1] || !steering->slash[1])
        return invocation_refuse(invocation, "'%s' is not UPSTREAM/SERVER", words[1]);
    if (invocation_option(invocation, "wait") && has_weight)
        return invocation_refuse(invocation, "--wait goes with drain, disable or enable");
    if (!has_weight && invocation->word_count > 2)
        return invocation_refuse(invocation, "unexpected argument '%s'", words[2]);
    if (has_weight &&
        (invocation->word_count < 3 || number_parse(words[2], INT64_MAX, &steering->weight) < 0))
        return invocation_refuse(invocation, "weight needs a whole number after UPSTREAM/SERVER");
    return 0;
}

static int ask(struct client *client, const struct steering *steering, const char *action,
               json_t **reply)
{
    AUTO_FREE char *upstream =
        strndup(steering->target, (size_t)(steering->slash - steering->target));
    json_t *request = json_with(client_request("server"), "action", json_text(action));
    request = json_with(request, "upstream", upstream ? json_text(upstream) : NULL);
    request = json_with(request, "server", json_text(steering->slash + 1));
    if (strcmp(action, "weight") == 0)
        request = json_with(request, "weight", json_count(steering->weight));
    json_decref(*reply);
    *reply = NULL;
    return client_ask(client, request, reply);
}

// What --wait still waits for, or NULL. `is_undone` tells that a later order has replaced ours.
static const char *find_obstacle(const struct steering *steering, json_t *reply, bool *is_undone)
{
    json_t *servers = field_get(reply, "servers");
    const char *obstacle = NULL;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        const char *state = field_string(server, "state");
        bool is_removed = json_is_true(field_get(server, "removed"));
        bool is_held_out = strcmp(state, "draining") == 0 || strcmp(state, "disabled") == 0;
        bool enables = action_is(steering, "enable");
        *is_undone |= !is_removed && is_held_out == enables;
        if (enables && !is_removed && strcmp(state, "up") != 0)
            obstacle = "is not up";
        else if (enables && json_is_true(field_get(server, "awaits_check")))
            obstacle = "has not passed its checks";
        else if (!enables && field_number(server, "connections") > 0)
            obstacle = "still has connections";
    }
    return obstacle;
}

static int wait_for_effect(const struct invocation *invocation, struct client *client,
                           const struct steering *steering, json_t **reply)
{
    bool has_deadline = invocation_option(invocation, "timeout") != NULL;
    nanoseconds start = clock_now();
    for (;;) {
        bool is_undone = false;
        const char *obstacle = find_obstacle(steering, *reply, &is_undone);
        if (is_undone) {
            text_printf(&client->error, "%s was given another order meanwhile", steering->target);
            return -1;
        }
        if (!obstacle)
            return 0;
        if (has_deadline && clock_now() - start >= invocation->timeout) {
            text_printf(&client->error, "%s %s after %s; the order stands", steering->target,
                        obstacle, duration_text(invocation->timeout).text);
            return -1;
        }
        if (client_pause(client, clock_now() + POLL_PERIOD) < 0 ||
            ask(client, steering, "show", reply) < 0)
            return -1;
    }
}

static int print_servers(const struct steering *steering, json_t *servers)
{
    struct style style = {.is_readable = true, .has_color = output_style().has_color};
    AUTO_TEXT struct text out = {0};
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        output_add_safe(&out, steering->target, strlen(steering->target));
        text_add(&out, " (");
        field_add(&out, &style, FIELD_TEXT, server, "address");
        text_add(&out, ") is ");
        if (json_is_true(field_get(server, "removed")))
            text_add(&out, "removed");
        else
            field_add(&out, &style, FIELD_STATE, server, "state");
        double count = field_number(server, "connections");
        text_printf(&out, ", with weight %.0f and %.0f connection%s\n",
                    field_number(server, "weight"), count, count == 1 ? "" : "s");
    }
    if (json_array_size(servers) == 0) {
        output_add_safe(&out, steering->target, strlen(steering->target));
        text_add(&out, " is removed, with 0 connections\n");
    }
    return output_print(&out);
}

static void warn(const struct steering *steering, bool waits, json_t *reply)
{
    bool enables = action_is(steering, "enable");
    json_t *first = json_array_get(field_get(reply, "servers"), 0);
    if (!enables && json_is_true(field_get(reply, "upstream_is_out")))
        output_complain("warning: this upstream has no server left to use");
    if (enables && waits && json_is_false(field_get(first, "has_checks")))
        output_complain("warning: this upstream has no check, so the server may not be ready");
}

static int run(const struct invocation *invocation)
{
    if (invocation->word_count < 2)
        return invocation_refuse(invocation, "server needs an action and UPSTREAM/SERVER");
    struct steering steering;
    int status = read_steering(invocation, &steering);
    if (status != 0)
        return status;
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *reply = NULL;
    if (ask(&client, &steering, steering.action, &reply) < 0)
        return output_complain(text_string(&client.error));
    bool waits = invocation_option(invocation, "wait") != NULL;
    warn(&steering, waits, reply);
    if (waits && wait_for_effect(invocation, &client, &steering, &reply) < 0)
        return output_complain(text_string(&client.error));
    return invocation->wants_json ? output_json(reply)
                                  : print_servers(&steering, field_get(reply, "servers"));
}

const struct command server_command = {
    .name = "server",
    .arguments = "drain|disable|enable UPSTREAM/SERVER [--wait]\n"
                 "       splicectl server weight UPSTREAM/SERVER N",
    .summary = "drain, disable, enable or weigh a server",
    .description = "drain gives the server no new connections. disable also stops its checks.\n"
                   "enable undoes both. SERVER is a name or an address. Orders last through\n"
                   "reloads. --timeout, if given, also limits --wait.",
    .options =
        (const struct command_option[]){
            {"wait", NULL, "until it has no connection; after enable, until a check passes", 0},
            {0},
        },
    .max_words = 3,
    .run = run,
};
