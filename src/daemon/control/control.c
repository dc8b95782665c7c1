// The control socket, which splicectl talks to. A client sends one line of JSON with a "command",
// and gets one line of JSON back. request/server.c handles the sockets and the timeouts.
//
// `kill` and `server` reply at once. `reload` and `upgrade` reply when they have ended. `status`
// and `connections` can be large, so they are queued as reports (request/report.h). `tap` takes the
// socket over. docs/control.md describes each command.
#include "daemon/control/control.h"

#include <string.h>

#include "daemon/control/clients.h"
#include "daemon/control/connections.h"
#include "daemon/control/recent.h"
#include "daemon/control/server.h"
#include "daemon/control/status.h"
#include "daemon/control/tap.h"
#include "daemon/reload.h"
#include "daemon/upgrade/upgrade.h"
#include "spliced/base/control_path.h"

static void control_report(struct request *request, UNUSED json_t *arguments)
{
    report_ask(request);
}

static void control_reload(struct request *request, UNUSED json_t *arguments)
{
    reload_ask(request->server->daemon->reload, request);
}

// A command of its own, because an older daemon would ignore an option of `reload`.
static void control_reload_dry_run(struct request *request, UNUSED json_t *arguments)
{
    reload_ask_dry_run(request->server->daemon->reload, request);
}

static void control_upgrade(struct request *request, UNUSED json_t *arguments)
{
    upgrade_ask(request->server->daemon->upgrade, request);
}

static const struct {
    const char *name;
    void (*run)(struct request *request, json_t *arguments);
} commands[] = {
    {"status", control_report},
    {"connections", control_report},
    {"kill", control_kill},
    {"reload", control_reload},
    {"server", control_server},
    {"tap", control_tap},
    {"upgrade", control_upgrade},
    {"clients", control_report},
    {"recent", control_report},
    {"show", control_report},
    {"reload-dry-run", control_reload_dry_run},
};

static void dispatch(struct request *request, json_t *arguments)
{
    const char *name = json_string_value(json_object_get(arguments, "command"));
    if (!name) {
        control_refuse(request, "a request is a JSON object with a \"command\"");
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(commands[i].name, name) == 0) {
            commands[i].run(request, arguments);
            return;
        }
    }
    control_refuse(request, "spliced " SPLICED_VERSION " has no command \"%s\"", name);
}

static bool is_complete(const struct text *input)
{
    return memchr(input->data, '\n', input->length) != NULL;
}

static json_t *parse(const struct text *input, json_error_t *error)
{
    const char *newline = memchr(input->data, '\n', input->length);
    size_t length = newline ? (size_t)(newline - input->data) : input->length;
    return json_loadb(input->data, length, JSON_REJECT_DUPLICATES, error);
}

static void write_report(struct request_server *server, const struct text *input, struct text *out)
{
    struct daemon *daemon = server->daemon;
    json_t *arguments = parse(input, NULL);
    const char *name = json_string_value(json_object_get(arguments, "command"));
    if (!name)
        out->failed = true;
    else if (strcmp(name, "status") == 0)
        text_add_json(out, status_describe(daemon));
    else if (strcmp(name, "clients") == 0)
        control_list_clients(&daemon->proxy, arguments, out);
    else if (strcmp(name, "recent") == 0)
        control_list_recent(&daemon->proxy, arguments, out);
    else if (strcmp(name, "show") == 0)
        control_show(&daemon->proxy, arguments, out);
    else
        control_list_connections(&daemon->proxy, arguments, out);
    text_add(out, "\n");
    json_decref(arguments);
}

static void refuse_report(struct request *request)
{
    control_refuse(request, "too many clients are waiting for a status or a list; try again");
}

static void handle(struct request *request)
{
    if (request->is_too_long) {
        control_refuse(request, "a request may have at most %zu bytes", CONTROL_REQUEST_LIMIT);
        return;
    }
    json_error_t error;
    json_t *arguments = parse(&request->input, &error);
    if (arguments)
        dispatch(request, arguments);
    else
        control_refuse(request, "a request is one line of JSON: %s", error.text);
    json_decref(arguments);
}

const struct request_protocol control_protocol = {
    .limit = CONTROL_REQUEST_LIMIT,
    .socket_mode = 0600,
    .is_complete = is_complete,
    .handle = handle,
    .write_report = write_report,
    .refuse_report = refuse_report,
};
