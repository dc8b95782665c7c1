#include "proxy/limits/capacity.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>

#include "spliced/base/file.h"
#include "spliced/proxy/listen/listener.h"

// Standard streams, the main loop, the HTTP thread's loop, logs, DNS, the listening sockets of
// control and HTTP, and files that are open for a moment.
#define PROCESS_DESCRIPTORS 32
// epoll, eventfd, timerfd and the mirror's feeder.
#define WORKER_DESCRIPTORS 6
// The scratch pipe that a worker's shadows share. Each shadow also has a socket.
#define WORKER_SHADOW_DESCRIPTORS 2

// The least that port ranges must leave for connections, pipes, checks and requests.
#define MIN_SPARE_DESCRIPTORS 128

// Without max-connections, shadows get an eighth of the descriptors that are left.
#define SHADOW_SHARE 8

// The control socket and the two HTTP ports each get 1/32 of the limit for their clients.
#define REQUEST_SHARE 32
#define MIN_REQUESTS 6
#define MAX_REQUESTS 48

// Each worker keeps spare UDP sockets, and as many for `one-way`. Together they get 1/16.
#define SPARE_SOCKET_SHARE 32
#define MAX_SPARE_SOCKETS 256

static size_t share_with_spare_sockets(struct proxy *proxy, unsigned limit)
{
    // Sessions and their sockets may outlast the conf that had UDP.
    if (!proxy->workers[0]->udp)
        return 0;
    proxy->local_port_count = local_port_range().size;
    unsigned share = MIN(limit, proxy->local_port_count) / SPARE_SOCKET_SHARE / proxy->worker_count;
    proxy->max_spare_sockets = MIN(MAX(share, 1), MAX_SPARE_SOCKETS);
    // And a timer, and a moving session's second socket.
    return (size_t)proxy->worker_count * (2 * proxy->max_spare_sockets + 2);
}

// A session takes a whole local port, of which other programs need some too.
static void limit_sessions(struct proxy *proxy)
{
    size_t addresses = 1;
    for (size_t i = 0; i < proxy->conf->upstream_count; i++) {
        const struct upstream_conf *upstream = &proxy->conf->upstreams[i];
        addresses =
            MAX(addresses, upstream_is_transparent(upstream) ? UINT16_MAX : upstream->source_count);
    }
    unsigned ports = proxy->local_port_count;
    unsigned slots = proxy->max_connections;
    proxy->max_sessions = (unsigned)MIN(proxy->serves_streams ? slots - slots / 2 : slots,
                                        (uint64_t)addresses * (ports - ports / 8));
}

static size_t share_with_requests(struct proxy *proxy, unsigned limit)
{
    const struct conf *conf = proxy->conf;
    proxy->max_requests = MIN(MAX(limit / REQUEST_SHARE, MIN_REQUESTS), MAX_REQUESTS);
    bool has_control = !conf->control || strcmp(conf->control, "off") != 0;
    return (size_t)(has_control + (conf->metrics != NULL) + (conf_status_page(conf) != NULL)) *
           proxy->max_requests;
}

// Sets the limit of shadows. `available` is the descriptors left for shadows and connections
// together. Returns how many of them to reserve for shadows.
static size_t share_with_shadows(struct proxy *proxy, size_t available)
{
    bool has_shadows = false;
    for (size_t i = 0; i < proxy->conf->listener_count; i++)
        for (size_t line = 0; line < proxy->conf->listeners[i].mirror_count; line++)
            has_shadows |= proxy->conf->listeners[i].mirrors[line].sink.kind == MIRROR_SHADOW;
    size_t asked = 2 * (size_t)proxy->conf->max_connections;
    size_t share = asked ? available - MIN(asked, available) : available / SHADOW_SHARE;
    size_t pipes = (size_t)proxy->worker_count * WORKER_SHADOW_DESCRIPTORS;
    proxy->max_shadows = has_shadows && share > pipes ? (unsigned)(share - pipes) : 0;
    if (has_shadows && proxy->max_shadows == 0)
        log_warn(
            "the descriptor limit leaves no room for shadows; raise it, or lower max-connections");
    // The shadows of an earlier conf may still be open.
    size_t max = MAX(proxy->max_shadows, proxy->shadows_open);
    return max ? max + pipes : 0;
}

