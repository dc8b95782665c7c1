// A BPF program (sockmap.bpf.c) sees each segment that arrives on either socket. It redirects a
// small segment straight to the other socket. It passes any other segment up to user space, where
// the relay handles it as usual.
//
// The relay must never write ahead of redirected bytes. Those wait in a kernel queue that no system
// call shows. But TCP_INFO shows how many bytes the receiver's socket has been given, and that
// tells when the queue is empty. No event reports that moment, so the direction closes its gate and
// checks again later.
#include "relay/kernel/kernel_path.h"

#include <errno.h>
#include <linux/tcp.h>

#include "relay/stream/extra_state.h"
#include "spliced/base/socket.h"
#include "spliced/relay/kernel/sockmap.h"

#define ESTABLISHED 1
// The kernel's worker usually needs microseconds, so the first tries come at once.
#define QUICK_TRIES 16
#define MAX_PAUSE (64 * MILLISECOND)
// After a reset the kernel may have dropped bytes that it had passed up.
#define TIMEOUT_AFTER_RESET SECOND

struct kernel_path {
    struct sockmap_pair pair;
    struct kernel_direction {
        uint64_t consumed;  // by recv, since the insertion
        uint64_t seen;      // redirected bytes that the direction's offset includes
        uint64_t confirmed; // those of them that have reached the receiver's socket
        unsigned tries;     // since the last progress
    } directions[2];        // by sender
};

static uint64_t load(const __u64 *field)
{
    return __atomic_load_n(field, __ATOMIC_ACQUIRE);
}

// This takes the socket's lock, and so also waits for a verdict that is in progress.
static struct tcp_info info_of(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

// The value that bytes_acked will reach once all queued bytes are acknowledged. An acknowledgement
// between the two calls makes it too low, never too high.
static uint64_t written_to(int fd)
{
    uint64_t acknowledged = info_of(fd).tcpi_bytes_acked;
    return acknowledged + socket_unsent(fd);
}

// Returns -EAGAIN if it may work after a later event, or -ENOTCONN if it never will.
static int take_baseline(const struct relay *relay, enum side side, uint64_t *received,
                         uint64_t *written)
{
    int fd = relay_fd(relay, side);
    struct tcp_info info = info_of(fd);
    if (info.tcpi_state != ESTABLISHED)
        return -ENOTCONN;
    // The program would replay a half-read segment whole.
    if (socket_unread(fd) > 0)
        return -EAGAIN;
    *received = info.tcpi_bytes_received;
    size_t unsent = socket_unsent(fd);
    *written = info.tcpi_bytes_acked + unsent;
    return info_of(fd).tcpi_bytes_acked == info.tcpi_bytes_acked ? 0 : -EAGAIN;
}

static int enter(struct relay_context *context, struct relay *relay)
{
    uint64_t received[2];
    uint64_t written[2];
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        int result = take_baseline(relay, side, &received[side], &written[side]);
        if (result < 0)
            return result;
    }
    AUTO_FREE struct kernel_path *path = calloc(1, sizeof(*path));
    int result = path ? sockmap_reserve(context->sockmap, &path->pair) : -ENOMEM;
    if (result < 0)
        return result;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        path->pair.directions[sender].received_before = received[sender];
        path->pair.directions[sender].written = written[other_side(sender)];
    }
    int fds[] = {relay_fd(relay, SIDE_CLIENT), relay_fd(relay, SIDE_SERVER)};
    result = sockmap_insert(&path->pair, fds);
    if (result < 0) {
        sockmap_release(&path->pair);
        return result;
    }
    relay->extra->kernel = path;
    path = NULL;
    return 0;
}

static bool is_quiet(const struct relay *relay, enum side sender)
{
    const struct direction *direction = &relay->directions[sender];
    return !direction->pending && !direction->is_streaming && !direction->is_at_end &&
           !relay->observers && !relay_is_aborting(relay);
}

static void try_to_enter(struct relay_context *context, struct relay *relay)
{
    static struct log_limit full_log;
    if (!is_quiet(relay, SIDE_CLIENT) || !is_quiet(relay, SIDE_SERVER))
        return;
    int result = enter(context, relay);
    relay->extra->wants_kernel = result == -EAGAIN;
    if (result != -ENOSPC)
        return;
    counter_add(&context->sockmap_refusals, 1);
    log_limited(&full_log, LOG_LEVEL_WARN,
                "relay kernel: the map is full at %u connections, so further ones use auto",
                sockmap_capacity(context->sockmap));
}

void kernel_path_settle(struct relay_context *context, struct relay *relay)
{
    if (relay->extra->wants_kernel)
        try_to_enter(context, relay);
    struct kernel_path *path = relay->extra->kernel;
    for (enum side sender = SIDE_CLIENT; path && sender <= SIDE_SERVER; sender++) {
        uint64_t resume_at =
            is_quiet(relay, sender) ? path->directions[sender].consumed : SOCKMAP_HELD;
        __atomic_store_n(&path->pair.directions[sender].resume_at, resume_at, __ATOMIC_RELEASE);
    }
}

