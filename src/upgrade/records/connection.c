#include "spliced/upgrade/records/connection.h"

#include "spliced/proxy/connection/remote.h"
#include "spliced/upgrade/finisher/parent.h"

static const char *phase_word(unsigned phase)
{
    return (const char *const[]){"relay", "header", "hello", "dial", "elsewhere"}[phase];
}

static const char *mode_word(unsigned mode)
{
    return relay_mode_words[mode];
}

static const char *state_word(unsigned state)
{
    return connection_state_word((enum connection_state)state);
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
    // Its ticks come a millisecond early.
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
    codec_time(codec, "routed_at", &saved->routed_at);
    codec->group = "dial";
    codec_descriptor(codec, "fd", &saved->dial.fd);
    codec_unsigned(codec, "attempts", &saved->dial.attempts);
    codec_time(codec, "deadline", &saved->dial.deadline);
    saved->dial.is_ack_held = codec_flag(codec, "ack_held", saved->dial.is_ack_held);
    codec->group = NULL;
}

static void codec_elsewhere(struct state_codec *codec, struct saved_connection *saved)
{
    codec_unsigned(codec, "finisher", &saved->finisher);
    saved->state = (enum connection_state)codec_word(codec, "state", saved->state, state_word,
                                                     CONNECTION_STATE_COUNT, CONNECTION_OPEN);
    codec_endpoint(codec, "source", &saved->source);
    saved->is_queued = codec_flag(codec, "queued", saved->is_queued);
    saved->is_closed = codec_flag(codec, "closed", saved->is_closed);
    saved->close_reason = codec_close_reason(codec, "close_reason", saved->close_reason);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        struct saved_tls *tls = &saved->tls[side];
        codec->group = side_word(side);
        tls->is_there = codec_flag(codec, "tls", tls->is_there);
        tls->is_offloaded = codec_flag(codec, "tls_offloaded", tls->is_offloaded);
        tls->has_shaken_hands = codec_flag(codec, "tls_established", tls->has_shaken_hands);
        tls->was_resumed = codec_flag(codec, "tls_resumed", tls->was_resumed);
    }
    codec->group = NULL;
}

void saved_connection_codec(struct state_codec *codec, struct saved_connection *saved)
{
    saved->id = codec_number(codec, "id", saved->id, INT64_MAX);
    saved->phase = (enum phase)codec_word(codec, "phase", saved->phase, phase_word, PHASE_UNKNOWN,
                                          PHASE_UNKNOWN);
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
    saved_relay_codec(codec, &saved->relay);
    if (saved->phase == PHASE_ELSEWHERE)
        codec_elsewhere(codec, saved);
    else if (saved->phase != PHASE_RELAY)
        codec_setup(codec, saved);
    if (saved->phase < PHASE_ELSEWHERE && saved->relay.sides[SIDE_CLIENT].fd < 0)
        codec_refuse(codec, "client.fd");
}

void saved_connection_add(struct state_codec *codec, struct saved_connection *saved)
{
    codec_begin(codec, "connection");
    saved_connection_codec(codec, saved);
    codec_end(codec);
}

bool connection_can_move(const struct connection *connection)
{
    const struct relay *relay = &connection->relay;
    return !relay_tls(relay, SIDE_CLIENT) && !relay_tls(relay, SIDE_SERVER) &&
           (connection->is_relaying || connection->setup->dial.state != DIAL_HANDSHAKING);
}

static struct saved_target save_target(const struct target *target)
{
    return (struct saved_target){target->upstream ? target->upstream->entry.key : NULL,
                                 target->file};
}

static void save_setup(const struct setup *setup, struct saved_connection *saved)
{
    const struct preread *preread = setup->preread;
    saved->routed_at = setup->routed_at;
    saved->dial.fd = -1;
    if (preread) {
        saved->phase = preread->phase == PREREAD_HEADER ? PHASE_HEADER : PHASE_HELLO;
        saved->header = (struct bytes){preread->header.data, preread->header.length};
        saved->input = (struct bytes){preread->input.data, preread->input.length};
    }
    if (setup->routed_at) {
        saved->phase = PHASE_DIAL;
        saved->dial = dial_progress(&setup->dial);
        saved->server = saved->dial.server ? saved->dial.server->entry.key : NULL;
    }
}

static void save_common(const struct connection *connection, struct saved_connection *saved)
{
    const struct listener_settings *settings = connection->settings;
    *saved = (struct saved_connection){
        .id = connection->id,
        .worker = connection->worker->index,
        .listener = listener_settings_name(settings),
        .relay_conf = settings->relay,
        .accepted_at = connection->accepted_at,
        .client = connection->client,
        .local = connection->local,
        .is_admitted = connection->is_admitted,
        .is_client_counted = connection->is_client_counted,
        .has_fallen_back = connection->has_fallen_back,
        .has_connected = connection->has_connected,
        .connect_microseconds = connection->connect_microseconds,
        .server = connection->server ? connection->server->entry.key : NULL,
        .server_name = connection_server_name(connection),
    };
    if (connection->is_relaying || connection->setup->routed_at)
        saved->target = save_target(&settings->targets[connection->target]);
    if (connection->has_fallen_back || (!connection->is_relaying && connection->setup->routed_at))
        saved->fallback = save_target(&settings->targets[TARGET_FALLBACK]);
    relay_save(&connection->relay, &saved->relay);
}

void connection_save(struct connection *connection, struct saved_connection *saved)
{
    save_common(connection, saved);
    saved->owes_keepalive = connection->owes_keepalive;
    if (!connection->is_relaying)
        save_setup(connection->setup, saved);
}

static struct saved_tls save_tls(const struct connection *connection, enum side side)
{
    const struct remote_connection *remote = remote_connection_of(connection);
    if (remote)
        return (struct saved_tls){remote->has_tls[side], remote->is_offloaded[side],
                                  remote->has_shaken_hands[side], false};
    const struct tls_session *tls = relay_tls(&connection->relay, side);
    if (!tls)
        return (struct saved_tls){0};
    return (struct saved_tls){true, tls_is_offloaded(tls),
                              connection->is_relaying || connection->setup->routed_at,
                              tls_was_resumed(tls)};
}

void connection_save_elsewhere(struct connection *connection, struct saved_connection *saved)
{
    const struct remote_connection *remote = remote_connection_of(connection);
    connection_local(connection);
    save_common(connection, saved);
    saved_relay_strip(&connection->relay, &saved->relay);
    saved->phase = PHASE_ELSEWHERE;
    saved->finisher = remote ? (unsigned)remote->finisher->pid : 0;
    saved->state = connection_state(connection);
    saved->is_queued =
        remote ? remote->is_queued
               : !connection->is_relaying && connection->setup->dial.state == DIAL_QUEUED;
    saved->source = connection_source(connection);
    saved->tls[SIDE_CLIENT] = save_tls(connection, SIDE_CLIENT);
    saved->tls[SIDE_SERVER] = save_tls(connection, SIDE_SERVER);
}
