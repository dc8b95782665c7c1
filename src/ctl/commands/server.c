#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "ctl/client.h"
#include "ctl/ui/field.h"
#include "spliced/base/units.h"

#define POLL_PERIOD (100 * MILLISECOND)

struct server_change {
    const char *action;
    const char *target; // UPSTREAM/SERVER
    const char *slash;  // between the two
    uint64_t weight;
};

static bool action_is(const struct server_change *change, const char *word)
{
    return strcmp(change->action, word) == 0;
}

static bool is_for_every_upstream(const struct server_change *change)
{
    return strncmp(change->target, "*/", 2) == 0;
}

static bool takes_out_of_use(const struct server_change *change)
{
    return action_is(change, "weight") ? change->weight == 0 : !action_is(change, "enable");
}

// `to unix:PATH` makes an upstream that has slashes in its own name.
static const char *find_slash(const char *target)
{
    return strncmp(target, "unix:", strlen("unix:")) == 0 ? strstr(target, "/unix:")
                                                          : strchr(target, '/');
}

static int read_change(const struct invocation *invocation, struct server_change *change)
{
    const char **words = invocation->words;
    *change = (struct server_change){words[0], words[1], find_slash(words[1]), 0};
    bool empties = action_is(change, "drain") || action_is(change, "disable");
    bool has_weight = action_is(change, "weight");
    if (!empties && !has_weight && !action_is(change, "enable"))
        return usage_error(invocation, "'%s' is not drain, disable, enable or weight", words[0]);
    if (!change->slash || change->slash == words[1] || !change->slash[1])
        return usage_error(invocation, "'%s' is not UPSTREAM/SERVER", words[1]);
    if (invocation_option(invocation, "wait") && has_weight)
        return usage_error(invocation, "--wait goes with drain, disable or enable");
    if (!has_weight && invocation->word_count > 2)
        return usage_error(invocation, "unexpected argument '%s'", words[2]);
    if (has_weight &&
        (invocation->word_count < 3 || number_parse(words[2], INT64_MAX, &change->weight) < 0))
        return usage_error(invocation, "weight needs a whole number after UPSTREAM/SERVER");
    return 0;
}

static int ask(struct client *client, const struct server_change *change, const char *action,
               json_t **reply)
{
    AUTO_FREE char *upstream = strndup(change->target, (size_t)(change->slash - change->target));
    json_t *request = json_with(client_request("server"), "action", json_text(action));
    request = json_with(request, "upstream", upstream ? json_text(upstream) : NULL);
    request = json_with(request, "server", json_text(change->slash + 1));
    if (strcmp(action, "weight") == 0)
        request = json_with(request, "weight", json_count(change->weight));
    json_decref(*reply);
    *reply = NULL;
    return client_ask(client, request, reply);
}

// Returns what --wait still waits for, or NULL. Sets `is_overridden` if another command has changed
// the server's admin state.
static const char *unmet_condition(const struct server_change *change, json_t *reply,
                                   bool *is_overridden)
{
    json_t *servers = field_get(reply, "servers");
    const char *unmet = NULL;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        const char *state = field_string(server, "state");
        bool is_removed = json_is_true(field_get(server, "removed"));
        bool is_out_of_use = strcmp(state, "draining") == 0 || strcmp(state, "disabled") == 0;
        bool enables = action_is(change, "enable");
        *is_overridden |= !is_removed && is_out_of_use == enables;
        // One host cannot be up both as a primary and as a replica.
        if (enables && is_for_every_upstream(change) && strcmp(state, "down") == 0 &&
            json_is_true(field_get(server, "other_role")))
            continue;
        if (enables && !is_removed && strcmp(state, "up") != 0)
            unmet = "is not up";
        else if (enables && json_is_true(field_get(server, "awaits_check")))
            unmet = "has not passed its checks";
        else if (!enables && field_number(server, "connections") > 0)
            unmet = "still has connections";
    }
    return unmet;
}

static void add_check_failures(struct text *message, json_t *reply)
{
    json_t *servers = field_get(reply, "servers");
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        bool has_passed = strcmp(field_string(server, "state"), "up") == 0 &&
                          !json_is_true(field_get(server, "awaits_check"));
        if (!has_passed && !json_is_true(field_get(server, "removed")))
            text_printf(message, " (%s: %s)", field_string(server, "address"),
                        field_string(server, "reason"));
    }
}

static int wait_for_effect(const struct invocation *invocation, struct client *client,
                           const struct server_change *change, json_t **reply)
{
    bool has_deadline = invocation_option(invocation, "timeout") != NULL;
    nanoseconds start = clock_now();
    for (;;) {
        bool is_overridden = false;
        const char *unmet = unmet_condition(change, *reply, &is_overridden);
        if (is_overridden) {
            text_printf(&client->error, "%s was given another order meanwhile", change->target);
            return -ECANCELED;
        }
        if (!unmet)
            return 0;
        if (has_deadline && clock_now() - start >= invocation->timeout) {
            text_printf(&client->error, "%s %s after %s; the change stays in effect",
                        change->target, unmet, duration_text(invocation->timeout).text);
            if (action_is(change, "enable"))
                add_check_failures(&client->error, *reply);
            return -ETIMEDOUT;
        }
        int result = client_sleep_until(client, clock_now() + POLL_PERIOD);
        if (result < 0 || (result = ask(client, change, "show", reply)) < 0)
            return result;
    }
}

