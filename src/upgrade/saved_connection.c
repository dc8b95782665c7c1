#include "spliced/upgrade/saved_connection.h"

#include "spliced/proxy/stand_in.h"
#include "spliced/upgrade/finisher.h"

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

static void carry_settings(struct carrier *carrier, struct relay_conf *settings)
{
    settings->mode = (enum relay_mode)carry_word(carrier, "relay", settings->mode, mode_word,
                                                 RELAY_KERNEL + 1, RELAY_AUTO);
    carry_timeout(carrier, "idle_timeout", &settings->idle_timeout);
    carry_timeout(carrier, "half_close_timeout", &settings->half_close_timeout);
    carry_timeout(carrier, "keepalive", &settings->keepalive);
    carry_timeout(carrier, "coalesce", &settings->coalesce);
    carry_count(carrier, "bandwidth", &settings->bandwidth);
    carry_count(carrier, "socket_buffer", &settings->socket_buffer);
    // Its ticks come a millisecond early.
    if (settings->coalesce <= MILLISECOND)
        carrier_refuse(carrier, "coalesce");
}

static void carry_route(struct carrier *carrier, struct saved_connection *saved)
{
    carry_string(carrier, "upstream", &saved->target.upstream);
    carry_string(carrier, "file", &saved->target.file);
    carry_string(carrier, "fallback_upstream", &saved->fallback.upstream);
    carry_string(carrier, "fallback_file", &saved->fallback.file);
    saved->has_fallen_back = carry_flag(carrier, "fell_back", saved->has_fallen_back);
    carry_string(carrier, "server", &saved->server);
    saved->has_connected = carry_flag(carrier, "connected", saved->has_connected);
    carry_unsigned(carrier, "connect_microseconds", &saved->connect_microseconds);
    carry_string(carrier, "sni", &saved->server_name);
    if (saved->server_name && strlen(saved->server_name) >= sizeof(struct server_name_text))
        carrier_refuse(carrier, "sni");
}

static void carry_setup(struct carrier *carrier, struct saved_connection *saved)
{
    carry_bytes(carrier, "header", &saved->header);
    carry_bytes(carrier, "input", &saved->input);
    carry_time(carrier, "routed_at", &saved->routed_at);
    carrier->group = "dial";
    carry_descriptor(carrier, "fd", &saved->dial.fd);
    carry_unsigned(carrier, "attempts", &saved->dial.attempts);
    carry_time(carrier, "deadline", &saved->dial.deadline);
    saved->dial.is_ack_held = carry_flag(carrier, "ack_held", saved->dial.is_ack_held);
    carrier->group = NULL;
}

static void carry_elsewhere(struct carrier *carrier, struct saved_connection *saved)
{
    carry_unsigned(carrier, "finisher", &saved->finisher);
    saved->state = (enum connection_state)carry_word(carrier, "state", saved->state, state_word,
                                                     CONNECTION_STATE_COUNT, CONNECTION_OPEN);
    carry_endpoint(carrier, "source", &saved->source);
    saved->is_queued = carry_flag(carrier, "queued", saved->is_queued);
    saved->is_closed = carry_flag(carrier, "closed", saved->is_closed);
    saved->close_reason = carry_close_reason(carrier, "close_reason", saved->close_reason);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        struct saved_tls *tls = &saved->tls[side];
        carrier->group = side_word(side);
        tls->is_there = carry_flag(carrier, "tls", tls->is_there);
        tls->is_offloaded = carry_flag(carrier, "tls_offloaded", tls->is_offloaded);
        tls->has_shaken_hands = carry_flag(carrier, "tls_established", tls->has_shaken_hands);
        tls->was_resumed = carry_flag(carrier, "tls_resumed", tls->was_resumed);
    }
    carrier->group = NULL;
}

void saved_connection_carry(struct carrier *carrier, struct saved_connection *saved)
{
    saved->id = carry_number(carrier, "id", saved->id, INT64_MAX);
    saved->phase = (enum phase)carry_word(carrier, "phase", saved->phase, phase_word, PHASE_UNKNOWN,
                                          PHASE_UNKNOWN);
    carry_unsigned(carrier, "worker", &saved->worker);
    carry_name(carrier, "listener", &saved->listener);
    carry_settings(carrier, &saved->settings);
    carry_time(carrier, "accepted_at", &saved->accepted_at);
    carry_endpoint(carrier, "client", &saved->client);
    carry_endpoint(carrier, "local", &saved->local);
    saved->is_admitted = carry_flag(carrier, "admitted", saved->is_admitted);
    saved->is_client_counted = carry_flag(carrier, "client_counted", saved->is_client_counted);
    saved->owes_keepalive = carry_flag(carrier, "owes_keepalive", saved->owes_keepalive);
    carry_route(carrier, saved);
    saved_relay_carry(carrier, &saved->relay);
    if (saved->phase == PHASE_ELSEWHERE)
        carry_elsewhere(carrier, saved);
    else if (saved->phase != PHASE_RELAY)
        carry_setup(carrier, saved);
    if (saved->phase < PHASE_ELSEWHERE && saved->relay.sides[SIDE_CLIENT].fd < 0)
        carrier_refuse(carrier, "client.fd");
}

void saved_connection_add(struct carrier *carrier, struct saved_connection *saved)
{
    carrier_begin(carrier, "connection");
    saved_connection_carry(carrier, saved);
    carrier_end(carrier);
}

bool connection_can_move(const struct connection *connection)
{
    const struct relay *relay = &connection->relay;
    return !relay_tls(relay, SIDE_CLIENT) && !relay_tls(relay, SIDE_SERVER) &&
           (connection->is_relaying || connection->setup->dial.state != DIAL_GREETING);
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
    const struct service *service = connection->service;
    *saved = (struct saved_connection){
        .id = connection->id,
        .worker = connection->worker->index,
        .listener = service_name(service),
        .settings = service->relay,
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
        saved->target = save_target(&service->targets[connection->target]);
    if (connection->has_fallen_back || (!connection->is_relaying && connection->setup->routed_at))
        saved->fallback = save_target(&service->targets[TARGET_FALLBACK]);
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
    const struct stand_in *stand_in = stand_in_of(connection);
    if (stand_in)
        return (struct saved_tls){stand_in->has_tls[side], stand_in->is_offloaded[side],
                                  stand_in->has_shaken_hands[side], false};
    const struct tls_session *tls = relay_tls(&connection->relay, side);
    if (!tls)
        return (struct saved_tls){0};
    return (struct saved_tls){true, tls_is_offloaded(tls),
                              connection->is_relaying || connection->setup->routed_at,
                              tls_was_resumed(tls)};
}

void connection_save_elsewhere(struct connection *connection, struct saved_connection *saved)
{
    const struct stand_in *stand_in = stand_in_of(connection);
    connection_local(connection);
    save_common(connection, saved);
    saved_relay_strip(&connection->relay, &saved->relay);
    saved->phase = PHASE_ELSEWHERE;
    saved->finisher = stand_in ? (unsigned)stand_in->finisher->pid : 0;
    saved->state = connection_state(connection);
    saved->is_queued =
        stand_in ? stand_in->is_queued
                 : !connection->is_relaying && connection->setup->dial.state == DIAL_QUEUED;
    saved->source = connection_source(connection);
    saved->tls[SIDE_CLIENT] = save_tls(connection, SIDE_CLIENT);
    saved->tls[SIDE_SERVER] = save_tls(connection, SIDE_SERVER);
}
