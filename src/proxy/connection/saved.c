#include "spliced/proxy/connection/saved.h"

#include "spliced/proxy/observe/diagnose.h"
#include "spliced/proxy/proxy.h"

static const char *phase_word(unsigned phase)
{
    return (const char *const[]){"relay", "header", "hello", "dial", "elsewhere"}[phase];
}

static const char *mode_word(unsigned mode)
{
    return relay_mode_words[mode];
}

static void codec_relay_mode(struct state_codec *codec, const char *key, enum relay_mode *mode)
{
    *mode = (enum relay_mode)codec_word(codec, key, *mode, mode_word, RELAY_KERNEL + 1, RELAY_AUTO);
}

static void codec_settings(struct state_codec *codec, struct relay_conf *relay_conf)
{
#define X(type, member, key, function) function(codec, key, &relay_conf->member);
    RELAY_SETTINGS(X)
#undef X
    // The timer of `coalesce` fires a millisecond early.
    if (relay_conf->coalesce <= MILLISECOND)
        codec_refuse(codec, "coalesce");
}

static void codec_route(struct state_codec *codec, struct saved_connection *saved)
{
    codec_string(codec, "upstream", &saved->target.upstream);
    codec_string(codec, "file", &saved->target.file);
    codec_string(codec, "fallback_upstream", &saved->fallback.upstream);
    codec_string(codec, "fallback_file", &saved->fallback.file);
    saved->has_fallen_back = codec_flag(codec, "fell_back", saved->has_fallen_back);
    codec_string(codec, "server", &saved->server);
    saved->has_connected = codec_flag(codec, "connected", saved->has_connected);
    codec_unsigned(codec, "connect_microseconds", &saved->connect_microseconds);
    codec_string(codec, "sni", &saved->server_name);
    if (saved->server_name && strlen(saved->server_name) >= sizeof(struct server_name_text))
        codec_refuse(codec, "sni");
}

static void codec_setup(struct state_codec *codec, struct saved_connection *saved)
{
    codec_bytes(codec, "header", &saved->header);
    codec_bytes(codec, "input", &saved->input);
    saved->has_unbound_port = codec_flag(codec, "unbound_port", saved->has_unbound_port);
    saved->is_passthrough = codec_flag(codec, "passthrough", saved->is_passthrough);
    codec_time(codec, "routed_at", &saved->routed_at);
    codec->group = "dial";
    codec_descriptor(codec, "fd", &saved->dial.fd);
    codec_unsigned(codec, "attempts", &saved->dial.attempts);
    codec_time(codec, "deadline", &saved->dial.deadline);
    saved->dial.is_ack_held = codec_flag(codec, "ack_held", saved->dial.is_ack_held);
    codec->group = NULL;
}

static void codec_remote(struct state_codec *codec, struct saved_connection *saved)
{
    codec_unsigned(codec, "finisher", &saved->finisher);
    bool has_word = !codec_is_loading(codec) && saved->state != CONNECTION_OPEN;
    const char *state = has_word ? connection_state_word(saved->state) : NULL;
    codec_string(codec, "state", &state);
    if (codec_is_loading(codec))
        saved->state = connection_state_of_word(state);
    codec_endpoint(codec, "source", &saved->source);
    saved->is_queued = codec_flag(codec, "queued", saved->is_queued);
    saved->is_closed = codec_flag(codec, "closed", saved->is_closed);
    saved->close_reason = codec_close_reason(codec, "close_reason", saved->close_reason);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        struct tls_view *tls = &saved->tls[side];
        codec->group = side_word(side);
        tls->is_used = codec_flag(codec, "tls", tls->is_used);
        tls->is_offloaded = codec_flag(codec, "tls_offloaded", tls->is_offloaded);
        tls->is_established = codec_flag(codec, "tls_established", tls->is_established);
        tls->was_resumed = codec_flag(codec, "tls_resumed", tls->was_resumed);
    }
    codec->group = NULL;
}

static void codec_session(struct state_codec *codec, struct saved_connection *saved)
{
    codec_datagram_conf(codec, &saved->datagrams);
    saved_session_codec(codec, &saved->session);
    codec_bytes(codec, "header", &saved->header);
    codec_bytes(codec, "input", &saved->input);
    saved->has_unbound_port = codec_flag(codec, "unbound_port", saved->has_unbound_port);
    if (saved->phase != PHASE_RELAY && saved->phase != PHASE_HELLO)
        codec_refuse(codec, "phase");
    if ((saved->phase == PHASE_RELAY) != (saved->session.fd >= 0))
        codec_refuse(codec, "fd");
}

void saved_connection_codec(struct state_codec *codec, struct saved_connection *saved)
{
    saved->id = codec_number(codec, "id", saved->id, INT64_MAX);
    saved->phase = (enum saved_phase)codec_word(codec, "phase", saved->phase, phase_word,
                                                PHASE_UNKNOWN, PHASE_UNKNOWN);
    codec_unsigned(codec, "worker", &saved->worker);
    codec_name(codec, "listener", &saved->listener);
    codec_settings(codec, &saved->relay_conf);
    codec_time(codec, "accepted_at", &saved->accepted_at);
    codec_endpoint(codec, "client", &saved->client);
    codec_endpoint(codec, "local", &saved->local);
    saved->is_admitted = codec_flag(codec, "admitted", saved->is_admitted);
    saved->is_client_counted = codec_flag(codec, "client_counted", saved->is_client_counted);
    saved->owes_keepalive = codec_flag(codec, "owes_keepalive", saved->owes_keepalive);
    codec_route(codec, saved);
    diagnosis_codec(codec, &saved->diagnosis);
    saved->is_answer_due = codec_flag(codec, "answer_due", saved->is_answer_due);
    if (codec_is_loading(codec))
        saved->is_udp = state_record_is(codec->record, "session");
    if (saved->is_udp) {
        codec_session(codec, saved);
        return;
    }
    saved_relay_codec(codec, &saved->relay);
    if (saved->phase == PHASE_REMOTE)
        codec_remote(codec, saved);
    else if (saved->phase != PHASE_RELAY)
        codec_setup(codec, saved);
    if (saved->phase < PHASE_REMOTE && saved->relay.sides[SIDE_CLIENT].fd < 0)
        codec_refuse(codec, "client.fd");
}

