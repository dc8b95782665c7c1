#include "spliced/proxy/observe/mirror_observer.h"

#include <errno.h>

#include "spliced/mirror/saved.h"
#include "spliced/proxy/observe/sink.h"
#include "spliced/proxy/observe/tap.h"
#include "spliced/proxy/recent/tail_observer.h"
#include "spliced/upstream/upstream.h"

struct mirror_observer {
    struct relay_observer observer;
    struct mirror_flow *flow;
    const struct mirror_sink *sink;
    bool is_udp;
    struct sink *owner; // the registry's entry for `sink`, held; NULL for a tap
};

static struct mirror_flow *flow_of(struct relay_observer *observer)
{
    return CONTAINER_OF(observer, struct mirror_observer, observer)->flow;
}

static void on_copied(struct relay_observer *observer, enum side sender, uint64_t offset,
                      const void *bytes, size_t length)
{
    if (CONTAINER_OF(observer, struct mirror_observer, observer)->is_udp)
        mirror_flow_datagram(flow_of(observer), sender, bytes, length);
    else
        mirror_flow_copied(flow_of(observer), sender, offset, bytes, length, observer->read_at);
}

static void on_spliced(struct relay_observer *observer, enum side sender, uint64_t offset,
                       const struct pending_buffer *pipe, size_t length)
{
    mirror_flow_spliced(flow_of(observer), sender, offset, pipe->read_fd, pipe->capacity, length);
}

static void on_finished(struct relay_observer *observer, enum side sender)
{
    mirror_flow_finished(flow_of(observer), sender);
}

static enum capture_reset reset_of(enum close_reason reason)
{
    switch (reason) {
    case CLOSE_DONE:
        return CAPTURE_RESET_NONE;
    case CLOSE_CLIENT_RESET:
    case CLOSE_CLIENT_LOST:
        return CAPTURE_RESET_CLIENT;
    case CLOSE_SERVER_RESET:
    case CLOSE_SERVER_LOST:
        return CAPTURE_RESET_SERVER;
    default:
        return CAPTURE_RESET_PROXY;
    }
}

static void on_closed(struct relay_observer *observer, enum close_reason reason)
{
    mirror_flow_close(flow_of(observer), close_reason_word(reason), reset_of(reason));
    struct mirror_observer *mirror = CONTAINER_OF(observer, struct mirror_observer, observer);
    if (mirror->owner)
        mirror->owner->entry.users--;
    free(mirror);
}

static void on_missed(struct relay_observer *observer, enum side sender, uint64_t offset)
{
    mirror_flow_missed(flow_of(observer), sender, offset);
}

static const struct relay_observer_calls calls = {on_copied, on_spliced, on_finished, on_closed,
                                                  on_missed};

static enum capture_flow_kind kind_of(const struct connection *connection)
{
    if (connection_transport(connection) != TRANSPORT_UDP)
        return CAPTURE_STREAM;
    return connection->settings->datagrams.mode == DATAGRAMS_ONE_WAY ? CAPTURE_ONE_WAY
                                                                     : CAPTURE_SESSION;
}

static struct mirror_identity identify(struct connection *connection,
                                       const struct traffic_view *view)
{
    struct mirror_identity identity = {
        .kind = kind_of(connection),
        .id = connection->id,
        .listener = listener_settings_name(connection->settings),
        .server = connection->server ? connection->server->name : "file",
        .client = connection->client,
        .local = *connection_local(connection),
        .offsets = {view->directions[SIDE_CLIENT].read, view->directions[SIDE_SERVER].read},
    };
    if (connection->server) {
        struct address address = server_address_for(connection->server, identity.local.port);
        identity.server_port = address_port(&address);
    }
    // A PROXY header can pair IPv4 with IPv6, but a captured packet has only one family.
    if (identity.local.family != identity.client.family)
        identity.local.family = identity.client.family = AF_INET6;
    return identity;
}

