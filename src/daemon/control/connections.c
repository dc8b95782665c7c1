#include "daemon/control/connections.h"

#include <errno.h>
#include <string.h>

#include "daemon/daemon.h"
#include "spliced/base/units.h"
#include "spliced/proxy/observe/connection_scan.h"

static int read_client(const char *word, struct filter *filter)
{
    filter->has_client = true;
    if (cidr_parse(word, &filter->client) == 0)
        return 0;
    struct address_spec spec;
    struct failure ignored;
    if (address_spec_parse(word, NULL, &spec, &ignored) < 0 || spec.kind != ADDRESS_IP ||
        spec.is_udp)
        return -EINVAL;
    memcpy(filter->client.ip, endpoint_of(&spec.address).ip, sizeof(filter->client.ip));
    filter->client.bits = 128;
    filter->client_port = spec.port;
    return 0;
}

static int read_duration(const char *word, nanoseconds *duration)
{
    return word && duration_parse(word, duration) == 0 && *duration != DURATION_OFF ? 0 : -EINVAL;
}

// Whether `name` is the host of a `:*` server, with a real port.
static bool is_port_of(const struct server *server, const char *name)
{
    struct address_spec spec;
    struct failure ignored;
    if (!server->shift.is_set || address_spec_parse(name, NULL, &spec, &ignored) < 0)
        return false;
    struct address address = server->address;
    address_set_port(&address, spec.port);
    return strcmp(address_text(&address).text, name) == 0;
}

static bool has_server(const struct proxy *proxy, const char *name)
{
    list_for_each (const struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        list_for_each (const struct server, server, &upstream->servers.entries, entry.node)
            if (server_is_called(server, name) || is_port_of(server, name))
                return true;
    return false;
}

// Returns NULL on success. Otherwise returns what the value should have been, for the message.
static const char *read_filter_key(const struct proxy *proxy, const char *key, json_t *value,
                                   struct filter *filter)
{
    const char *word = json_string_value(value);
    json_int_t number = json_integer_value(value);
    if (strcmp(key, "id") == 0) {
        filter->id = (uint64_t)number;
        return number > 0 ? NULL : "a number from 1";
    }
    if (strcmp(key, "source_port") == 0) {
        filter->source_port = (uint16_t)number;
        return number > 0 && number <= UINT16_MAX ? NULL : "a port from 1 to 65535";
    }
    if (strcmp(key, "listener") == 0) {
        filter->listener = word;
        return word && registry_find(&proxy->listeners, word) ? NULL : "the name of a listener";
    }
    if (strcmp(key, "upstream") == 0) {
        filter->upstream = word;
        return word && registry_find(&proxy->upstreams.upstreams, word) ? NULL
                                                                        : "the name of an upstream";
    }
    if (strcmp(key, "server") == 0) {
        filter->server = word;
        return word && has_server(proxy, word) ? NULL : "a server's name or address";
    }
    if (strcmp(key, "client") == 0)
        return word && read_client(word, filter) == 0 ? NULL : "an IP, a network or IP:PORT";
    if (strcmp(key, "transport") == 0) {
        filter->has_transport = true;
        return word && transport_parse(word, &filter->transport) ? NULL : "tcp, udp or unix";
    }
    if (strcmp(key, "sni") == 0)
        return word && server_name_pattern_parse(word, &filter->sni) == 0
                   ? NULL
                   : "a host name, or *.NAME";
    if (strcmp(key, "idle") == 0)
        return read_duration(word, &filter->idle) == 0 ? NULL : "a duration, such as 30s";
    if (strcmp(key, "moved_within") == 0)
        return read_duration(word, &filter->moved_within) == 0 ? NULL : "a duration, such as 2s";
    // Ignoring an unknown key would make a `kill` match more connections.
    return "usable: this daemon has no such filter";
}

int control_read_filter(const struct proxy *proxy, json_t *arguments, struct filter *filter,
                        struct failure *failure)
{
    *filter = (struct filter){0};
    json_t *parts = json_object_get(arguments, "filter");
    if (parts && !json_is_object(parts))
        return failure_set(failure, -EINVAL, "\"filter\" must be an object");
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at)) {
        const char *key = json_object_iter_key(at);
        const char *wanted = read_filter_key(proxy, key, json_object_iter_value(at), filter);
        if (!wanted)
            continue;
        AUTO_TEXT struct text shown = {0};
        text_add_json(&shown, json_incref(json_object_iter_value(at)));
        return failure_set(failure, -EINVAL, "%.40s %.300s is not %s", key, text_string(&shown),
                           wanted);
    }
    return 0;
}