void saved_connection_add(struct state_codec *codec, struct saved_connection *saved)
{
    if (saved->is_udp)
        codec_begin(codec, "session");
    else
        codec_begin(codec, "connection");
    saved_connection_codec(codec, saved);
    codec_end(codec);
}

static struct saved_target save_target(const struct target *target)
{
    return (struct saved_target){target->upstream ? target->upstream->entry.key : NULL,
                                 target->file};
}

void connection_save_common(const struct connection *connection, struct saved_connection *saved)
{
    const struct listener_settings *settings = connection->settings;
    *saved = (struct saved_connection){
        .id = connection->id,
        .worker = connection->worker->index,
        .listener = listener_settings_name(settings),
        .relay_conf = settings->relay,
        .is_udp = connection->ops->is_udp,
        .datagrams = settings->datagrams,
        .accepted_at = connection->accepted_at,
        .client = connection->client,
        .local = connection->local,
        .is_admitted = connection->is_admitted,
        .is_client_counted = connection->is_client_counted,
        .has_fallen_back = connection->has_fallen_back,
        .has_connected = connection->has_connected,
        .has_unbound_port = connection->has_unbound_port,
        .connect_microseconds = connection->connect_microseconds,
        .server = connection->server ? connection->server->entry.key : NULL,
    };
    if (connection_is_routed(connection))
        saved->target = save_target(&settings->targets[connection->target]);
    if (connection->has_fallen_back || connection->state == CONNECTION_CONNECTING || saved->is_udp)
        saved->fallback = save_target(&settings->targets[TARGET_FALLBACK]);
}

void connection_save_as_remote(struct connection *connection, struct saved_connection *saved)
{
    struct traffic_view view = connection_view(connection, VIEW_SOURCE);
    connection_save_common(connection, saved);
    saved->phase = PHASE_REMOTE;
    saved->state = connection->state;
    saved->local = *connection_local(connection);
    saved->source = view.source;
    saved->server_name = view.server_name;
    saved->is_queued = view.is_queued;
    saved->diagnosis = connection_diagnose(connection, true);
    saved->relay.abort_reason = view.abort_reason;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct direction_traffic *direction = &view.directions[side];
        saved->tls[side] = view.tls[side];
        saved->relay.sides[side] = (struct saved_side){.fd = -1,
                                                       .is_at_end = direction->is_finished,
                                                       .last_path = direction->path,
                                                       .offset = direction->delivered,
                                                       .moved_at = direction->moved_at};
    }
}

struct connection connection_of_saved(struct worker *worker, const struct saved_connection *saved)
{
    return (struct connection){
        .worker = worker,
        .id = saved->id,
        .accepted_at = MIN(saved->accepted_at, clock_now()),
        .connect_microseconds = saved->connect_microseconds,
        .has_fallen_back = saved->has_fallen_back,
        .has_connected = saved->has_connected,
        .has_unbound_port = saved->has_unbound_port,
        .client = saved->client,
        .local = saved->local,
    };
}

void connection_restore_limits(struct connection *connection, const struct saved_connection *saved)
{
    struct listener *listener = connection->settings->listener;
    if (saved->is_admitted && !connection->is_admitted) {
        connection->is_admitted = true;
        listener->admitted++;
    }
    if (saved->is_client_counted && !connection->is_client_counted)
        connection->is_client_counted =
            client_table_enter(&listener->clients, &connection->client, (struct client_limits){0},
                               clock_now()) == CLOSE_NONE;
}

struct server *connection_find_server(const struct connection *connection, const char *key)
{
    const struct upstream *upstream = connection_target(connection)->upstream;
    struct registry_entry *entry = upstream && key ? registry_find(&upstream->servers, key) : NULL;
    return entry ? CONTAINER_OF(entry, struct server, entry) : NULL;
}

void connection_restore_server(struct connection *connection, const char *key)
{
    connection->server = connection_find_server(connection, key);
    if (connection->server)
        upstream_restore_request(connection->server, NULL);
}

static struct target find_target(struct proxy *proxy, const struct saved_target *saved)
{
    return (struct target){saved->upstream ? upstream_set_find(&proxy->upstreams, saved->upstream)
                                           : NULL,
                           (char *)saved->file};
}

struct listener_settings *listener_settings_for_saved(struct proxy *proxy,
                                                      const struct saved_connection *saved)
{
    struct target targets[] = {[TARGET_TO] = find_target(proxy, &saved->target),
                               [TARGET_FALLBACK] = find_target(proxy, &saved->fallback)};
    struct listener_settings *settings =
        listener_settings_new_bare(proxy, saved->listener, &saved->relay_conf, targets);
    if (settings)
        settings->datagrams = saved->datagrams;
    return settings;
}
