// Stand-ins belong to a worker and channels to the main thread. Each is touched from the other side
// only within a call to that worker, while the main thread waits.
#include "spliced/upgrade/finisher.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>

#include "spliced/proxy/stand_in.h"
#include "spliced/upgrade/adoption.h"
#include "spliced/upgrade/queueing.h"
#include "spliced/upgrade/service_stock.h"

#define END_PATIENCE (2 * SECOND)
#define POLL_BATCH 256

struct saved_finisher {
    unsigned pid;
    const char *version;
    nanoseconds started_at;
    int fd;
};

static void carry_finisher(struct carrier *carrier, struct saved_finisher *saved)
{
    saved->pid = (unsigned)carry_number(carrier, "pid", saved->pid, INT32_MAX);
    carry_name(carrier, "version", &saved->version);
    carry_time(carrier, "started_at", &saved->started_at);
    carry_descriptor(carrier, "fd", &saved->fd);
    if (saved->pid == 0 || saved->fd < 0)
        carrier_refuse(carrier, saved->pid ? "fd" : "pid");
}

void finisher_save(struct carrier *carrier, pid_t pid, const char *version, nanoseconds started_at,
                   int fd)
{
    carrier_begin(carrier, "finisher");
    carry_finisher(carrier, &(struct saved_finisher){(unsigned)pid, version, started_at, fd});
    carrier_end(carrier);
}

static void flush(struct finisher *finisher)
{
    int events = channel_flush(&finisher->channel) ? EV_READ : EV_READ | EV_WRITE;
    ev_io_stop(finisher->proxy->loop, &finisher->io);
    ev_io_modify(&finisher->io, events);
    ev_io_start(finisher->proxy->loop, &finisher->io);
}

static void pass_on_close(struct stand_in *stand_in, enum close_reason reason)
{
    channel_add_order(&stand_in->finisher->channel, "close", stand_in->connection.id,
                      close_reason_word(reason));
    flush(stand_in->finisher);
}

static void close_stand_in(struct stand_in *stand_in, enum close_reason reason)
{
    stand_in->pass_on_close = NULL;
    queueing_release(stand_in);
    connection_close(&stand_in->connection, reason);
}

static void show(struct stand_in *stand_in, const struct saved_connection *saved)
{
    stand_in->state = saved->state;
    stand_in->source = saved->source;
    stand_in->is_queued = saved->is_queued;
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        stand_in->has_tls[side] = saved->tls[side].is_there;
        stand_in->is_offloaded[side] = saved->tls[side].is_offloaded;
        stand_in->has_shaken_hands[side] |= saved->tls[side].has_shaken_hands;
    }
}

void finisher_enlist(struct list *finishers, struct stand_in *stand_in,
                     const struct saved_connection *saved)
{
    show(stand_in, saved);
    snprintf(stand_in->key, sizeof(stand_in->key), "%" PRIu64, saved->id);
    list_for_each (struct finisher, finisher, finishers, node) {
        if ((unsigned)finisher->pid == saved->finisher &&
            map_put(&finisher->stand_ins, stand_in->key, stand_in) == 0) {
            stand_in->finisher = finisher;
            stand_in->pass_on_close = pass_on_close;
            return;
        }
    }
    close_stand_in(stand_in, CLOSE_FINISHER_LOST);
}

// A connection that was still in its handshake has since been routed, or has found a server.
static void follow_route(struct connection *connection, const struct saved_connection *saved)
{
    struct listener_counts *counts = &connection->service->listener->counts[STAND_IN_WORKER];
    connection->client = saved->client;
    connection->local = saved->local;
    adoption_admit(connection, saved);
    if (!connection->server_name && saved->server_name)
        connection->server_name = strdup(saved->server_name);
    struct service *service = service_for_saved(connection->worker->proxy, saved);
    if (service) {
        service_drop(connection->service);
        connection->service = service;
        connection->relay.conf = &service->relay;
    }
    counter_add(&counts->fallbacks, saved->has_fallen_back && !connection->has_fallen_back);
    connection->has_fallen_back = saved->has_fallen_back;
    connection->has_connected = saved->has_connected;
    connection->connect_microseconds = saved->connect_microseconds;
    if (saved->has_connected)
        listener_count_connect(counts, saved->connect_microseconds * MICROSECOND);
    if (connection->server || !(connection->server = adoption_server(connection, saved->server)))
        return;
    upstream_claim_again(connection->server, NULL);
    connection->server->connected += saved->has_connected;
    connection->relay.server_bytes = connection->server->counts[STAND_IN_WORKER].bytes;
}

static void follow(struct stand_in *stand_in, const struct saved_connection *saved)
{
    struct connection *connection = &stand_in->connection;
    struct listener_counts *counts = &connection->service->listener->counts[STAND_IN_WORKER];
    if (saved->has_fallen_back != connection->has_fallen_back)
        queueing_release(stand_in);
    else if (!saved->is_queued)
        queueing_leave(stand_in);
    if (stand_in->state == CONNECTION_HANDSHAKING || stand_in->state == CONNECTION_CONNECTING)
        follow_route(connection, saved);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct saved_tls *tls = &saved->tls[side];
        if (tls->has_shaken_hands && !stand_in->has_shaken_hands[side]) {
            counter_add(&counts->tls_sessions[side][tls->is_offloaded], 1);
            counter_add(&counts->tls_resumed[side], tls->was_resumed);
        }
    }
    show(stand_in, saved);
    relay_follow(&connection->relay, &saved->relay);
    if (saved->is_closed) {
        map_remove(&stand_in->finisher->stand_ins, stand_in->key);
        close_stand_in(stand_in, saved->close_reason);
    } else if (saved->is_queued && !connection->worker->proxy->plan) {
        channel_add_order(&stand_in->finisher->channel, "loading", 0, NULL);
    } else if (saved->is_queued) {
        queueing_follow(stand_in, &stand_in->finisher->channel);
    } else if (saved->state != CONNECTION_CONNECTING) {
        queueing_release(stand_in);
    }
}

