// Routes a new session and finds it a server. Most open at once. One that must wait, for the rest
// of a QUIC hello or in an upstream's queue, gets a setup, which holds its datagrams meanwhile.
#include <errno.h>

#include "proxy/udp/session.h"
#include "spliced/conf/match/routing.h"
#include "spliced/proxy/loaded_conf.h"
#include "spliced/tls/quic.h"

#define MAX_HELD_BYTES (128 * KIB)
// For all of a worker's setups. Past this, the oldest are closed.
#define MAX_SETUP_BYTES (8 * MIB)
#define LENGTH_SIZE 2

static void connect_to_target(struct session *session);

static bool next_held(struct bytes *held, struct bytes *datagram)
{
    if (held->length < LENGTH_SIZE)
        return false;
    size_t length = (size_t)big_endian((struct bytes){held->data, LENGTH_SIZE});
    *datagram = (struct bytes){held->data + LENGTH_SIZE, MIN(length, held->length - LENGTH_SIZE)};
    *held = (struct bytes){datagram->data + datagram->length,
                           held->length - LENGTH_SIZE - datagram->length};
    return true;
}

static struct bytes bytes_of(const struct text *text)
{
    return (struct bytes){text->data, text->length};
}

static void free_setup(struct udp_worker *udp, struct session_setup *setup)
{
    list_remove(&setup->node);
    udp->setup_bytes -= setup->size;
    server_request_free(&setup->request);
    loaded_conf_drop(setup->loaded_conf);
    quic_reader_free(setup->reader);
    text_free(&setup->header);
    text_free(&setup->held);
    free(setup);
}

static void leave_queue(struct session *session, bool takes_best_now)
{
    struct upstream *upstream = connection_target(&session->connection)->upstream;
    if (session->setup->queued_at)
        upstream_cancel_request(upstream, &session->setup->request, takes_best_now);
    session->setup->queued_at = 0;
}

void session_setup_free(struct session *session, enum drop_reason reason)
{
    if (!session->setup)
        return;
    struct bytes held = bytes_of(&session->setup->held);
    for (struct bytes datagram; next_held(&held, &datagram);)
        session_drop_datagrams(session, reason, 1);
    leave_queue(session, false);
    free_setup(session_udp(session), session->setup);
    session->setup = NULL;
}

// Counts the setup's memory, and makes room for it.
static void account(struct session_setup *setup)
{
    struct udp_worker *udp = session_udp(setup->session);
    size_t size = sizeof(*setup) + setup->header.capacity + setup->held.capacity +
                  (setup->reader ? quic_reader_size(setup->reader) : 0);
    udp->setup_bytes += size - setup->size;
    setup->size = size;
    list_for_each (struct session_setup, oldest, &udp->setups, node) {
        if (udp->setup_bytes <= MAX_SETUP_BYTES)
            return;
        if (oldest != setup)
            session_close(&oldest->session->connection, CLOSE_CROWDED_OUT);
    }
}

// Returns 0 or -ENOMEM.
static int add_setup(struct session *session, struct bytes header)
{
    const struct connection *connection = &session->connection;
    struct session_setup *setup = session->setup = calloc(1, sizeof(*setup));
    if (!setup)
        return -ENOMEM;
    setup->session = session;
    list_append(&session_udp(session)->setups, &setup->node);
    setup->loaded_conf = loaded_conf_hold(connection->settings->loaded_conf);
    setup->conf = connection->settings->conf;
    text_add_bytes(&setup->header, header.data, header.length);
    if (setup->header.failed)
        return -ENOMEM;
    if (header.length)
        proxy_header_parse_datagram(bytes_of(&setup->header), &setup->origin,
                                    &(const char *){NULL});
    setup->origin = (struct proxy_header){.is_datagram = true,
                                          .source = connection->client,
                                          .destination = connection->local,
                                          .tlvs = setup->origin.tlvs};
    return 0;
}

// Returns 0, even if it drops the datagram, or -ENOMEM.
static int hold(struct session *session, struct bytes datagram)
{
    struct text *held = &session->setup->held;
    size_t before = held->length;
    if (before + datagram.length >= MAX_HELD_BYTES) {
        session_drop_datagrams(session, DROP_HOLD_LIMIT, 1);
        return 0;
    }
    uint16_t length = htons((uint16_t)datagram.length);
    text_add_bytes(held, &length, LENGTH_SIZE);
    text_add_bytes(held, datagram.data, datagram.length);
    if (!held->failed)
        return 0;
    held->length = before;
    return -ENOMEM;
}

