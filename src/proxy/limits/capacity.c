#include "proxy/limits/capacity.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>

#include "spliced/base/file.h"
#include "spliced/proxy/observe/tap.h"
#include "spliced/proxy/shadow/shadow.h"
#include "spliced/proxy/worker.h"

// Standard streams, the main loop, logs, DNS, the listening sockets of control and metrics, and
// files that are open for a moment.
#define PROCESS_DESCRIPTORS 32
// epoll, eventfd, timerfd and the mirror's feeder.
#define WORKER_DESCRIPTORS 6

// Without max-connections, shadows get one descriptor in so many.
#define SHADOW_SHARE 8

// Clients of the control socket get one descriptor in so many, and so do those of the metrics port.
#define REQUEST_SHARE 32
#define FEWEST_REQUESTS 6
#define MAX_REQUESTS 48

static size_t share_with_requests(const struct plan *plan, unsigned limit)
{
    const struct conf *conf = plan->conf;
    plan->proxy->max_requests = MIN(MAX(limit / REQUEST_SHARE, FEWEST_REQUESTS), MAX_REQUESTS);
    bool has_control = !conf->control || strcmp(conf->control, "off") != 0;
    return (size_t)(has_control + (conf->metrics != NULL)) * plan->proxy->max_requests;
}

// Sets the limit of shadows, given the descriptors that they and connections have between them.
// Returns how many of those connections cannot count on.
static size_t share_with_shadows(const struct plan *plan, size_t available)
{
    struct proxy *proxy = plan->proxy;
    bool has_shadows = false;
    for (size_t i = 0; i < plan->conf->listener_count; i++)
        has_shadows |= plan->listener_settings[i]->shadow_count > 0;
    size_t asked = 2 * (size_t)plan->conf->max_connections;
    size_t share = asked ? available - MIN(asked, available) : available / SHADOW_SHARE;
    size_t pipes = (size_t)proxy->worker_count * WORKER_SHADOW_DESCRIPTORS;
    proxy->max_shadows = has_shadows && share > pipes ? (unsigned)(share - pipes) : 0;
    if (has_shadows && proxy->max_shadows == 0)
        log_warn(
            "the descriptor limit leaves no room for shadows; raise it, or lower max-connections");
    // Those of an earlier conf live on.
    size_t max = MAX(proxy->max_shadows, proxy->shadows_open);
    return max ? max + pipes : 0;
}

void capacity_apply(const struct plan *plan)
{
    struct proxy *proxy = plan->proxy;
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    unsigned limit = (unsigned)MIN(descriptors.rlim_cur, INT_MAX);

    size_t reserved = PROCESS_DESCRIPTORS + proxy->worker_count * WORKER_DESCRIPTORS;
    reserved += pool_budget_set(&proxy->budget, plan->conf->pipe_size, proxy->worker_count, limit);
    reserved += checker_set_limit(&proxy->upstreams.checker, plan->conf, limit);
    reserved += proxy->sinks.sinks.by_key.count * mirror_sink_descriptors(proxy->worker_count);
    reserved += share_with_requests(plan, limit);
    reserved += tap_descriptors(proxy);
    for (size_t i = 0; i < plan->bindings.count; i++)
        reserved += plan->bindings.items[i].listen_socket
                        ? plan->bindings.items[i].listen_socket->socket_count
                        : 0;
    reserved += share_with_shadows(plan, limit - MIN(reserved, limit));

    unsigned allowed = limit > reserved + 2 ? (unsigned)(limit - reserved) / 2 : 1;
    unsigned asked = plan->conf->max_connections;
    if (asked > allowed)
        log_warn("max-connections is %u, but the descriptor limit of %u leaves room for only %u; "
                 "raise it with ulimit -n or LimitNOFILE=",
                 asked, limit, allowed);
    proxy->max_connections = asked ? MIN(asked, allowed) : allowed;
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
