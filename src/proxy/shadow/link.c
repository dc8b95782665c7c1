// Connects a shadow to its server, sends the bytes, and decides when the shadow ends.
#include "proxy/shadow/link.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>

#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/base/timeout.h"

#define STALL_TIMEOUT (10 * SECOND)
#define FINISH_TIMEOUT (30 * SECOND) // from the end of the real connection
// A timer polls, because no event reports an acknowledgement, or a reset after a FIN.
#define POLL_PERIOD SECOND
#define FIRST_FINAL_POLL MILLISECOND
#define MAX_UNSENT MIB // in the kernel, whose TCP memory real traffic needs too
#define DISCARD_SIZE (2 * MIB)

static bool is_connected(const struct shadow *shadow)
{
    return shadow->link == LINK_CONNECTED;
}

static bool is_tcp(const struct shadow *shadow)
{
    return shadow->transport == TRANSPORT_TCP;
}

// Returns whether the shadow server has acknowledged all that was sent, including a FIN.
static bool count_acknowledged(struct shadow *shadow)
{
    uint64_t unsent = is_tcp(shadow) ? socket_unsent(shadow->socket.fd) : 0;
    // The kernel counts a FIN as one byte.
    uint64_t bytes = unsent - (unsent > 0 && shadow->stream == SHADOW_STREAM_FIN_SENT);
    uint64_t newly_acknowledged = shadow->sent - shadow->acknowledged;
    newly_acknowledged -= MIN(bytes, newly_acknowledged);
    if (newly_acknowledged > 0)
        shadow->moved_at = clock_now();
    shadow->acknowledged += newly_acknowledged;
    counter_add(&shadow_counts_of(shadow)->bytes, newly_acknowledged);
    return unsent == 0;
}

void shadow_scratch_close(struct worker *worker)
{
    struct worker_shadows *shared = &worker->shadows;
    ev_prepare_stop(worker->loop, &shared->pass_on);
    scratch_pipe_close(&shared->scratch);
    shared->holder = NULL;
}

void shadow_free_if_over(struct shadow *shadow)
{
    if (shadow->real_end_at == DURATION_OFF || shadow->link != LINK_ENDED)
        return;
    listener_settings_drop(shadow->settings);
    free(shadow);
}

void shadow_link_end(struct shadow *shadow, enum shadow_end how)
{
    struct worker *worker = shadow->worker;
    if (worker->shadows.holder == shadow)
        shadow_scratch_close(worker);
    dial_free(&shadow->dial);
    ev_timer_stop(worker->loop, &shadow->timer);
    if (is_connected(shadow)) {
        count_acknowledged(shadow);
        ev_io_stop(worker->loop, &shadow->socket);
        if (how == SHADOW_DONE && is_tcp(shadow)) {
            socket_reset_on_close(shadow->socket.fd, false);
            source_ports_note_close(&shadow->server->source_ports, &shadow->server->address,
                                    shadow->socket.fd);
        }
        close(shadow->socket.fd);
        upstream_release(shadow->server);
    }
    shadow->link = LINK_ENDED;
    shadow_queue_clear(&shadow->queue);
    worker->proxy->shadows_open--;
    counter_add(&shadow_counts_of(shadow)->dropped_bytes, shadow->taken - shadow->acknowledged);
    shadow_stats_end(shadow->conf->stats, worker->index, how);
    list_remove(&shadow->node);
    shadow_free_if_over(shadow);
}

static void note_error(struct shadow *shadow, int error)
{
    if (!shadow->error && !error_is_transient(error))
        shadow->error = error;
}

static enum shadow_end failure_of(int error)
{
    if (error == -ENOBUFS)
        return SHADOW_OVERFLOW;
    return error_is_our_shortage(error) ? SHADOW_NO_RESOURCES : SHADOW_RESET;
}

static void watch_socket(struct shadow *shadow)
{
    ev_io *socket = &shadow->socket;
    int events = (shadow->has_read_fin ? 0 : EV_READ) | (shadow->queue.length ? EV_WRITE : 0);
    io_watch(shadow->worker->loop, socket, events);
}

void shadow_link_settle(struct shadow *shadow)
{
    bool has_sent_all = is_connected(shadow) && shadow->stream != SHADOW_STREAM_OPEN &&
                        shadow->sent == shadow->taken;
    if (has_sent_all && shadow->ending == SHADOW_DONE && shadow->stream == SHADOW_STREAM_FLUSHING &&
        !shadow->error) {
        if (shutdown(shadow->socket.fd, SHUT_WR) == 0)
            shadow->stream = SHADOW_STREAM_FIN_SENT;
        else
            note_error(shadow, -errno);
    }
    if (shadow->error) {
        shadow_link_end(shadow, failure_of(shadow->error));
        return;
    }
    if (has_sent_all && (shadow->ending != SHADOW_DONE || shadow->has_read_fin)) {
        // A reset would throw away what is unacknowledged.
        if (count_acknowledged(shadow)) {
            shadow_link_end(shadow, shadow->ending);
            return;
        }
        if (!shadow->final_poll) {
            shadow->final_poll = FIRST_FINAL_POLL;
            timer_restart(shadow->worker->loop, &shadow->timer, shadow->final_poll);
        }
    }
    if (is_connected(shadow))
        watch_socket(shadow);
}