static enum close_reason reason_of(int error)
{
    if (error == -ENOENT)
        return CLOSE_NO_SERVER;
    if (error == -ETIMEDOUT)
        return CLOSE_QUEUE_TIMEOUT;
    return error == -EHOSTUNREACH ? CLOSE_CONNECT_FAILED : CLOSE_NO_RESOURCES;
}

static void open_with_held(struct session *session)
{
    struct udp_worker *udp = session_udp(session);
    struct session_setup *setup = session->setup;
    session->setup = NULL;
    session_open(session);
    struct bytes held = bytes_of(&setup->held);
    nanoseconds now = clock_now();
    for (struct bytes datagram; next_held(&held, &datagram);)
        session_forward(session, datagram, now);
    datagram_flush(udp->io);
    free_setup(udp, setup);
}

// `without_server` is the error if the request was granted none.
static void dial_granted(struct session *session, int without_server)
{
    struct session_setup *setup = session->setup;
    int result = session_dial(session, &setup->request, &setup->origin);
    if (result == 0) {
        open_with_held(session);
    } else if (!error_is_our_shortage(result) && session_may_fall_back(session)) {
        session_count_fallback(session);
        connect_to_target(session);
    } else {
        session_close(&session->connection, reason_of(result == -ENOENT ? without_server : result));
    }
}

static void on_request_answered(struct message *message)
{
    struct session_setup *setup = CONTAINER_OF(message, struct session_setup, request.answered);
    setup->queued_at = 0;
    dial_granted(setup->session, -ENOENT);
}

static void connect_to_target(struct session *session)
{
    struct session_setup *setup = session->setup;
    struct upstream *upstream = connection_target(&session->connection)->upstream;
    if (!upstream) {
        session_close(&session->connection, CLOSE_NO_ROUTE);
        return;
    }
    setup->request = (struct server_request){
        .mailbox = &session->connection.worker->mailbox,
        .answered.deliver = on_request_answered,
        .key = balance_key_of(&setup->origin.source, setup->origin.authority),
    };
    if (upstream_request_server(upstream, &setup->request) == 0) {
        dial_granted(session, -ENOENT);
        return;
    }
    setup->queued_at = clock_now();
    session_schedule(session, setup->request.queue_timeout);
}

// `hello` is NULL if the client's address alone decides.
static void route(struct session *session, const struct hello *hello)
{
    struct session_setup *setup = session->setup;
    struct route_facts facts = {&session->connection.client, PROTOCOL_OTHER, "", {0}};
    struct server_name_text name =
        server_name_normalize(hello ? hello->server_name : facts.alpn_list);
    if (name.text[0] && !(session->server_name = strdup(name.text))) {
        session_close(&session->connection, CLOSE_NO_RESOURCES);
        return;
    }
    if (hello) {
        facts = (struct route_facts){facts.client, hello->protocol, name.text, hello->alpn_list};
        setup->origin.authority = (struct bytes){session->server_name, strlen(name.text)};
        setup->origin.alpn =
            alpn_list_next(&(struct bytes){facts.alpn_list.data, facts.alpn_list.length});
    }
    session->connection.target = routing_choose(setup->conf, &facts) & CONNECTION_TARGET_MASK;
    loaded_conf_drop(setup->loaded_conf);
    setup->loaded_conf = NULL;
    connection_set_state(&session->connection, CONNECTION_CONNECTING);
    connect_to_target(session);
}

static bool needs_hello(const struct session *session, struct bytes first)
{
    const struct connection *connection = &session->connection;
    const struct listen_conf *conf = connection->settings->conf;
    if (session_is_request(session) || !(conf->route_count || target_hashes_names(&conf->to)))
        return false;
    struct route_facts facts = {&connection->client, PROTOCOL_OTHER, "", {0}};
    return (routing_needs_bytes(conf, &connection->client) ||
            target_hashes_names(listen_target(conf, routing_choose(conf, &facts)))) &&
           quic_is_initial(first);
}