static int print_servers(const struct server_change *change, json_t *servers)
{
    struct style style = {.is_readable = true, .has_color = output_style().has_color};
    AUTO_TEXT struct text out = {0};
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        const char *rest = is_for_every_upstream(change) ? change->slash : change->target;
        if (is_for_every_upstream(change))
            field_add(&out, &style, FIELD_TEXT, server, "upstream");
        output_add_safe(&out, rest, strlen(rest));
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
        output_add_safe(&out, change->target, strlen(change->target));
        text_add(&out, " is removed, with 0 connections\n");
    }
    return output_print(&out);
}

// Warns once for each upstream with a server whose `key` has this value. Returns whether it did.
static bool warn_of_each(json_t *reply, const char *key, bool value, const char *problem)
{
    json_t *servers = field_get(reply, "servers");
    const char *previous = NULL;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        json_t *server = json_array_get(servers, i);
        const char *upstream = field_string(server, "upstream");
        if (!json_equal(field_get(server, key), json_boolean(value)) ||
            json_is_true(field_get(server, "removed")) ||
            (previous && strcmp(previous, upstream) == 0))
            continue;
        AUTO_TEXT struct text message = {0};
        text_printf(&message, "warning: upstream %s %s", upstream, problem);
        output_error(text_string(&message));
        previous = upstream;
    }
    return previous != NULL;
}

static void warn(const struct server_change *change, bool waits, json_t *reply)
{
    bool enables = action_is(change, "enable");
    if (is_for_every_upstream(change)) {
        if (!enables)
            warn_of_each(reply, "upstream_is_out", true, "has no server left to use");
        else if (waits)
            warn_of_each(reply, "has_checks", false,
                         "has no check, so the server may not be ready");
        return;
    }
    json_t *first = json_array_get(field_get(reply, "servers"), 0);
    if (!enables && json_is_true(field_get(reply, "upstream_is_out")))
        output_error("warning: this upstream has no server left to use");
    if (enables && waits && json_is_false(field_get(first, "has_checks")))
        output_error("warning: this upstream has no check, so the server may not be ready");
}

// A pipeline, a background job or a program that reads the output must never wait for an answer.
static bool may_ask_user(const struct invocation *invocation)
{
    return !invocation_option(invocation, "yes") && !invocation->wants_json &&
           isatty(STDOUT_FILENO) && isatty(STDERR_FILENO) && tcgetpgrp(STDIN_FILENO) == getpgrp();
}

static bool user_agrees(void)
{
    char answer[64];
    fputs("Continue? [y/N] ", stderr);
    return fgets(answer, sizeof(answer), stdin) &&
           (strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0);
}

static int run(const struct invocation *invocation)
{
    if (invocation->word_count < 2)
        return usage_error(invocation, "server needs an action and UPSTREAM/SERVER");
    struct server_change change;
    int status = read_change(invocation, &change);
    if (status != 0)
        return status;
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *reply = NULL;
    if (takes_out_of_use(&change) && may_ask_user(invocation)) {
        if (ask(&client, &change, "show", &reply) < 0)
            return output_error(text_string(&client.error));
        if (warn_of_each(reply, "last_usable", true, "would have no server left to use") &&
            !user_agrees())
            return output_error("nothing was changed");
    }
    if (ask(&client, &change, change.action, &reply) < 0)
        return output_error(text_string(&client.error));
    bool waits = invocation_option(invocation, "wait") != NULL;
    warn(&change, waits, reply);
    if (waits && wait_for_effect(invocation, &client, &change, &reply) < 0)
        return output_error(text_string(&client.error));
    return invocation->wants_json ? output_json(reply)
                                  : print_servers(&change, field_get(reply, "servers"));
}

const struct command server_command = {
    .name = "server",
    .arguments = "drain|disable|enable UPSTREAM/SERVER [--wait] [--yes]\n"
                 "       splicectl server weight UPSTREAM/SERVER N [--yes]",
    .summary = "drain, disable or enable a server, or set its weight",
    .description = "drain stops new connections to the server. disable also stops its health\n"
                   "checks. enable undoes both. SERVER is a name or an address, and '*/SERVER'\n"
                   "is that server in every upstream. These changes survive reloads.\n"
                   "--timeout, if given, also limits --wait.",
    .options =
        (const struct command_option[]){
            {"wait", NULL, "wait until it has no connections or, for enable, passes a check", 0},
            {"yes", NULL, "do not ask before leaving an upstream with no server", 0},
            {0},
        },
    .max_words = 3,
    .run = run,
};