bool kernel_path_catch_up(struct relay *relay, enum side sender)
{
    const struct sockmap_direction *shared = &relay->extra->kernel->pair.directions[sender];
    struct kernel_direction *own = &relay->extra->kernel->directions[sender];
    struct direction *direction = &relay->directions[sender];
    uint64_t redirected = load(&shared->redirected);
    direction->offset += redirected - own->seen;
    own->seen = redirected;
    if (own->confirmed == redirected)
        return true;
    direction->moved_at = MAX(direction->moved_at, (nanoseconds)load(&shared->moved_at));
    uint64_t written = written_to(relay_fd(relay, other_side(sender)));
    uint64_t confirmed = MIN(MAX(written, shared->written) - shared->written, redirected);
    if (confirmed > own->confirmed) {
        relay_count_delivery(relay, sender, PATH_KERNEL, confirmed - own->confirmed);
        own->confirmed = confirmed;
        own->tries = 0;
    }
    return own->confirmed == redirected;
}

uint64_t kernel_path_unconfirmed(const struct relay *relay, enum side sender)
{
    const struct kernel_direction *own = &relay->extra->kernel->directions[sender];
    return own->seen - own->confirmed;
}

void kernel_path_hold(struct relay *relay)
{
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        __atomic_store_n(&relay->extra->kernel->pair.directions[sender].resume_at, SOCKMAP_HELD,
                         __ATOMIC_SEQ_CST);
        info_of(relay_fd(relay, sender));
        kernel_path_catch_up(relay, sender);
    }
}

void kernel_path_note_read(struct relay *relay, enum side sender, size_t length)
{
    struct kernel_direction *own = &relay->extra->kernel->directions[sender];
    // These bytes follow all redirected bytes, so the offset must include those first.
    kernel_path_catch_up(relay, sender);
    own->consumed += length;
    own->tries = 0;
}

void kernel_path_note_written(struct relay *relay, enum side sender, size_t length)
{
    relay->extra->kernel->pair.directions[sender].written += length;
}

// Whether the end that recv has just reported is certain. May find that it was a reset.
static bool confirms_end(struct relay *relay, enum side sender, nanoseconds now)
{
    struct kernel_path *path = relay->extra->kernel;
    const struct kernel_direction *own = &path->directions[sender];
    bool has_failed = relay->has_failed[sender];
    if (relay->has_failed[other_side(sender)])
        return true;
    uint64_t received = info_of(relay_fd(relay, sender)).tcpi_bytes_received -
                        path->pair.directions[sender].received_before;
    if (!kernel_path_catch_up(relay, sender))
        return false;
    // recv reports the end as soon as the FIN is in, even if bytes are still on their way up.
    uint64_t relayed = own->seen + own->consumed;
    if (received > relayed + 1 || load(&path->pair.directions[sender].passed) > own->consumed)
        return has_failed && now - relay->directions[sender].moved_at > TIMEOUT_AFTER_RESET;
    // A FIN counts as one byte. If it is missing, there was a reset, and a redirect consumed
    // the socket's error.
    if (received != relayed + 1)
        relay_fail(relay, sender, -ECONNRESET);
    return true;
}

static void pause_direction(struct relay *relay, enum side sender, nanoseconds now)
{
    unsigned tries = ++relay->extra->kernel->directions[sender].tries;
    nanoseconds delay =
        tries <= QUICK_TRIES ? 0 : MIN((tries - QUICK_TRIES) * MILLISECOND, MAX_PAUSE);
    gate_close(&relay->extra->gates[sender], GATE_KERNEL, now + delay);
}

ssize_t kernel_path_check_read(struct relay *relay, enum side sender, ssize_t result,
                               bool is_first_read, nanoseconds now)
{
    // The kernel had no memory to trim repeated bytes, so what was read must not be relayed.
    if (load(&relay->extra->kernel->pair.directions[sender].is_damaged)) {
        relay_fail(relay, sender, -ENOMEM);
        return -EAGAIN;
    }
    if (result > 0)
        return result;
    // On a mapped socket, neither an end nor an error proves that all earlier bytes have arrived.
    bool is_transient = error_is_transient((int)result);
    if (result < 0 && !is_transient)
        relay_fail(relay, sender, (int)result);
    if (!is_transient && confirms_end(relay, sender, now))
        return 0;
    if (!is_transient || is_first_read)
        pause_direction(relay, sender, now);
    return -EAGAIN;
}

int kernel_path_prepare_send(struct relay *relay, enum side sender, nanoseconds now)
{
    if (kernel_path_catch_up(relay, sender))
        return 0;
    pause_direction(relay, sender, now);
    return -EAGAIN;
}

void kernel_path_save(const struct kernel_path *path, struct saved_relay *saved)
{
    saved->is_in_kernel = true;
    saved->kernel_slot = path->pair.number;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        const struct kernel_direction *own = &path->directions[sender];
        saved->sides[sender].kernel = (struct saved_kernel_direction){
            path->pair.cookies[sender], own->consumed, own->seen, own->confirmed};
    }
}

struct kernel_path *kernel_path_restore(struct sockmap *map, const struct saved_relay *saved)
{
    struct kernel_path *path = map ? calloc(1, sizeof(*path)) : NULL;
    if (!path || sockmap_find(map, saved->kernel_slot, &path->pair) < 0) {
        free(path);
        return NULL;
    }
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        const struct saved_kernel_direction *own = &saved->sides[sender].kernel;
        path->pair.cookies[sender] = own->cookie;
        path->directions[sender] =
            (struct kernel_direction){own->consumed, own->seen, own->confirmed, 0};
    }
    return path;
}

void kernel_path_free(struct kernel_path *path)
{
    if (path)
        sockmap_release(&path->pair);
    free(path);
}
