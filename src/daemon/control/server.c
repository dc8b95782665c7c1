#include "daemon/control/server.h"

#include "daemon/control/status.h"
#include "spliced/upstream/health/health.h"
#include "spliced/upstream/server_log.h"
#include "spliced/upstream/server_source.h"

enum server_action {
    SERVER_ACTION_DRAIN,
    SERVER_ACTION_DISABLE,
    SERVER_ACTION_ENABLE,
    SERVER_ACTION_WEIGHT,
    SERVER_ACTION_SHOW,
    SERVER_ACTION_COUNT,
};

static enum server_action read_action(json_t *arguments)
{
    static const char *const words[] = {"drain", "disable", "enable", "weight", "show"};
    const char *word = json_string_value(json_object_get(arguments, "action"));
    enum server_action action = 0;
    while (action < SERVER_ACTION_COUNT && (!word || strcmp(word, words[action]) != 0))
        action++;
    return action;
}

static void apply_action(struct server *server, enum server_action action, unsigned weight)
{
    static const enum server_state admin_states[] = {SERVER_DRAINING, SERVER_DISABLED, SERVER_UP};
    if (action < SERVER_ACTION_WEIGHT) {
        health_set_admin_state(server, admin_states[action], "asked on the control socket");
    } else if (action == SERVER_ACTION_WEIGHT) {
        server->has_admin_weight = true;
        server->admin_weight = weight;
        log_event(
            LOG_LEVEL_INFO,
            LOG_EVENT("server_weight", SERVER_LOG_FIELDS(server), LOG_COUNT("weight", weight)),
            "upstream %s: server %s has weight %u: asked on the control socket",
            server->upstream->entry.key, server->name, weight);
    }
}

static bool is_selected(const struct upstream *upstream, const char *upstream_name)
{
    return strcmp(upstream_name, "*") == 0 || strcmp(upstream_name, upstream->entry.key) == 0;
}

// Returns the number of servers that match.
static size_t apply_to_upstream(struct upstream *upstream, const char *name,
                                enum server_action action, unsigned weight)
{
    size_t matches = 0;
    const struct server_set *server_set = upstream_server_set(upstream);
    for (size_t i = 0; i < server_set->member_count; i++) {
        if (server_is_called(server_set->members[i], name)) {
            apply_action(server_set->members[i], action, weight);
            matches++;
        }
    }
    return matches;
}

// Whether the upstream has usable servers, and all of them have this name.
static bool depends_on(const struct upstream *upstream, const char *name)
{
    const struct server_set *server_set = upstream_server_set(upstream);
    for (size_t i = 0; i < server_set->member_count; i++)
        if (server_set->members[i]->is_usable && !server_is_called(server_set->members[i], name))
            return false;
    return upstream->source && server_set->active_count > 0;
}

// Includes removed servers that still have connections, so that `--wait` can keep waiting for them.
static json_t *with_servers(json_t *servers, const struct upstream *upstream, const char *name)
{
    bool is_last = depends_on(upstream, name);
    list_for_each (const struct server, server, &upstream->servers.entries, entry.node) {
        bool is_removed = !server->is_member || !upstream->source;
        if (!server_is_called(server, name) || (is_removed && server->connections == 0))
            continue;
        bool awaits_check = server->monitor && monitor_awaits_pass(server->monitor);
        json_t *one =
            json_with(status_describe_server(server), "removed", json_boolean(is_removed));
        one = json_with(one, "upstream", json_text(upstream->entry.key));
        one = json_with(one, "upstream_is_out", json_boolean(upstream->is_out));
        one = json_with(one, "last_usable", json_boolean(is_last && server->is_usable));
        one = json_with(one, "has_checks", json_boolean(server->monitor != NULL));
        servers =
            json_appended(servers, json_with(one, "awaits_check", json_boolean(awaits_check)));
    }
    return servers;
}

// For `show`, no match is not an error: a reload may remove the server or its upstream while a
// client waits for the last connection to end.
static json_t *describe_servers(struct upstream_set *set, const char *upstream_name,
                                const char *name)
{
    json_t *servers = json_array();
    bool is_out = false;
    list_for_each (const struct upstream, upstream, &set->upstreams.entries, entry.node) {
        if (!is_selected(upstream, upstream_name))
            continue;
        size_t before = json_array_size(servers);
        servers = with_servers(servers, upstream, name);
        if (json_array_size(servers) > before || strcmp(upstream_name, "*") != 0)
            is_out |= upstream->is_out;
    }
    return json_with(json_with(json_object(), "servers", servers), "upstream_is_out",
                     json_boolean(is_out));
}

static void refuse_unknown(struct request *request, struct upstream_set *set,
                           const char *upstream_name, const char *name)
{
    const struct upstream *upstream = upstream_set_find(set, upstream_name);
    if (strcmp(upstream_name, "*") == 0)
        control_refuse(request, "no upstream has a server with the name or address %s", name);
    else if (!upstream || !upstream->source)
        control_refuse(request, "no upstream is named %s", upstream_name);
    else
        control_refuse(request, "upstream %s has no server with the name or address %s",
                       upstream_name, name);
}

void control_server(struct request *request, json_t *arguments)
{
    struct upstream_set *set = &request->server->daemon->proxy.upstreams;
    const char *upstream_name = json_string_value(json_object_get(arguments, "upstream"));
    const char *name = json_string_value(json_object_get(arguments, "server"));
    enum server_action action = read_action(arguments);
    if (!upstream_name || !name || action == SERVER_ACTION_COUNT) {
        control_refuse(request, "server needs \"upstream\", \"server\" and an \"action\" of drain, "
                                "disable, enable, weight or show");
        return;
    }
    json_t *number = json_object_get(arguments, "weight");
    json_int_t weight = json_is_integer(number) ? json_integer_value(number) : -1;
    if (action == SERVER_ACTION_WEIGHT && (weight < 0 || weight > MAX_WEIGHT)) {
        control_refuse(request, "a weight is a whole number from 0 to %d", MAX_WEIGHT);
        return;
    }
    bool has_match = false;
    bool has_failed = false;
    list_for_each (struct upstream, upstream, &set->upstreams.entries, entry.node) {
        if (!upstream->source || !is_selected(upstream, upstream_name) ||
            apply_to_upstream(upstream, name, action, (unsigned)weight) == 0)
            continue;
        has_match = true;
        has_failed |= action == SERVER_ACTION_WEIGHT && server_source_renew(upstream->source) < 0;
    }
    health_apply_now(set);
    if (!has_match && action != SERVER_ACTION_SHOW)
        refuse_unknown(request, set, upstream_name, name);
    else if (has_failed)
        control_refuse(request, "out of memory");
    else
        control_reply(request, describe_servers(set, upstream_name, name));
}