// `selection` is NULL for a flow from before an upgrade.
static struct mirror_observer *attach(struct connection *connection, struct mirror_sink *sink,
                                      struct mirror_feeder *feeder,
                                      const struct mirror_selection *selection)
{
    struct relay_observer **observers = connection->ops->observers(connection, true);
    struct traffic_view view = connection_view(connection, 0);
    struct mirror_identity identity = identify(connection, &view);
    struct mirror_observer *mirror = malloc(sizeof(*mirror));
    if (!mirror)
        return NULL;
    *mirror = (struct mirror_observer){
        .observer.calls = &calls,
        .sink = sink,
        .is_udp = identity.kind != CAPTURE_STREAM,
        .flow = selection ? mirror_flow_open(sink, feeder, selection, &identity)
                          : mirror_flow_inherit(sink, feeder, &identity),
    };
    if (!mirror->flow) {
        free(mirror);
        return NULL;
    }
    for (enum side sender = SIDE_CLIENT; selection && sender <= SIDE_SERVER; sender++)
        if (view.directions[sender].is_at_end && view.abort_reason == CLOSE_DONE)
            mirror_flow_finished(mirror->flow, sender);
    observers_add(observers, &mirror->observer);
    return mirror;
}

int mirror_observer_attach(struct connection *connection, struct mirror_sink *sink,
                           struct mirror_feeder *feeder, const struct mirror_selection *selection)
{
    return attach(connection, sink, feeder, selection) ? 0 : -ENOMEM;
}

static struct mirror_flow *attach_sink(struct connection *connection, struct sink *sink,
                                       const struct mirror_selection *selection)
{
    struct mirror_observer *mirror =
        attach(connection, sink->mirror, connection->worker->feeder, selection);
    if (!mirror)
        return NULL;
    mirror->owner = sink;
    sink->entry.users++;
    return mirror->flow;
}

struct mirror_flow *mirror_observer_inherit(struct connection *connection, struct sink *sink)
{
    return attach_sink(connection, sink, NULL);
}

static struct relay_observer *first_observer(struct connection *connection)
{
    struct relay_observer **observers = connection->ops->observers(connection, false);
    return observers ? *observers : NULL;
}

void mirror_observer_visit(struct connection *connection,
                           void (*visit)(const char *sink, struct mirror_flow *flow,
                                         void *argument),
                           void *argument)
{
    for (struct relay_observer *at = first_observer(connection); at; at = at->next) {
        const struct mirror_observer *mirror = CONTAINER_OF(at, struct mirror_observer, observer);
        if (at->calls == &calls && mirror->owner)
            visit(mirror->owner->entry.key, mirror->flow, argument);
    }
}

static struct mirror_observer *find(struct connection *connection, const struct mirror_sink *sink)
{
    for (struct relay_observer *at = first_observer(connection); at; at = at->next)
        if (at->calls == &calls && CONTAINER_OF(at, struct mirror_observer, observer)->sink == sink)
            return CONTAINER_OF(at, struct mirror_observer, observer);
    return NULL;
}

bool mirror_observer_is_attached(struct connection *connection, const struct mirror_sink *sink)
{
    return find(connection, sink) != NULL;
}

void mirror_observer_detach(struct connection *connection, const struct mirror_sink *sink)
{
    struct mirror_observer *mirror = find(connection, sink);
    if (!mirror)
        return;
    observers_remove(connection->ops->observers(connection, false), &mirror->observer);
    mirror_flow_leave(mirror->flow);
    free(mirror);
}

void mirror_observer_attach_mirrors(struct connection *connection)
{
    static struct log_limit failure_log;
    const struct listener_settings *settings = connection->settings;
    for (size_t i = 0; i < settings->mirror_count; i++) {
        const struct listener_mirror *mirror = &settings->mirrors[i];
        if (!mirror_selects(&mirror->selection, connection->id, &connection->client))
            continue;
        if (!attach_sink(connection, mirror->sink, &mirror->selection))
            log_limited(&failure_log, LOG_LEVEL_WARN, "mirror %s: a connection is left out: %s",
                        mirror->sink->entry.key, error_text(-ENOMEM));
    }
    if (settings->recent.sample &&
        mirror_selects(&settings->recent, connection->id, &connection->client))
        tail_observer_attach(connection, 0);
    if (connection->worker->taps)
        tap_offer(connection);
}
