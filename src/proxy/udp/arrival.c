#include "proxy/udp/arrival.h"

#include <errno.h>

#include "proxy/connection/preread.h"
#include "proxy/udp/session.h"
#include "spliced/conf/match/access.h"
#include "spliced/conf/match/routing.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/proxy/udp/one_way.h"

bool arrival_has_unbound_port(const struct arrival *arrival)
{
    uint16_t port = arrival->origin.destination.port;
    return port != arrival->path->local.port &&
           !listen_binds_port(arrival->receiver->settings->conf, port, TRANSPORT_UDP);
}

unsigned arrival_choose_target(const struct arrival *arrival)
{
    const struct listen_conf *conf = arrival->receiver->settings->conf;
    if (conf->route_count == 0)
        return TARGET_TO;
    struct route_facts facts = {&arrival->origin.source, PROTOCOL_OTHER, "", {0}};
    return (unsigned)routing_choose(conf, &facts);
}

// Observers need a connection, so the datagram gets one for a moment.
static void show_one_way(const struct arrival *arrival, struct connection *common)
{
    struct session session = {.connection = *common};
    session.connection.ops = &session_ops;
    session.connection.id = ++common->worker->proxy->last_connection_id;
    session.connection.state = CONNECTION_OPEN;
    session.connection.accepted_at = arrival->now;
    session.connection.client = arrival->origin.source;
    session.connection.local = arrival->origin.destination;
    mirror_observer_attach_mirrors(&session.connection);
    shadow_attach(&session.connection);
    for (struct relay_observer *at = session.observers; at; at = at->next)
        at->calls->copied(at, SIDE_CLIENT, 0, arrival->payload.data, arrival->payload.length);
    observers_close(&session.observers, CLOSE_DONE);
}

// Returns as one_way_send does, or -EDESTADDRREQ if there is no target.
static int send_one_way(const struct arrival *arrival)
{
    struct listener_settings *settings = arrival->receiver->settings;
    struct worker *worker = arrival->receiver->worker;
    unsigned target = arrival_choose_target(arrival);
    struct upstream *upstream = settings->targets[target].upstream;
    struct upstream *fallback = settings->targets[TARGET_FALLBACK].upstream;
    if (!upstream)
        return -EDESTADDRREQ;
    bool has_unbound_port = arrival_has_unbound_port(arrival);
    uint16_t port = has_unbound_port ? 0 : arrival->origin.destination.port;
    struct server *server = NULL;
    int result = one_way_send(worker, settings->listener, upstream, &arrival->origin, port,
                              arrival->payload, &server);
    bool falls_back = fallback && (result == -ENOENT || result == -EHOSTUNREACH);
    if (falls_back)
        result = one_way_send(worker, settings->listener, fallback, &arrival->origin, port,
                              arrival->payload, &server);
    if (result < 0 || !(settings->mirror_count || settings->shadow_count || worker->taps))
        return result;
    // A shadow's send may close the socket that holds the server.
    show_one_way(arrival, &(struct connection){.worker = worker,
                                               .settings = settings,
                                               .server = server_hold(server),
                                               .target = target & CONNECTION_TARGET_MASK,
                                               .has_fallen_back = falls_back,
                                               .has_unbound_port = has_unbound_port});
    server_drop(server);
    return 0;
}

static enum drop_reason reason_of(int error)
{
    if (error == -EDESTADDRREQ)
        return DROP_NO_ROUTE;
    if (error == -ENOENT)
        return DROP_NO_SERVER;
    return error == -EHOSTUNREACH ? DROP_UNREACHABLE : DROP_NO_RESOURCES;
}

// Returns the problem, or NULL.
static const char *take_header(struct arrival *arrival)
{
    struct proxy_header header;
    const char *problem = NULL;
    struct bytes *payload = &arrival->payload;
    ssize_t length = proxy_header_parse_datagram(*payload, &header, &problem);
    if (length < 0)
        return problem;
    arrival->header = (struct bytes){payload->data, (size_t)length};
    *payload = (struct bytes){payload->data + length, payload->length - (size_t)length};
    arrival->origin.tlvs = header.tlvs;
    if (header.source.family != AF_UNSPEC) {
        arrival->origin.source = header.source;
        arrival->origin.destination = header.destination;
    }
    return NULL;
}

// Returns whether a session took it. A session keeps expecting a header, or not expecting one,
// whatever a later conf says.
static bool take_behind_header(const struct arrival *arrival)
{
    struct arrival inner = *arrival;
    if (take_header(&inner))
        return false;
    struct session *session =
        session_find(arrival->receiver->worker->udp, arrival->path, &inner.origin.source);
    if (!session || !session->expects_header)
        return false;
    session_take(session, inner.payload, arrival->now);
    return true;
}

static bool serve_new_client(struct arrival *arrival)
{
    static struct log_limit problem_log;
    const struct listen_conf *conf = arrival->receiver->settings->conf;
    struct datagram_counts *counts = arrival->receiver->socket.counts;
    const char *problem =
        preread_expects_header(conf, &arrival->path->peer) ? take_header(arrival) : NULL;
    if (problem) {
        log_limited(&problem_log, LOG_LEVEL_WARN, "listen %s: bad PROXY header from udp:%s: %s",
                    conf->name, endpoint_text(&arrival->path->peer).text, problem);
        datagram_drop(counts, DROP_BAD_PROXY_HEADER);
    } else if (!access_allows(conf, &arrival->origin.source)) {
        datagram_drop(counts, DROP_DENIED);
    } else if (conf->datagrams.mode != DATAGRAMS_ONE_WAY) {
        session_start(arrival);
    } else {
        int result = send_one_way(arrival);
        if (result == -EAGAIN)
            return false;
        if (result < 0)
            datagram_drop(counts, reason_of(result));
    }
    return true;
}

bool arrival_dispatch(struct receiver *receiver, const struct datagram_path *path,
                      struct bytes datagram, nanoseconds now, bool must_wait)
{
    struct udp_worker *udp = receiver->worker->udp;
    struct session *session = session_find(udp, path, &path->peer);
    if (session && !session->expects_header) {
        session_take(session, datagram, now);
        return true;
    }
    struct arrival arrival = {
        .receiver = receiver,
        .path = path,
        .origin = {.is_datagram = true, .source = path->peer, .destination = path->local},
        .payload = datagram,
        .now = now,
    };
    if (udp->session_count && take_behind_header(&arrival))
        return true;
    if (receiver->state == RECEIVER_RETIRED) {
        datagram_drop(receiver->socket.counts, DROP_NOT_LISTENING);
        return true;
    }
    if (session) {
        datagram_drop(receiver->socket.counts, DROP_BAD_PROXY_HEADER);
        return true;
    }
    return receiver->state == RECEIVER_SERVING && !must_wait && serve_new_client(&arrival);
}