struct reports {
    struct finisher *finisher;
    struct state *message;
};

static void follow_reports(UNUSED struct worker *worker, void *argument)
{
    const struct reports *reports = argument;
    for (size_t i = 0; i < reports->message->record_count; i++) {
        struct carrier carrier = {.record = &reports->message->records[i]};
        if (!state_record_is(carrier.record, "connection"))
            continue;
        struct saved_connection saved = {0};
        saved_connection_carry(&carrier, &saved);
        char key[sizeof((struct stand_in){0}.key)];
        snprintf(key, sizeof(key), "%" PRIu64, saved.id);
        struct stand_in *stand_in = map_get(&reports->finisher->stand_ins, key);
        if (stand_in && !carrier.bad_key && saved.phase == PHASE_ELSEWHERE)
            follow(stand_in, &saved);
    }
}

static void take_reports(struct state *message, void *argument)
{
    struct finisher *finisher = argument;
    worker_call(finisher->proxy->workers[STAND_IN_WORKER], follow_reports,
                &(struct reports){finisher, message});
}

static void close_the_rest(UNUSED struct worker *worker, void *argument)
{
    const struct map *stand_ins = argument;
    for (size_t i = 0; i < stand_ins->capacity; i++)
        if (stand_ins->slots[i].key)
            close_stand_in(stand_ins->slots[i].value, CLOSE_FINISHER_LOST);
}

static void remove_finisher(struct finisher *finisher)
{
    if (finisher->stand_ins.count)
        log_error("finisher %d is gone, and %zu connections with it", finisher->pid,
                  finisher->stand_ins.count);
    else
        log_info("finisher %d has ended", finisher->pid);
    worker_call(finisher->proxy->workers[STAND_IN_WORKER], close_the_rest, &finisher->stand_ins);
    ev_io_stop(finisher->proxy->loop, &finisher->io);
    channel_close(&finisher->channel);
    map_free(&finisher->stand_ins);
    list_remove(&finisher->node);
    free(finisher);
}

static void on_channel(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct finisher *finisher = CONTAINER_OF(io, struct finisher, io);
    if (channel_receive(&finisher->channel, take_reports, finisher) == -EPIPE)
        remove_finisher(finisher);
    else if ((events & (EV_WRITE | EV_ERROR)) || !list_is_empty(&finisher->channel.outbox))
        flush(finisher);
}

int load_finisher(struct restore *restore, struct carrier *carrier)
{
    struct saved_finisher saved = {0};
    carry_finisher(carrier, &saved);
    if (carrier->bad_key || restore->is_trial)
        return 0;
    struct finisher *finisher = calloc(1, sizeof(*finisher));
    if (!finisher)
        return -ENOMEM;
    finisher->proxy = restore->proxy;
    finisher->pid = (pid_t)saved.pid;
    snprintf(finisher->version, sizeof(finisher->version), "%s", saved.version);
    finisher->started_at = MIN(saved.started_at, clock_now());
    channel_init(&finisher->channel, saved.fd);
    ev_io_init(&finisher->io, on_channel, saved.fd, EV_READ);
    list_append(restore->finishers, &finisher->node);
    carrier->record->is_adopted = true;
    return 0;
}

void finishers_start(struct list *finishers)
{
    list_for_each (struct finisher, finisher, finishers, node) {
        channel_add_order(&finisher->channel, "go", 0, NULL);
        flush(finisher);
    }
}

void finishers_poll(struct list *finishers)
{
    list_for_each (struct finisher, finisher, finishers, node) {
        int result = 0;
        for (unsigned i = 0; i < POLL_BATCH && result == 0; i++)
            result = channel_receive(&finisher->channel, take_reports, finisher);
        if (result == -EPIPE)
            remove_finisher(finisher);
        else if (!list_is_empty(&finisher->channel.outbox))
            flush(finisher);
    }
}

static void wait_for_end(struct finisher *finisher, nanoseconds deadline)
{
    int result = 0;
    for (nanoseconds left; result != -EPIPE && (left = deadline - clock_now()) > 0;) {
        bool is_flushed = channel_flush(&finisher->channel);
        struct pollfd watched = {finisher->channel.fd, is_flushed ? POLLIN : POLLIN | POLLOUT, 0};
        poll(&watched, 1, (int)(left / MILLISECOND) + 1);
        result = channel_receive(&finisher->channel, take_reports, finisher);
    }
    // Unless it is our child still, the number may be another's by now.
    if (waitpid(finisher->pid, NULL, WNOHANG) == 0 && kill(finisher->pid, SIGKILL) == 0 &&
        result == -EPIPE)
        waitpid(finisher->pid, NULL, 0);
}

void finishers_end(struct list *finishers)
{
    nanoseconds deadline = clock_now() + END_PATIENCE;
    list_for_each (struct finisher, finisher, finishers, node) {
        channel_add_order(&finisher->channel, "end", 0, NULL);
        flush(finisher);
    }
    list_for_each (struct finisher, finisher, finishers, node) {
        wait_for_end(finisher, deadline);
        remove_finisher(finisher);
    }
}
