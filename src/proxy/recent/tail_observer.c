#include "spliced/proxy/recent/tail_observer.h"

#include <errno.h>

#include "spliced/mirror/mirror.h"
#include "spliced/proxy/observe/connection_scan.h"
#include "spliced/proxy/proxy.h"
#include "spliced/proxy/recent/summary.h"
#include "spliced/proxy/recent/tail_store.h"

// It repeats what the connection knows, so that a message touches less memory.
struct tail_observer {
    struct relay_observer observer;
    struct listener *listener;
    const nanoseconds *now; // the relay's clock; NULL for UDP
    uint64_t id;
    uint32_t slot;
    unsigned worker;
};

// One event may read several times. `read_at` is by the wall clock, which may have been set since.
static nanoseconds time_of(const struct tail_observer *self, enum tail_entry kind)
{
    if (!self->now)
        return clock_now();
    if (kind != TAIL_DATA)
        return *self->now;
    nanoseconds now = clock_now();
    nanoseconds age = MAX(clock_wall() - self->observer.read_at, 0);
    return MAX(now - age, *self->now);
}

static void add(struct relay_observer *observer, enum side sender, enum tail_entry kind,
                uint64_t offset, const void *bytes, size_t length)
{
    struct tail_observer *self = CONTAINER_OF(observer, struct tail_observer, observer);
    struct tail_store *store = self->listener->tails;
    if (!store)
        return;
    struct tail tail = tail_store_use(store, self->worker, self->id, &self->slot);
    tail_add(tail, sender, kind, time_of(self, kind), offset, bytes, length);
}

static void on_copied(struct relay_observer *observer, enum side sender, uint64_t offset,
                      const void *bytes, size_t length)
{
    add(observer, sender, TAIL_DATA, offset, bytes, length);
}

static void on_spliced(struct relay_observer *observer, enum side sender, uint64_t offset,
                       UNUSED const struct pending_buffer *pipe, size_t length)
{
    add(observer, sender, TAIL_SPLICED, offset, NULL, length);
}

static void on_finished(struct relay_observer *observer, enum side sender)
{
    add(observer, sender, TAIL_END, 0, NULL, 0);
}

// The next offset, or the connection's totals, show the gap.
static void on_missed(UNUSED struct relay_observer *observer, UNUSED enum side sender,
                      UNUSED uint64_t offset)
{
}

static void on_closed(struct relay_observer *observer, enum close_reason reason)
{
    struct tail_observer *self = CONTAINER_OF(observer, struct tail_observer, observer);
    struct tail_store *store = self->listener->tails;
    if (store)
        tail_store_end(store, self->worker, self->id, self->slot,
                       ending_is_bad(reason, self->now == NULL));
    free(self);
}

static const struct relay_observer_calls calls = {on_copied, on_spliced, on_finished, on_closed,
                                                  on_missed};

bool tail_observer_slot(struct connection *connection, uint32_t *slot)
{
    struct relay_observer **observers = connection->ops->observers(connection, false);
    for (struct relay_observer *at = observers ? *observers : NULL; at; at = at->next) {
        if (at->calls == &calls) {
            *slot = CONTAINER_OF(at, struct tail_observer, observer)->slot;
            return true;
        }
    }
    return false;
}

void tail_observer_attach(struct connection *connection, uint32_t slot)
{
    bool is_udp = connection->ops->is_udp;
    // A one-way datagram is never listed, and a finisher's bytes never come here.
    bool has_bytes = is_udp ? connection->settings->datagrams.mode != DATAGRAMS_ONE_WAY
                            : connection->ops->move_to_loop != NULL;
    uint32_t ignored;
    if (!has_bytes || !connection_is_relaying(connection) ||
        tail_observer_slot(connection, &ignored))
        return;
    static struct log_limit failure_log;
    struct tail_observer *self = malloc(sizeof(*self));
    if (!self) {
        log_limited(&failure_log, LOG_LEVEL_WARN, "mirror recent: a connection is left out: %s",
                    error_text(-ENOMEM));
        return;
    }
    *self = (struct tail_observer){
        .observer.calls = &calls,
        .listener = connection->settings->listener,
        .now = is_udp ? NULL : &connection->worker->relay.now,
        .id = connection->id,
        .slot = slot,
        .worker = connection->worker->index,
    };
    observers_add(connection->ops->observers(connection, true), &self->observer);
}

static void attach_if_selected(struct connection *connection, void *selection)
{
    if (mirror_selects(selection, connection->id, &connection->client))
        tail_observer_attach(connection, 0);
}

static void commit_store(struct listener *listener, const struct mirror_conf *conf)
{
    struct proxy *proxy = listener->proxy;
    struct tail_store *old = listener->tails;
    if (old ? conf && conf->size == old->size && conf->sink.buffer == old->buffer : !conf)
        return;
    struct tail_store *store = NULL;
    int result =
        conf ? tail_store_open(conf->size, conf->sink.buffer, proxy->worker_count, -1, &store) : 0;
    if (result < 0)
        log_error("listener %s: mirror recent is off, since it got no memory: %s",
                  listener->entry.key, error_text(result));
    listener->tails = store;
    proxy_hear_from_workers(proxy); // after this, none is writing to the old one
    tail_store_close(old);
    if (store)
        connection_scan_apply(proxy, &(struct filter){.listener = listener->entry.key},
                              attach_if_selected, (void *)&conf->selection);
}

void tail_stores_commit(struct proxy *proxy)
{
    for (size_t i = 0; i < proxy->conf->listener_count; i++) {
        const struct listen_conf *conf = &proxy->conf->listeners[i];
        const struct mirror_conf *recent = NULL;
        for (size_t line = 0; line < conf->mirror_count; line++)
            if (conf->mirrors[line].sink.kind == MIRROR_RECENT)
                recent = &conf->mirrors[line];
        struct registry_entry *entry = registry_find(&proxy->listeners, conf->name);
        commit_store(CONTAINER_OF(entry, struct listener, entry), recent);
    }
}