// Takes the next step, for a setup that has got these datagrams, which it holds already.
static void go_on(struct session *session, struct bytes added)
{
    struct session_setup *setup = session->setup;
    enum hello_progress progress = HELLO_PARTIAL;
    bool reads_hello = session->connection.state == CONNECTION_READING_HELLO;
    for (struct bytes datagram;
         reads_hello && progress == HELLO_PARTIAL && next_held(&added, &datagram);)
        progress = quic_reader_add(setup->reader, datagram);
    account(setup);
    if (session->connection.state == CONNECTION_ACCEPTED)
        route(session, NULL);
    else if (progress == HELLO_KNOWN)
        route(session, quic_reader_hello(setup->reader));
    else if (progress != HELLO_PARTIAL)
        session_close(&session->connection,
                      progress == HELLO_TOO_LONG ? CLOSE_HELLO_TOO_LONG : CLOSE_NO_RESOURCES);
}

// For a setup that holds its first datagrams.
static void start_setup(struct session *session)
{
    struct session_setup *setup = session->setup;
    struct bytes held = bytes_of(&setup->held);
    struct bytes first = {0};
    next_held(&held, &first);
    if (needs_hello(session, first)) {
        if (!(setup->reader = quic_reader_new())) {
            session_close(&session->connection, CLOSE_NO_RESOURCES);
            return;
        }
        connection_set_state(&session->connection, CONNECTION_READING_HELLO);
        // After an upgrade, a part of the timeout has passed.
        session_schedule(session, 0);
    }
    go_on(session, bytes_of(&setup->held));
}

// Returns 0 or the errors of session_dial. After -ENOENT, nothing has been tried.
static int open_at_once(struct session *session, const struct arrival *arrival)
{
    struct connection *connection = &session->connection;
    connection->target = arrival_choose_target(arrival) & CONNECTION_TARGET_MASK;
    struct upstream *upstream = connection_target(connection)->upstream;
    if (!upstream)
        return -ENOENT;
    struct server_request request = {.key = balance_key_of(&connection->client, (struct bytes){0}),
                                     .never_waits = true};
    upstream_request_server(upstream, &request);
    if (!request.server)
        return -ENOENT;
    connection_set_state(connection, CONNECTION_CONNECTING);
    int result = session_dial(session, &request, &arrival->origin);
    if (result < 0)
        return result;
    session_open(session);
    session_forward(session, arrival->payload, arrival->now);
    return 0;
}

void session_begin(struct session *session, const struct arrival *arrival)
{
    int result = needs_hello(session, arrival->payload) ? -ENOENT : open_at_once(session, arrival);
    if (result == 0)
        return;
    if (result != -ENOENT && (error_is_our_shortage(result) || !session_may_fall_back(session))) {
        struct udp_worker *udp = session_udp(session);
        session_close_unsent(session, reason_of(result));
        // The next client may then have that session's port or descriptor.
        if (error_is_our_shortage(result))
            session_evict_oldest(udp, arrival->now);
    } else if (add_setup(session, arrival->header) < 0 || hold(session, arrival->payload) < 0) {
        session_close_unsent(session, CLOSE_NO_RESOURCES);
    } else if (result == -ENOENT) {
        start_setup(session);
    } else {
        account(session->setup);
        session_count_fallback(session);
        connect_to_target(session);
    }
}

void session_setup_take(struct session *session, struct bytes datagram)
{
    const struct text *held = &session->setup->held;
    size_t before = held->length;
    if (hold(session, datagram) < 0)
        session_close_unsent(session, CLOSE_NO_RESOURCES);
    else
        go_on(session, (struct bytes){held->data + before, held->length - before});
}

void session_setup_restore(struct session *session, struct bytes header, struct bytes held)
{
    int result = add_setup(session, header);
    if (result == 0)
        text_add_bytes(&session->setup->held, held.data, held.length);
    if (result < 0 || session->setup->held.failed)
        session_close(&session->connection, CLOSE_NO_RESOURCES);
    else
        start_setup(session);
}

void session_setup_time_out(struct session *session)
{
    if (session->connection.state == CONNECTION_READING_HELLO) {
        session_close(&session->connection, CLOSE_HANDSHAKE_TIMEOUT);
        return;
    }
    leave_queue(session, true);
    dial_granted(session, -ETIMEDOUT);
}

void session_setup_abandon(struct session *session)
{
    if (session->setup)
        leave_queue(session, false);
}