static unsigned tap_descriptors(const struct proxy *proxy)
{
    unsigned count = (unsigned)list_length(&proxy->taps);
    // Each tap has a sink and a control socket. Each worker has one feeder pipe for all taps.
    return count * (mirror_sink_descriptors(proxy->worker_count) + 1) +
           (count ? 2 * proxy->worker_count : 0);
}

static unsigned descriptor_limit(void)
{
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    return (unsigned)MIN(descriptors.rlim_cur, INT_MAX);
}

int capacity_check_listening(const struct proxy *proxy, size_t listening, struct failure *failure)
{
    size_t needed = listening + PROCESS_DESCRIPTORS + MIN_SPARE_DESCRIPTORS +
                    (size_t)proxy->worker_count * WORKER_DESCRIPTORS;
    if (needed <= descriptor_limit())
        return 0;
    return failure_set(failure, -EMFILE,
                       "the port ranges and other binds need %zu sockets, but the descriptor limit "
                       "is %u; raise it to at least %zu with ulimit -n or LimitNOFILE=",
                       listening, descriptor_limit(), needed);
}

void capacity_apply(struct proxy *proxy)
{
    unsigned limit = descriptor_limit();
    // Ranges may take most of the limit, so the shares are parts of what they leave.
    unsigned shared = limit - (unsigned)MIN(proxy->range_descriptors, limit);

    size_t reserved = PROCESS_DESCRIPTORS + proxy->worker_count * WORKER_DESCRIPTORS;
    reserved +=
        pool_budget_set(&proxy->budget, proxy->conf->pipe_size, proxy->worker_count, shared);
    reserved += checker_set_limit(&proxy->upstreams.checker, proxy->conf, shared);
    reserved += proxy->sinks.sinks.by_key.count * mirror_sink_descriptors(proxy->worker_count);
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node)
        reserved += listener->tails != NULL;
    reserved += share_with_requests(proxy, shared);
    reserved += share_with_spare_sockets(proxy, shared);
    reserved += tap_descriptors(proxy);
    reserved += proxy->listening_descriptors;
    reserved += share_with_shadows(proxy, limit - MIN(reserved, limit));

    unsigned allowed = limit > reserved + 2 ? (unsigned)(limit - reserved) / 2 : 1;
    unsigned asked = proxy->conf->max_connections;
    if (asked > allowed)
        log_warn("max-connections is %u, but the descriptor limit of %u leaves room for only %u; "
                 "raise it with ulimit -n or LimitNOFILE=",
                 asked, limit, allowed);
    proxy->max_connections = asked ? MIN(asked, allowed) : allowed;
    limit_sessions(proxy);
}

void capacity_check_buffers(const struct conf *conf)
{
    const struct listen_conf *largest = NULL;
    for (size_t i = 0; i < conf->listener_count; i++)
        if (conf->listeners[i].relay.socket_buffer > (largest ? largest->relay.socket_buffer : 0))
            largest = &conf->listeners[i];
    if (!largest)
        return;
    // The kernel doubles a size after it has capped it.
    uint64_t needed = largest->relay.socket_buffer / 2;
    uint64_t cap = MIN(file_read_number("/proc/sys/net/core/rmem_max", needed),
                       file_read_number("/proc/sys/net/core/wmem_max", needed));
    if (cap < needed)
        log_warn("listen %s: the kernel cuts socket-buffer down to %" PRIu64 " bytes; raise "
                 "net.core.rmem_max and net.core.wmem_max to %" PRIu64,
                 largest->name, 2 * cap, needed);
}
