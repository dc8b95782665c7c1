// Gives a session a socket to a server, and moves it when that server fails. A move keeps the
// session's id and route, and takes a new source port.
//
// ICMP says that a datagram did not arrive, but not which. So a datagram is sent again only if it
// is the only one that the client has sent. Otherwise it could arrive twice.
#include <errno.h>

#include "proxy/udp/session.h"
#include "spliced/relay/datagram/options.h"

// For a worker's copies of first datagrams. A request lives only until its answer, but a session
// may stay unanswered and idle, and so gets little.
#define MAX_REQUEST_COPY_BYTES (8 * MIB)
#define MAX_SESSION_COPY_BYTES (128 * KIB)

int session_set_header(struct session *session, struct bytes header, enum header_use use)
{
    struct sent_header *made = header.length ? malloc(sizeof(*made) + header.length) : NULL;
    if (header.length && !made)
        return -ENOMEM;
    if (made) {
        *made = (struct sent_header){use, (uint32_t)header.length};
        memcpy(made->data, header.data, header.length);
    }
    free(session->header);
    session->header = made;
    return 0;
}

static struct bytes next_header(struct session *session)
{
    struct sent_header *sent = session->header;
    if (!sent || sent->use == HEADER_WAS_SENT)
        return (struct bytes){0};
    if (sent->use == HEADER_ON_NEXT)
        sent->use = HEADER_WAS_SENT;
    return (struct bytes){sent->data, sent->length};
}

void session_send(struct session *session, struct bytes datagram)
{
    datagram_send(session_udp(session)->io, session->socket, NULL, next_header(session), datagram);
}

bool session_resend_first_datagram(struct session *session)
{
    const struct session_retry *retry = session->retry;
    if (!retry || !retry->may_resend)
        return false;
    datagram_send_again(session_udp(session)->io, session->socket, next_header(session),
                        (struct bytes){retry->data, retry->length});
    const struct connection *connection = &session->connection;
    counter_add(&connection->server->counts[connection->worker->index].bytes[SIDE_CLIENT],
                retry->length);
    return true;
}

void session_start_socket(struct session *session)
{
    struct connection *connection = &session->connection;
    // A request's socket may become a spare, which must be like a new one.
    if (!session_is_request(session))
        datagram_socket_coalesce(session->socket, connection->settings->datagrams.coalesce);
    server_socket_start(session_udp(session), session->socket, connection_counts(connection),
                        session_on_server_ready, session);
}

static int use_server(struct session *session, struct server_request *request,
                      const struct proxy_header *origin)
{
    struct connection *connection = &session->connection;
    struct udp_worker *udp = session_udp(session);
    struct datagram_socket *socket;
    int result =
        server_socket_open(udp, request, &connection->client, connection_dialled_port(connection),
                           session_is_request(session), &socket);
    if (result < 0)
        return result;
    struct bytes header;
    if (server_header(udp, request, origin, &header) < 0 ||
        session_set_header(session, header,
                           request->rules.sends_proxy_once ? HEADER_ON_NEXT : HEADER_ON_EACH) < 0) {
        server_socket_close(udp, socket, SOCKET_QUIET);
        return -ENOMEM;
    }
    if (!session_is_request(session) || connection->settings->datagrams.responses == 1)
        datagram_socket_read_singly(socket);
    if (!session_is_request(session))
        udp_size_buffers(socket->io.fd, SIDE_SERVER, connection->settings->relay.socket_buffer);
    server_socket_close(udp, session->socket, SOCKET_MAY_GET_ANSWERS);
    upstream_release(connection->server);
    connection->server = request->server;
    request->server = NULL;
    session->socket = socket;
    session->has_heard_server = false;
    session_start_socket(session);
    return 0;
}

int session_dial(struct session *session, struct server_request *request,
                 const struct proxy_header *origin)
{
    int result = -ENOENT;
    while (request->server && (result = use_server(session, request, origin)) == -EHOSTUNREACH)
        upstream_request_another(request);
    server_request_free(request);
    return result;
}

bool session_may_fall_back(const struct session *session)
{
    const struct connection *connection = &session->connection;
    return !connection->has_fallen_back && connection->settings->targets[TARGET_FALLBACK].upstream;
}

void session_count_fallback(struct session *session)
{
    session->connection.has_fallen_back = true;
    counter_add(&connection_counts(&session->connection)->fallbacks, 1);
}

