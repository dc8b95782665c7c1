// Checks that a control request gets one JSON object in reply, and changes only what that reports.
#include "mutate.h"
#include "spliced/base/control_path.h"
#include "spliced/base/json.h"
#include "spliced/upstream/upstream.h"
#include "test_daemon.h"

void fuzz_prepare(void)
{
    test_daemon_start();
}

static json_t *parse_line(struct bytes bytes)
{
    const char *newline = memchr(bytes.data, '\n', bytes.length);
    size_t length = newline ? (size_t)(newline - bytes.data) : bytes.length;
    return json_loadb(bytes.data, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
}

static json_t *ask(struct bytes request)
{
    AUTO_TEXT struct text text = {0};
    test_daemon_request("control", request, &text);
    json_t *reply = parse_line(bytes_of(&text));
    require(json_is_object(reply) && text.data[text.length - 1] == '\n');
    const char *rest = strchr(text.data, '\n') + 1;
    if (json_object_get(reply, "tap")) {
        json_auto_t *end = json_loads(rest, 0, NULL);
        require(json_is_string(json_object_get(end, "ended")));
    } else {
        require(rest == text.data + text.length);
    }
    return reply;
}

static json_t *ask_json(json_t *request)
{
    AUTO_TEXT struct text line = {0};
    text_add_json(&line, request);
    return ask(bytes_of(&line));
}

// Resets each server's admin state and weight. Returns whether any had changed.
static bool restore_servers(void)
{
    bool has_changed = false;
    const struct upstream *upstream = upstream_set_find(&test_daemon.proxy.upstreams, "pool");
    list_for_each (const struct server, server, &upstream->servers.entries, entry.node) {
        if (server->admin_state == SERVER_UP && server->weight == 1)
            continue;
        has_changed = true;
        const char *actions[] = {"enable", "weight"};
        for (size_t i = 0; i < ARRAY_LENGTH(actions); i++)
            json_decref(
                ask_json(json_pack("{ss ss ss ss si}", "command", "server", "action", actions[i],
                                   "upstream", "pool", "server", server->name, "weight", 1)));
        require(server->admin_state == SERVER_UP && server->weight == 1);
    }
    return has_changed;
}

// How many connections the request's filter lists, or -1 if that depends on when it is asked.
static json_int_t count_listed(json_t *request)
{
    json_t *filter = json_object_get(request, "filter");
    if (json_object_get(filter, "idle") || json_object_get(filter, "moved_within"))
        return -1;
    json_auto_t *reply =
        ask_json(json_pack("{ss sO*}", "command", "connections", "filter", filter));
    return (json_int_t)json_array_size(json_object_get(reply, "connections"));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    return mutate_json(data, size, max, seed);
}

void fuzz_one(struct bytes input)
{
    json_auto_t *request = parse_line(input);
    const char *command = json_string_value(json_object_get(request, "command"));
    command = command ? command : "";
    // These take no arguments, and would reach outside the process.
    if (input.length == 0 || strncmp(command, "reload", strlen("reload")) == 0 ||
        strcmp(command, "upgrade") == 0)
        return;
    bool is_kill = strcmp(command, "kill") == 0;
    json_int_t listed = is_kill ? count_listed(request) : 0;

    json_auto_t *reply = ask(input);
    json_t *error = json_object_get(reply, "error");
    require(!error || (json_string_length(error) > 0 && json_object_size(reply) == 1));
    require(error || *command);
    require(error || input.length < CONTROL_REQUEST_LIMIT ||
            memchr(input.data, '\n', CONTROL_REQUEST_LIMIT));
    json_int_t killed = json_integer_value(json_object_get(reply, "killed"));
    require(error || listed < 0 || killed == listed);
    require(killed == 0 || json_object_size(json_object_get(request, "filter")) > 0 ||
            json_is_true(json_object_get(request, "all")));

    bool changes_server = !error && strcmp(command, "server") == 0;
    require(changes_server || test_daemon.proxy.connections == TEST_CONNECTIONS - killed);
    require(!restore_servers() || changes_server);
    test_daemon_reconnect();
}