static json_t *describe_endpoint(const struct endpoint *endpoint)
{
    return json_text(endpoint->family ? endpoint_text(endpoint).text : NULL);
}

static json_t *describe_direction(const struct connection_listing *connection, enum side sender)
{
    const struct direction_listing *view = &connection->directions[sender];
    json_t *out = json_with(json_object(), "bytes", json_count(view->bytes));
    if (connection->transport == TRANSPORT_UDP)
        out = json_with(out, "datagrams", json_count(view->datagrams));
    out = json_with(out, "idle_seconds", json_seconds(view->idle));
    out = json_with(out, "queued_bytes", json_count(view->queued));
    out = json_with(out, "path", json_text(view->bytes ? byte_path_word(view->path) : NULL));
    return json_with(out, "finished", json_boolean(view->is_finished));
}

static void add_connection(const struct connection_listing *view, void *argument)
{
    struct text *reply = argument;
    const struct server *server = view->server;
    json_t *out = json_with(json_object(), "id", json_count(view->id));
    out = json_with(out, "transport", json_text(transport_word(view->transport)));
    out = json_with(out, "state", json_text(view->state));
    out = json_with(out, "listener", json_text(view->listener));
    out = json_with(out, "upstream", json_text(view->upstream));
    out = json_with(out, "server", json_text(server ? server->name : NULL));
    out = json_with(out, "client_address", describe_endpoint(&view->client));
    out = json_with(out, "listener_address", describe_endpoint(&view->local));
    out = json_with(out, "source_address", describe_endpoint(&view->source));
    out = json_with(
        out, "server_address",
        json_text(server ? server_address_text_for(server, view->local.port).text : NULL));
    out =
        json_with(out, "sni", json_text(view->server_name.text[0] ? view->server_name.text : NULL));
    out = json_with(out, "client_tls", json_text(view->tls[SIDE_CLIENT]));
    out = json_with(out, "server_tls", json_text(view->tls[SIDE_SERVER]));
    out = json_with(out, "age_seconds", json_seconds(view->age));
    out = json_with(out, "from_client", describe_direction(view, SIDE_CLIENT));
    out = json_with(out, "from_server", describe_direction(view, SIDE_SERVER));
    out = json_with_diagnosis(out, &view->diagnosis);
    if (reply->length && reply->data[reply->length - 1] != '[')
        text_add(reply, ",");
    text_add_json(reply, out);
}

void control_list_connections(struct proxy *proxy, json_t *arguments, struct text *out)
{
    struct filter filter;
    struct failure failure;
    if (control_read_filter(proxy, arguments, &filter, &failure) < 0) {
        text_add_json(out, json_with(json_object(), "error", json_text(failure.message)));
        return;
    }
    // Written one connection at a time. As one JSON tree, a long list would take many times the
    // memory.
    text_add(out, "{\"connections\":[");
    connection_scan_view(proxy, &filter, add_connection, out);
    text_add(out, "]}");
}

static void kill_connection(struct connection *connection, UNUSED void *argument)
{
    connection_close(connection, CLOSE_KILLED);
}

void control_kill(struct request *request, json_t *arguments)
{
    struct proxy *proxy = &request->server->daemon->proxy;
    struct filter filter;
    struct failure failure;
    if (control_read_filter(proxy, arguments, &filter, &failure) < 0) {
        control_refuse(request, "%s", failure.message);
    } else if (json_object_size(json_object_get(arguments, "filter")) == 0 &&
               !json_is_true(json_object_get(arguments, "all"))) {
        control_refuse(request, "kill needs a filter, or \"all\": true");
    } else {
        size_t killed = connection_scan_apply(proxy, &filter, kill_connection, NULL);
        log_info("reset %zu connections, as asked on the control socket", killed);
        control_reply(request, json_with(json_object(), "killed", json_count(killed)));
    }
}
