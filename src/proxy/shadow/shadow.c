// How a shadow works. It observes a relay, and dials a server of its own. That server gets the
// client's stream from the start, with no gap. It gets a FIN only after the whole stream, and a
// reset in every other case. Real traffic never waits for a shadow: one that falls behind is ended.
//
// Copied bytes are sent at once. Spliced bytes are teed into the worker's scratch pipe, and go on
// to the shadow's socket after the real server has had them. Only bytes that the socket does not
// take are copied, into the shadow's queue.
//
// This file selects the connections and the bytes. link.c sends them, and link.h has the states.
// All this is about streams. UDP has udp.c.
#include "spliced/proxy/shadow/shadow.h"

#include "proxy/shadow/link.h"
#include "proxy/shadow/udp.h"
#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/proxy.h"

static void on_pass_on(UNUSED struct ev_loop *loop, ev_prepare *pass_on, UNUSED int events)
{
    shadow_scratch_empty(CONTAINER_OF(pass_on, struct worker, shadows.pass_on));
}

static void end_input(struct shadow *shadow, enum shadow_end ending)
{
    // An abort that follows the client's FIN is passed on too.
    if (shadow->ending == SHADOW_DONE)
        shadow->ending = ending;
    if (shadow->stream == SHADOW_STREAM_OPEN)
        shadow->stream = SHADOW_STREAM_FLUSHING;
}

// Empties the scratch pipe, and returns how many of the client's next bytes the shadow should get.
static size_t take(struct shadow *shadow, uint64_t offset, size_t length)
{
    shadow_scratch_empty(shadow->worker);
    uint64_t first = shadow->conf->selection.first;
    size_t wanted = first ? (size_t)MIN(length, first - MIN(offset, first)) : length;
    if (shadow->link != LINK_ENDED && shadow->stream == SHADOW_STREAM_OPEN &&
        offset != shadow->taken)
        shadow_link_end(shadow, SHADOW_NO_RESOURCES);
    if (shadow->link == LINK_ENDED) {
        counter_add(&shadow_counts_of(shadow)->dropped_bytes, wanted);
        return 0;
    }
    if (shadow->taken == shadow->acknowledged)
        shadow->moved_at = shadow->worker->relay.now;
    shadow->taken += wanted;
    if (wanted < length)
        end_input(shadow, SHADOW_CUT);
    if (wanted == 0)
        shadow_link_settle(shadow);
    return wanted;
}

static void on_copied(struct relay_observer *observer, enum side sender, uint64_t offset,
                      const void *bytes, size_t length)
{
    struct shadow *shadow = CONTAINER_OF(observer, struct shadow, observer);
    size_t wanted = sender == SIDE_CLIENT ? take(shadow, offset, length) : 0;
    if (wanted > 0)
        shadow_link_send(shadow, bytes, wanted);
}

static void on_spliced(struct relay_observer *observer, enum side sender, uint64_t offset,
                       const struct pending_buffer *pipe, size_t length)
{
    struct shadow *shadow = CONTAINER_OF(observer, struct shadow, observer);
    size_t wanted = sender == SIDE_CLIENT ? take(shadow, offset, length) : 0;
    if (wanted > 0)
        shadow_link_tee(shadow, pipe, wanted);
}

static void on_finished(struct relay_observer *observer, enum side sender)
{
    struct shadow *shadow = CONTAINER_OF(observer, struct shadow, observer);
    if (sender != SIDE_CLIENT || shadow->link == LINK_ENDED)
        return;
    end_input(shadow, SHADOW_DONE);
    shadow_link_settle(shadow);
}

static void on_closed(struct relay_observer *observer, enum close_reason reason)
{
    struct shadow *shadow = CONTAINER_OF(observer, struct shadow, observer);
    shadow->real_end_at = clock_now();
    if (shadow->link == LINK_ENDED) {
        shadow_free_if_over(shadow);
        return;
    }
    bool is_clean = reason == CLOSE_DONE && shadow->stream != SHADOW_STREAM_OPEN;
    end_input(shadow, is_clean ? SHADOW_DONE : SHADOW_ABORTED);
    shadow_link_settle(shadow);
}

static void start(struct connection *connection, const struct listener_shadow *conf)
{
    static const struct relay_observer_calls calls = {
        .copied = on_copied, .spliced = on_spliced, .finished = on_finished, .closed = on_closed};
    struct worker *worker = connection->worker;
    struct proxy *proxy = worker->proxy;
    counter_add(&conf->stats->counts[worker->index].opened, 1);
    struct shadow *shadow = malloc(sizeof(*shadow));
    if (!shadow) {
        shadow_stats_end(conf->stats, worker->index, SHADOW_NO_RESOURCES);
        return;
    }
    *shadow = (struct shadow){
        .observer.calls = &calls,
        .worker = worker,
        .settings = listener_settings_hold(connection->settings),
        .conf = conf,
        .origin = {.source = connection->client, .destination = *connection_local(connection)},
        .dialled_port = connection_dialled_port(connection),
        .queue = {.held = &conf->stats->buffered, .max_held = conf->buffer},
        .real_end_at = DURATION_OFF,
    };
    list_append(&worker->shadows.shadows, &shadow->node);
    observers_add(connection->ops->observers(connection, true), &shadow->observer);
    // After a reload, connections from before it may still use the shadows' descriptors.
    if (++proxy->shadows_open > proxy->max_shadows || proxy->connections > proxy->max_connections)
        shadow_link_end(shadow, SHADOW_LIMIT);
    else
        shadow_link_connect(shadow);
}

void shadow_attach(struct connection *connection)
{
    const struct listener_settings *settings = connection->settings;
    // A client that is sent a file has no server. Its bytes are discarded, so it gets no shadow.
    for (size_t i = 0; i < settings->shadow_count && connection->server; i++) {
        const struct listener_shadow *conf = &settings->shadows[i];
        if (!mirror_selects(&conf->selection, connection->id, &connection->client))
            continue;
        if (connection->ops->is_udp)
            udp_shadow_start(connection, conf);
        else
            start(connection, conf);
    }
}

void worker_shadows_init(struct worker_shadows *shared)
{
    *shared = (struct worker_shadows){.scratch = SCRATCH_PIPE_NONE};
    list_init(&shared->shadows);
    ev_prepare_init(&shared->pass_on, on_pass_on);
    udp_shadows_init(shared);
}

void worker_shadows_stop(struct worker_shadows *shared, enum shadow_end cause)
{
    struct worker *worker = CONTAINER_OF(shared, struct worker, shadows);
    shadow_scratch_empty(worker);
    // Once the kernel has the whole stream, it delivers that without us.
    list_for_each (struct shadow, shadow, &shared->shadows, node)
        shadow_link_end(shadow,
                        shadow->stream == SHADOW_STREAM_FIN_SENT && shadow->ending == SHADOW_DONE
                            ? SHADOW_DONE
                            : cause);
    shadow_scratch_close(worker);
    udp_shadows_stop(worker, cause);
}