// Takes the result of a write, and returns how many bytes it moved.
static size_t note_sent(struct shadow *shadow, ssize_t sent, int error)
{
    if (sent < 0)
        note_error(shadow, error);
    else
        shadow->sent += (size_t)sent;
    return (size_t)MAX(sent, 0);
}

static bool can_send_now(const struct shadow *shadow)
{
    return is_connected(shadow) && shadow->queue.length == 0;
}

// Returns the shadow with the longest queue, of those that share this one's buffer and worker.
static struct shadow *find_furthest_behind(struct shadow *shadow, size_t length)
{
    struct shadow *furthest = shadow;
    size_t longest = shadow->queue.length + length;
    list_for_each (struct shadow, other, &shadow->worker->shadows.shadows, node) {
        if (other->queue.held == shadow->queue.held && other->queue.length > longest) {
            furthest = other;
            longest = other->queue.length;
        }
    }
    return furthest;
}

// Returns room at the queue's end, or NULL. A full buffer ends the shadow that holds most of it.
static void *enqueue(struct shadow *shadow, size_t length)
{
    void *room = NULL;
    if (length == 0 || shadow->error)
        return NULL;
    int result = shadow_queue_extend(&shadow->queue, length, &room);
    struct shadow *furthest = result == -ENOBUFS ? find_furthest_behind(shadow, length) : shadow;
    if (furthest != shadow) {
        shadow_link_end(furthest, SHADOW_OVERFLOW);
        result = shadow_queue_extend(&shadow->queue, length, &room);
    }
    if (result == -ENOBUFS && shadow->queue.length < shadow->queue.max_held / 4)
        shadow->conf->stats->starved_at = clock_now();
    note_error(shadow, result);
    return room;
}

void shadow_scratch_empty(struct worker *worker)
{
    struct worker_shadows *shared = &worker->shadows;
    struct shadow *shadow = shared->holder;
    if (!shadow)
        return;
    if (can_send_now(shadow)) {
        ssize_t sent = splice(shared->scratch.ends.read_fd, NULL, shadow->socket.fd, NULL,
                              shared->held, SPLICE_F_NONBLOCK);
        size_t moved = note_sent(shadow, sent, -errno);
        shared->held -= moved;
        counter_add(&shadow_counts_of(shadow)->teed_bytes, moved);
    }
    void *room = enqueue(shadow, shared->held);
    if (room)
        pipe_take(shared->scratch.ends.read_fd, room, shared->held);
    if (room || shared->held == 0)
        shared->holder = NULL;
    ev_prepare_stop(worker->loop, &shared->pass_on);
    shadow_link_settle(shadow);
}

void shadow_link_send(struct shadow *shadow, const void *bytes, size_t length)
{
    ssize_t sent = can_send_now(shadow) ? send(shadow->socket.fd, bytes, length, MSG_NOSIGNAL) : 0;
    size_t moved = note_sent(shadow, sent, -errno);
    void *room = enqueue(shadow, length - moved);
    if (room)
        memcpy(room, (const uint8_t *)bytes + moved, length - moved);
    shadow_link_settle(shadow);
}

void shadow_link_tee(struct shadow *shadow, const struct pending_buffer *pipe, size_t length)
{
    struct worker_shadows *shared = &shadow->worker->shadows;
    // A partial tee cannot be resumed, so use an empty pipe of the same size, which takes it all.
    if (shared->scratch.ends.read_fd >= 0 ||
        scratch_pipe_open(&shared->scratch, shadow->worker->loop) == 0)
        scratch_pipe_prepare(&shared->scratch, pipe->capacity);
    shared->holder = shadow;
    shared->held = length;
    if (tee(pipe->read_fd, shared->scratch.ends.write_fd, length, SPLICE_F_NONBLOCK) ==
        (ssize_t)length)
        ev_prepare_start(shadow->worker->loop, &shared->pass_on);
    else
        shadow_link_end(shadow, SHADOW_NO_RESOURCES);
}

static void discard_answer(struct shadow *shadow)
{
    uint8_t waste[16 * KIB];
    ssize_t length = is_tcp(shadow) ? socket_discard(shadow->socket.fd, DISCARD_SIZE)
                                    : recv(shadow->socket.fd, waste, sizeof(waste), 0);
    if (length < 0)
        note_error(shadow, -errno);
    shadow->has_read_fin = length == 0;
}

