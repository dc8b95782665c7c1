#include "spliced/proxy/watch.h"

#include <errno.h>

#include "spliced/mirror/saved.h"
#include "spliced/proxy/sink.h"
#include "spliced/proxy/tap.h"
#include "spliced/upstream/upstream.h"

struct watch {
    struct relay_observer observer;
    struct mirror_flow *flow;
    const struct mirror_sink *sink;
    struct sink *owner; // held; NULL for a tap
};

static struct mirror_flow *flow_of(struct relay_observer *observer)
{
    return CONTAINER_OF(observer, struct watch, observer)->flow;
}

static void on_copied(struct relay_observer *observer, enum side sender, uint64_t offset,
                      const void *bytes, size_t length)
{
    mirror_flow_copied(flow_of(observer), sender, offset, bytes, length);
}

static void on_spliced(struct relay_observer *observer, enum side sender, uint64_t offset,
                       const struct parcel *pipe, size_t length)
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
    struct watch *watch = CONTAINER_OF(observer, struct watch, observer);
    if (watch->owner)
        watch->owner->entry.users--;
    free(watch);
}

static void on_missed(struct relay_observer *observer, enum side sender, uint64_t offset)
{
    mirror_flow_missed(flow_of(observer), sender, offset);
}

static const struct relay_observer_calls calls = {on_copied, on_spliced, on_finished, on_closed,
                                                  on_missed};

static struct mirror_identity identify(struct connection *connection)
{
    const struct relay *relay = &connection->relay;
    struct mirror_identity identity = {
        .id = connection->id,
        .listener = service_name(connection->service),
        .server = connection->server ? connection->server->name : "file",
        .client = connection->client,
        .local = *connection_local(connection),
        .server_port = connection->server ? address_port(&connection->server->address) : 0,
        .offsets = {relay->directions[SIDE_CLIENT].offset, relay->directions[SIDE_SERVER].offset},
    };
    // A PROXY header can pair IPv4 with IPv6, which no packet can.
    if (identity.local.family != identity.client.family)
        identity.local.family = identity.client.family = AF_INET6;
    return identity;
}

// With no selection, the flow is inherited.
static struct watch *attach(struct connection *connection, struct mirror_sink *sink,
                            struct mirror_feeder *feeder, const struct mirror_selection *selection)
{
    struct relay *relay = &connection->relay;
    relay_prepare_to_observe(relay);
    struct mirror_identity identity = identify(connection);
    struct watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return NULL;
    *watch = (struct watch){
        .observer.calls = &calls,
        .sink = sink,
        .flow = selection ? mirror_flow_open(sink, feeder, selection, &identity)
                          : mirror_flow_inherit(sink, feeder, &identity),
    };
    if (!watch->flow) {
        free(watch);
        return NULL;
    }
    for (enum side sender = SIDE_CLIENT; selection && sender <= SIDE_SERVER; sender++)
        if (relay->directions[sender].is_at_end && !relay_is_aborting(relay))
            mirror_flow_finished(watch->flow, sender);
    relay_observe(relay, &watch->observer);
    return watch;
}

int watch_attach(struct connection *connection, struct mirror_sink *sink,
                 struct mirror_feeder *feeder, const struct mirror_selection *selection)
{
    return attach(connection, sink, feeder, selection) ? 0 : -ENOMEM;
}

static struct mirror_flow *attach_sink(struct connection *connection, struct sink *sink,
                                       const struct mirror_selection *selection)
{
    struct watch *watch = attach(connection, sink->mirror, connection->worker->feeder, selection);
    if (!watch)
        return NULL;
    watch->owner = sink;
    sink->entry.users++;
    return watch->flow;
}

struct mirror_flow *watch_inherit(struct connection *connection, struct sink *sink)
{
    return attach_sink(connection, sink, NULL);
}

void watch_visit(const struct connection *connection,
                 void (*visit)(const char *sink, struct mirror_flow *flow, void *argument),
                 void *argument)
{
    for (struct relay_observer *at = connection->relay.observers; at; at = at->next) {
        const struct watch *watch = CONTAINER_OF(at, struct watch, observer);
        if (at->calls == &calls && watch->owner)
            visit(watch->owner->entry.key, watch->flow, argument);
    }
}

static struct watch *find(const struct connection *connection, const struct mirror_sink *sink)
{
    for (struct relay_observer *at = connection->relay.observers; at; at = at->next)
        if (at->calls == &calls && CONTAINER_OF(at, struct watch, observer)->sink == sink)
            return CONTAINER_OF(at, struct watch, observer);
    return NULL;
}

bool watch_is_attached(const struct connection *connection, const struct mirror_sink *sink)
{
    return find(connection, sink) != NULL;
}

void watch_detach(struct connection *connection, const struct mirror_sink *sink)
{
    struct watch *watch = find(connection, sink);
    if (!watch)
        return;
    relay_unobserve(&connection->relay, &watch->observer);
    mirror_flow_leave(watch->flow);
    free(watch);
}

void watch_attach_mirrors(struct connection *connection)
{
    static struct log_limit failure_log;
    const struct service *service = connection->service;
    for (size_t i = 0; i < service->mirror_count; i++) {
        const struct service_mirror *mirror = &service->mirrors[i];
        if (!mirror_selects(&mirror->selection, connection->id, &connection->client))
            continue;
        if (!attach_sink(connection, mirror->sink, &mirror->selection))
            log_limited(&failure_log, LOG_LEVEL_WARN, "mirror %s: a connection is left out: %s",
                        mirror->sink->entry.key, error_text(ENOMEM));
    }
    if (connection->worker->taps)
        tap_offer(connection);
}