static struct session_retry *add_retry(struct session *session, struct bytes datagram)
{
    struct session_retry *retry = session->retry = malloc(sizeof(*retry) + datagram.length);
    if (!retry)
        return NULL;
    *retry = (struct session_retry){.length = datagram.length};
    if (datagram.length)
        memcpy(retry->data, datagram.data, datagram.length);
    session_udp(session)->first_datagram_bytes += sizeof(*retry) + datagram.length;
    return retry;
}

void session_keep_first_datagram(struct session *session, struct bytes datagram)
{
    size_t max = session_is_request(session) ? MAX_REQUEST_COPY_BYTES : MAX_SESSION_COPY_BYTES;
    if (!session->retry && session_udp(session)->first_datagram_bytes < max &&
        add_retry(session, datagram))
        session->retry->may_resend = true;
}

void session_free_retry(struct session *session)
{
    struct session_retry *retry = session->retry;
    if (!retry)
        return;
    for (size_t i = 0; i < MAX_TRIED_SERVERS; i++)
        server_drop(retry->tried[i]);
    session_udp(session)->first_datagram_bytes -= sizeof(*retry) + retry->length;
    free(retry);
    session->retry = NULL;
}

// The TLVs of the client's own PROXY header are known only from the header that we send.
static struct proxy_header origin_of(const struct session *session)
{
    struct proxy_header sent = {0};
    if (session->header)
        proxy_header_parse_datagram((struct bytes){session->header->data, session->header->length},
                                    &sent, &(const char *){NULL});
    const char *name = session->server_name;
    return (struct proxy_header){.is_datagram = true,
                                 .source = session->connection.client,
                                 .destination = session->connection.local,
                                 .tlvs = sent.tlvs,
                                 .alpn = proxy_header_find_alpn(&sent),
                                 .authority = {name, name ? strlen(name) : 0}};
}

// `failures` is how many of this upstream's servers have failed the session in a row.
static int move_to(struct session *session, struct upstream *upstream, unsigned failures)
{
    struct proxy_header origin = origin_of(session);
    struct server_request request = {.key = balance_key_of(&origin.source, origin.authority),
                                     .never_waits = true};
    for (size_t i = 0; failures && i < MAX_TRIED_SERVERS && session->retry->tried[i]; i++)
        request.key.tried[i] = server_hold(session->retry->tried[i]);
    upstream_request_server(upstream, &request);
    bool is_unanswered = session->directions[SIDE_SERVER].datagrams == 0;
    if (request.server && !server_request_was_tried(&request) &&
        !(is_unanswered && failures > request.rules.retries))
        return session_dial(session, &request, &origin);
    int result = request.would_wait ? -EAGAIN : -ENOENT;
    server_request_free(&request);
    return result;
}

static void note_failure(struct session_retry *retry, struct server *server)
{
    size_t at = 0;
    while (at < MAX_TRIED_SERVERS - 1 && retry->tried[at])
        at++;
    server_drop(retry->tried[at]);
    retry->tried[at] = server_hold(server);
    retry->attempts++;
}

static void forget_failures(struct session_retry *retry)
{
    for (size_t i = 0; i < MAX_TRIED_SERVERS; i++) {
        server_drop(retry->tried[i]);
        retry->tried[i] = NULL;
    }
    retry->attempts = 0;
}

int session_move(struct session *session, bool has_server_failed)
{
    struct connection *connection = &session->connection;
    struct upstream *upstream = connection_target(connection)->upstream;
    if (!upstream || !connection->server)
        return -ENOENT;
    if (has_server_failed && !session->retry && !add_retry(session, (struct bytes){0}))
        return -ENOMEM;
    if (has_server_failed)
        note_failure(session->retry, connection->server);
    int result = move_to(session, upstream, has_server_failed ? session->retry->attempts : 0);
    if (result == 0)
        return 0;
    // One that has failed may be back by the next time.
    if (session->retry)
        forget_failures(session->retry);
    if ((result == -ENOENT || result == -EHOSTUNREACH) && session_may_fall_back(session) &&
        (result = move_to(session, connection->settings->targets[TARGET_FALLBACK].upstream, 0)) ==
            0)
        session_count_fallback(session);
    return result == -EAGAIN ? -ENOENT : result;
}