static void send_queued(struct shadow *shadow)
{
    if (shadow->queue.length == 0)
        return;
    ssize_t sent = shadow_queue_send(&shadow->queue, shadow->socket.fd);
    note_sent(shadow, sent, (int)sent);
}

static void on_socket(UNUSED struct ev_loop *loop, ev_io *socket, int events)
{
    struct shadow *shadow = CONTAINER_OF(socket, struct shadow, socket);
    if (events & EV_ERROR)
        note_error(shadow, -ENOMEM);
    if (events & EV_READ)
        discard_answer(shadow);
    if (events & EV_WRITE)
        send_queued(shadow);
    shadow_link_settle(shadow);
}

// Shadows never queue, so whoever waits for a full server is a real client. After a reload, real
// clients may use an upstream in which shadows still hold slots.
static bool must_release_server(const struct shadow *shadow)
{
    const struct server *server = shadow->server;
    return server->evictions != shadow->dial.request.server_evictions ||
           server->upstream->waiting_count > 0;
}

// Shadows on other workers cannot end this one when it fills their buffer.
static bool starves_others(const struct shadow *shadow)
{
    nanoseconds starved_at = shadow->conf->stats->starved_at;
    return shadow->queue.length > shadow->queue.max_held / 2 && starved_at &&
           clock_now() - starved_at < 2 * POLL_PERIOD;
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct shadow *shadow = CONTAINER_OF(timer, struct shadow, timer);
    bool has_all = false;
    bool has_sent_fin = shadow->stream == SHADOW_STREAM_FIN_SENT;
    if (is_connected(shadow) && (shadow->sent > shadow->acknowledged || has_sent_fin))
        has_all = count_acknowledged(shadow) && has_sent_fin;
    if (is_connected(shadow) && shadow->has_read_fin)
        note_error(shadow, socket_take_error(shadow->socket.fd));
    bool has_stalled = is_connected(shadow) && shadow->taken > shadow->acknowledged &&
                       running_time_since(loop, shadow->moved_at) > STALL_TIMEOUT;
    bool is_overdue = running_time_since(loop, shadow->real_end_at) > FINISH_TIMEOUT;
    if (has_stalled || is_overdue) {
        shadow_link_end(shadow, has_all ? SHADOW_DONE : SHADOW_STALLED);
    } else if (is_connected(shadow) && must_release_server(shadow)) {
        shadow_link_end(shadow, SHADOW_EVICTED);
    } else if (starves_others(shadow)) {
        shadow_link_end(shadow, SHADOW_OVERFLOW);
    } else {
        shadow->final_poll = MIN(2 * shadow->final_poll, POLL_PERIOD);
        timeout_restart(loop, timer, shadow->final_poll ? shadow->final_poll : POLL_PERIOD);
        shadow_link_settle(shadow);
    }
}

static void on_dialled(struct dial *dial, enum dial_outcome outcome)
{
    struct shadow *shadow = CONTAINER_OF(dial, struct shadow, dial);
    if (outcome == DIAL_NO_SERVER || outcome == DIAL_NO_RESOURCES) {
        shadow_link_end(shadow, outcome == DIAL_NO_SERVER ? SHADOW_NO_SERVER : SHADOW_NO_RESOURCES);
        return;
    }
    if (outcome != DIAL_CONNECTED) {
        shadow_link_end(shadow, SHADOW_CONNECT_FAILED);
        return;
    }
    shadow->server = dial->request.server;
    dial->request.server = NULL;
    shadow->link = LINK_CONNECTED;
    shadow->transport = stream_transport(shadow->server->address.any.sa_family);
    shadow->moved_at = clock_now();
    int fd = take_fd(&dial->fd);
    ev_io_init(&shadow->socket, on_socket, fd, 0);
    if (is_tcp(shadow)) {
        socket_set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT);
        socket_set_keepalive(fd, shadow->settings->relay.keepalive);
    }
    note_error(shadow, dial->early_error);
    dial_free(dial);
    send_queued(shadow);
    shadow_link_settle(shadow);
}

static uint16_t dialled_port(struct dial *dial)
{
    return CONTAINER_OF(dial, struct shadow, dial)->dialled_port;
}

void shadow_link_connect(struct shadow *shadow)
{
    struct worker *worker = shadow->worker;
    ev_init(&shadow->timer, on_timer);
    timeout_restart(worker->loop, &shadow->timer, POLL_PERIOD);
    struct dial_params params = {
        .mailbox = &worker->mailbox,
        .upstream = shadow->conf->upstream,
        .origin = &shadow->origin,
        .dialled_port = dialled_port,
        .never_waits = true,
        .client_fd = -1,
        .socket_buffer = shadow->settings->relay.socket_buffer,
    };
    dial_start(&shadow->dial, &params, on_dialled);
}
