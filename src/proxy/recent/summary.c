#include "spliced/proxy/recent/summary.h"

#include "spliced/proxy/observe/diagnose.h"
#include "spliced/proxy/proxy.h"
#include "spliced/relay/stream/saved.h"
#include "spliced/upstream/server.h"

// Beside such a life, a few system calls at the close do not matter.
#define LONG_LIFE SECOND

static void set_names(struct summary *summary, const char *const names[NAME_COUNT])
{
    size_t used = 0;
    for (size_t i = 0; i < NAME_COUNT; i++) {
        size_t room = sizeof(summary->names) - used - (NAME_COUNT - i);
        size_t length = names[i] ? strnlen(names[i], room) : 0;
        if (length)
            memcpy(summary->names + used, names[i], length);
        summary->names[used + length] = '\0';
        used += length + 1;
    }
}

const char *summary_name(const struct summary *summary, enum summary_name name)
{
    const char *at = summary->names;
    for (unsigned i = 0; i < name; i++)
        at += strlen(at) + 1;
    return *at ? at : NULL;
}

static bool may_ask_kernel(const struct connection *connection, enum close_reason reason,
                           nanoseconds now)
{
    if (reason == CLOSE_NONE)
        return true;
    // A refused client has nothing to tell, and there may be a flood of them.
    return connection_is_routed(connection) && (ending_is_bad(reason, connection->ops->is_udp) ||
                                                now - connection->accepted_at >= LONG_LIFE);
}

void summary_take(struct summary *summary, struct connection *connection, enum close_reason reason)
{
    nanoseconds now = clock_now();
    bool asks_kernel = may_ask_kernel(connection, reason, now);
    struct traffic_view view = connection_view(connection, asks_kernel ? VIEW_SOURCE : 0);
    const struct server *server = connection->server;
    memset(summary, 0, offsetof(struct summary, names));
    summary->id = connection->id;
    summary->accepted_at = connection->accepted_at;
    summary->taken_at = now;
    summary->reason = reason;
    summary->transport = connection_transport(connection);
    summary->connect_microseconds = connection->connect_microseconds;
    summary->has_connected = connection->has_connected;
    summary->client = connection->client;
    summary->local = asks_kernel ? *connection_local(connection) : connection->local;
    summary->source = view.source;
    // The access log uses this diagnosis, and always wants the kernel's facts.
    summary->diagnosis =
        connection_diagnose(connection, asks_kernel || connection->worker->proxy->access_log.is_on);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct direction_traffic *traffic = &view.directions[side];
        summary->uses_tls[side] = view.tls[side].is_used;
        summary->directions[side] = (struct summary_direction){
            traffic->read, traffic->delivered, traffic->datagrams, traffic->moved_at};
    }
    const char *names[NAME_COUNT] = {
        [NAME_LISTENER] = listener_settings_name(connection->settings),
        [NAME_UPSTREAM] = connection_upstream_name(connection),
        [NAME_SERVER_ADDRESS] = server ? server->address_text : NULL,
        [NAME_SERVER] = server ? server->name : NULL,
        [NAME_SNI] = view.server_name,
    };
    struct address_text shifted;
    if (server && server->shift.is_set) {
        shifted = server_address_text_for(server, connection_local(connection)->port);
        names[NAME_SERVER_ADDRESS] = shifted.text;
    }
    set_names(summary, names);
}

nanoseconds summary_idle(const struct summary *summary, enum side sender)
{
    nanoseconds since = MAX(summary->directions[sender].moved_at, summary->accepted_at);
    return MAX(summary->taken_at - since, 0);
}

static const char *word_of_transport(unsigned transport)
{
    return transport_word((enum transport)transport);
}

static void codec_names(struct state_codec *codec, struct summary *summary)
{
    static const char *const keys[NAME_COUNT] = {"listener", "upstream", "server_address", "server",
                                                 "sni"};
    const char *names[NAME_COUNT];
    for (enum summary_name name = 0; name < NAME_COUNT; name++) {
        names[name] = summary_name(summary, name);
        codec_string(codec, keys[name], &names[name]);
    }
    if (codec_is_loading(codec))
        set_names(summary, names);
}

void summary_codec(struct state_codec *codec, struct summary *summary)
{
    summary->id = codec_number(codec, "id", summary->id, INT64_MAX);
    codec_time(codec, "accepted_at", &summary->accepted_at);
    codec_time(codec, "ended_at", &summary->taken_at);
    summary->reason = codec_close_reason(codec, "close_reason", summary->reason);
    summary->transport =
        (enum transport)codec_word(codec, "transport", summary->transport, word_of_transport,
                                   TRANSPORT_UDP + 1, TRANSPORT_TCP);
    summary->has_connected = codec_flag(codec, "connected", summary->has_connected);
    codec_unsigned(codec, "connect_microseconds", &summary->connect_microseconds);
    codec_endpoint(codec, "client", &summary->client);
    codec_endpoint(codec, "local", &summary->local);
    codec_endpoint(codec, "source", &summary->source);
    codec_names(codec, summary);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        struct summary_direction *direction = &summary->directions[side];
        codec->group = side_word(side);
        summary->uses_tls[side] = codec_flag(codec, "tls", summary->uses_tls[side]);
        codec_count(codec, "offset", &direction->read);
        codec_count(codec, "delivered", &direction->delivered);
        codec_count(codec, "datagrams", &direction->datagrams);
        codec_time(codec, "moved_at", &direction->moved_at);
    }
    diagnosis_codec(codec, &summary->diagnosis);
}
