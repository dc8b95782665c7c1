#include "spliced/proxy/plan.h"

#include <errno.h>
#include <ifaddrs.h>

#include "proxy/limits/capacity.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/recent/tail_observer.h"
#include "spliced/proxy/udp/udp.h"

struct planned_sink {
    const struct sink_conf *conf;
    struct mirror_sink *opened; // new, and not yet in the registry
    struct sink *sink;
};

static bool sends_to(const struct listen_conf *listener, const struct upstream_conf *upstream)
{
    const struct target_conf *target;
    for (size_t at = 0; (target = listen_target(listener, at)); at++)
        if (target->upstream == upstream)
            return true;
    return false;
}

// Whether some port of the upstream's listeners, once shifted, leads back to one of them.
static bool shift_loops_back(const struct plan *plan, const struct upstream_conf *upstream,
                             struct address address, struct port_shift shift)
{
    uint8_t shifted[2][(UINT16_MAX + 1) / 8] = {0}; // a bit for each port, of TCP and of UDP
    const struct binding *end = plan->bindings.items + plan->bindings.count;
    for (const struct binding *at = plan->bindings.items; at < end; at++) {
        uint16_t port = port_shifted(address_port(&at->address), shift);
        if (port && sends_to(&plan->conf->listeners[at->listener], upstream))
            shifted[at->transport == TRANSPORT_UDP][port / 8] |= (uint8_t)(1U << port % 8);
    }
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        interfaces = NULL;
    bool loops = false;
    for (const struct binding *at = plan->bindings.items; at < end && !loops; at++) {
        uint16_t port = address_port(&at->address);
        address_set_port(&address, port);
        loops = (shifted[at->transport == TRANSPORT_UDP][port / 8] & 1U << port % 8) &&
                address_reaches_among(&address, &at->address, interfaces) &&
                sends_to(&plan->conf->listeners[at->listener], upstream);
    }
    if (interfaces)
        freeifaddrs(interfaces);
    return loops;
}

static bool loops_back(const struct loop_guard *guard, const struct upstream_conf *upstream,
                       const struct address *address, struct port_shift shift)
{
    const struct plan *plan = CONTAINER_OF(guard, struct plan, loop_guard);
    if (shift.is_set)
        return shift_loops_back(plan, upstream, *address, shift);
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        if (address_port(address) == address_port(&binding->address) &&
            sends_to(&plan->conf->listeners[binding->listener], upstream) &&
            address_reaches(address, &binding->address))
            return true;
    }
    return false;
}

static int resolve_binds(struct plan *plan, size_t index, struct failure *failure)
{
    const struct listen_conf *listener = &plan->conf->listeners[index];
    size_t first = plan->bindings.count;
    for (size_t line = 0; line < listener->bind_count; line++) {
        const struct bind_conf *bind = &listener->binds[line];
        int result =
            bindings_add(&plan->bindings, &bind->address, &plan->proxy->inherited, failure);
        if (result == 0 && bind->address.kind == ADDRESS_UNIX)
            result = socket_access_resolve(&plan->bindings.items[plan->bindings.count - 1].access,
                                           bind, plan->conf->user, failure);
        if (result < 0)
            return failure_prefix(failure, result, "listen %s", listener->name);
    }
    for (size_t i = first; i < plan->bindings.count; i++) {
        struct binding *binding = &plan->bindings.items[i];
        binding->listener = index;
        const char *problem = binding->inherited && binding->transport == TRANSPORT_UDP
                                  ? listen_udp_problem(listener)
                                  : NULL;
        if (problem)
            return failure_set(failure, -EINVAL, "listen %s: systemd:%s is a UDP socket, but %s",
                               listener->name, binding->inherited->name, problem);
    }
    return 0;
}

int plan_new(struct proxy *proxy, struct loaded_conf *loaded_conf, struct plan **plan,
             struct failure *failure)
{
    struct plan *made = calloc(1, sizeof(*made));
    if (!made)
        return failure_out_of_memory(failure);
    *plan = made;
    made->proxy = proxy;
    made->loaded_conf = loaded_conf_hold(loaded_conf);
    const struct conf *conf = made->conf = loaded_conf->conf;
    size_t mirror_count = 0;
    for (size_t i = 0; i < conf->listener_count; i++)
        mirror_count += conf->listeners[i].mirror_count;
    made->sinks = calloc(mirror_count + 1, sizeof(*made->sinks));
    made->server_sources =
        (struct server_source **)calloc(conf->upstream_count + 1, sizeof(struct server_source *));
    made->listener_settings = (struct listener_settings **)calloc(
        conf->listener_count + 1, sizeof(struct listener_settings *));
    if (!made->sinks || !made->server_sources || !made->listener_settings)
        return failure_out_of_memory(failure);
    made->loop_guard.loops_back = loops_back;
    kernel_relay_load(&made->kernel, &proxy->kernel, conf);
    int result = 0;
    for (size_t i = 0; i < conf->listener_count && result == 0; i++)
        result = resolve_binds(made, i, failure);
    return result;
}

// The conf's own checks cannot see that two host names resolve to one address.
static int check_bound_once(const struct plan *plan, struct map *seen, struct binding *binding,
                            struct failure *failure)
{
    const struct binding *first = map_get(seen, binding->listen_socket->entry.key);
    if (first && first->listener != binding->listener)
        return failure_set(failure, -EADDRINUSE, "cannot bind %s: listen %s binds it too",
                           listen_socket_name(binding->listen_socket).text,
                           plan->conf->listeners[first->listener].name);
    return map_put(seen, binding->listen_socket->entry.key, binding) < 0
               ? failure_out_of_memory(failure)
               : 0;
}

// The live sockets count too, since those that the plan drops close only after its commit.
static int check_room_for_ranges(const struct plan *plan, struct failure *failure)
{
    AUTO_CLOSE int ipv6 = socket_open(AF_INET6);
    size_t count = 0;
    bool adds_to_range = false;
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        unsigned cost =
            binding_may_lack(binding, ipv6) ? 0 : listen_socket_cost(plan->proxy, binding);
        count += cost;
        adds_to_range |= cost && binding->is_in_range;
    }
    list_for_each (const struct listen_socket, live, &plan->proxy->listen_sockets.entries,
                   entry.node)
        count += live->socket_count;
    return adds_to_range ? capacity_check_listening(plan->proxy, count, failure) : 0;
}

static bool has_range(const struct plan *plan)
{
    for (size_t i = 0; i < plan->bindings.count; i++)
        if (plan->bindings.items[i].is_in_range)
            return true;
    return false;
}

int plan_bind(struct plan *plan, struct failure *failure)
{
    struct map seen = {0};
    int result = has_range(plan) ? check_room_for_ranges(plan, failure) : 0;
    for (size_t i = 0; i < plan->bindings.count && result == 0; i++) {
        struct binding *binding = &plan->bindings.items[i];
        result = listen_socket_want(plan->proxy, binding, &binding->listen_socket, failure);
        if (result == 0)
            result = check_bound_once(plan, &seen, binding, failure);
        else if (binding_may_lack(binding, result))
            result = 0;
        if (result < 0)
            failure_prefix(failure, result, "listen %s",
                           plan->conf->listeners[binding->listener].name);
    }
    map_free(&seen);
    return result;
}

static int check_same_kind(const struct sink *live, const struct sink_conf *conf,
                           struct failure *failure)
{
    if (live && live->kind != conf->kind)
        return failure_set(failure, -EBUSY,
                           "the mirror %s is open still, so it cannot change between pipe and "
                           "file; give the new one another path",
                           conf->path);
    return 0;
}

static int plan_sink(struct plan *plan, struct map *seen, const struct sink_conf *conf,
                     struct failure *failure)
{
    if (!mirror_is_capture(conf->kind) || map_get(seen, conf->path))
        return 0;
    struct planned_sink *planned = &plan->sinks[plan->sink_count++];
    planned->conf = conf;
    if (map_put(seen, conf->path, planned) < 0)
        return failure_out_of_memory(failure);
    const struct sink *live = sink_set_find(&plan->proxy->sinks, conf->path);
    if (live)
        return check_same_kind(live, conf, failure);
    // A sink that is still finishing may have this path open.
    sink_set_close_finishing(&plan->proxy->sinks);
    return mirror_sink_open(conf, plan->proxy->worker_count, &planned->opened, failure);
}

int plan_open_sinks(struct plan *plan, struct failure *failure)
{
    struct map seen = {0};
    int result = 0;
    for (size_t i = 0; i < plan->conf->listener_count; i++) {
        const struct listen_conf *listener = &plan->conf->listeners[i];
        for (size_t line = 0; line < listener->mirror_count && result == 0; line++)
            result = plan_sink(plan, &seen, &listener->mirrors[line].sink, failure);
    }
    map_free(&seen);
    return result;
}

static int want_sink(struct sink_set *set, struct planned_sink *planned)
{
    struct mirror_sink *opened = planned->opened;
    planned->opened = NULL;
    if (opened && sink_set_add(set, planned->conf, opened) < 0)
        return -ENOMEM;
    planned->sink = sink_set_find(set, planned->conf->path);
    planned->sink->entry.wanted++;
    return 0;
}

static int check_transparency(const struct conf *conf, struct failure *failure)
{
    for (size_t i = 0; i < conf->upstream_count; i++) {
        if (!upstream_is_transparent(&conf->upstreams[i]))
            continue;
        AUTO_CLOSE int fd = socket_open(AF_INET);
        if (fd < 0 || socket_make_transparent(fd, AF_INET) != -EPERM)
            return 0;
        return failure_set(failure, -EPERM,
                           "upstream %s: source client needs CAP_NET_RAW; start, or restart, as "
                           "root or with that capability",
                           conf->upstreams[i].name);
    }
    return 0;
}

int plan_check(struct plan *plan, struct failure *failure)
{
    int result = check_transparency(plan->conf, failure);
    for (size_t i = 0; i < plan->conf->listener_count; i++) {
        const struct listen_conf *listener = &plan->conf->listeners[i];
        for (size_t line = 0; line < listener->mirror_count && result == 0; line++) {
            const struct sink_conf *sink = &listener->mirrors[line].sink;
            if (mirror_is_capture(sink->kind))
                result =
                    check_same_kind(sink_set_find(&plan->proxy->sinks, sink->path), sink, failure);
        }
    }
    return result;
}

static int note_transports(struct plan *plan, struct failure *failure)
{
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        struct listener_settings *settings = plan->listener_settings[binding->listener];
        if (binding->transport == TRANSPORT_UDP)
            plan->serves_udp = settings->serves_udp = true;
        else
            plan->serves_streams = settings->serves_streams = true;
    }
    return plan->serves_udp && udp_prepare_workers(plan->proxy) < 0 ? failure_out_of_memory(failure)
                                                                    : 0;
}

int plan_build(struct plan *plan, struct failure *failure)
{
    const struct conf *conf = plan->conf;
    int result = check_transparency(conf, failure);
    if (result == 0 && plan->sink_count)
        result = proxy_open_feeders(plan->proxy, failure);
    if (result < 0)
        return result;
    for (size_t i = 0; i < plan->sink_count; i++)
        if (want_sink(&plan->proxy->sinks, &plan->sinks[i]) < 0)
            return failure_out_of_memory(failure);
    for (size_t i = 0; i < conf->upstream_count; i++) {
        plan->server_sources[i] =
            server_source_prepare(&plan->proxy->upstreams, &conf->upstreams[i],
                                  plan->loaded_conf->upstreams[i], &plan->loop_guard);
        if (!plan->server_sources[i])
            return failure_out_of_memory(failure);
    }
    for (size_t i = 0; i < conf->listener_count; i++) {
        plan->listener_settings[i] =
            listener_settings_new(plan->proxy, plan->loaded_conf, &conf->listeners[i]);
        if (!plan->listener_settings[i])
            return failure_out_of_memory(failure);
    }
    result = note_transports(plan, failure);
    for (size_t i = 0; i < plan->bindings.count && result == 0; i++)
        if (plan->bindings.items[i].listen_socket)
            result = listen_socket_listen(plan->bindings.items[i].listen_socket, failure);
    return result;
}

static void serve_listen_sockets(struct worker *worker, void *argument)
{
    const struct plan *plan = argument;
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        if (binding->listen_socket)
            listen_socket_serve(binding->listen_socket, worker,
                                plan->listener_settings[binding->listener]);
    }
}

void plan_start_accepting(struct plan *plan)
{
    proxy_call_workers(plan->proxy, serve_listen_sockets, plan);
}

static void give_sockmap(struct worker *worker, void *map)
{
    worker->relay.sockmap = map;
}

void plan_commit(struct plan *plan)
{
    struct proxy *proxy = plan->proxy;
    for (size_t i = 0; i < plan->sink_count; i++)
        mirror_sink_commit(plan->sinks[i].sink->mirror, plan->sinks[i].conf);
    resolver_configure(proxy->upstreams.resolver, plan->conf);
    for (size_t i = 0; i < plan->conf->upstream_count; i++)
        server_source_commit(plan->server_sources[i]);
    for (size_t i = 0; i < plan->conf->listener_count; i++)
        plan->listener_settings[i]->listener->serves_udp = plan->listener_settings[i]->serves_udp;
    proxy->conf = plan->conf;
    proxy->serves_streams = plan->serves_streams;
    proxy->listening_descriptors = 0;
    proxy->range_descriptors = 0;
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        if (!binding->listen_socket)
            continue;
        listen_socket_commit(binding->listen_socket, &binding->access,
                             &plan->listener_settings[binding->listener]->relay);
        proxy->listening_descriptors += binding->listen_socket->socket_count;
        if (binding->is_in_range)
            proxy->range_descriptors += binding->listen_socket->socket_count;
        binding->listen_socket->listener = binding->listener;
    }
    if (plan->kernel.map)
        proxy_call_workers(proxy, give_sockmap, plan->kernel.map);
    kernel_relay_commit(&proxy->kernel, &plan->kernel);
    tail_stores_commit(proxy);
    capacity_apply(proxy);
    capacity_check_buffers(plan->conf);
    if (!plan->defers_accepting)
        plan_start_accepting(plan);

    struct plan *retired = proxy->plan;
    proxy->plan = plan;
    plan_free(retired);
    proxy_sweep(proxy);
}

static bool replaces(const struct listen_socket *other, const struct listen_socket *old)
{
    return other->entry.wanted > 0 &&
           listen_socket_overlaps(old, other->transport, &other->address);
}

static struct listener_settings *find_settings(const struct listen_socket *old,
                                               const struct endpoint *local, void *argument)
{
    const struct plan *plan = argument;
    struct list *near = listen_sockets_near(plan->proxy, &old->address);
    list_for_each (const struct listen_socket, other, near, port_node) {
        struct endpoint bound = endpoint_of(&other->address);
        if (replaces(other, old) &&
            (endpoint_is_wildcard(&bound) || memcmp(bound.ip, local->ip, sizeof(bound.ip)) == 0))
            return plan->listener_settings[other->listener];
    }
    return NULL;
}

static bool has_moved(const struct plan *plan, const struct listen_socket *old)
{
    if (old->entry.wanted > 0 || old->is_inherited || !listen_socket_is_tcp(old))
        return false;
    struct list *near = listen_sockets_near(plan->proxy, &old->address);
    list_for_each (const struct listen_socket, other, near, port_node)
        if (replaces(other, old))
            return true;
    return false;
}

static void empty_moved_queues(struct worker *worker, void *argument)
{
    struct plan *plan = argument;
    list_for_each (struct listen_socket, old, &plan->proxy->listen_sockets.entries, entry.node)
        if (has_moved(plan, old))
            acceptor_empty_queue(&old->acceptors[worker->index], find_settings, plan);
}

void plan_accept_from_moved_sockets(struct plan *plan)
{
    proxy_call_workers(plan->proxy, empty_moved_queues, plan);
}

void plan_close_listen_sockets(struct plan *plan)
{
    for (size_t i = 0; i < plan->bindings.count; i++) {
        if (plan->bindings.items[i].listen_socket)
            plan->bindings.items[i].listen_socket->entry.wanted--;
        plan->bindings.items[i].listen_socket = NULL;
    }
    listen_sockets_close_unwanted(plan->proxy);
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    plan_close_listen_sockets(plan);
    for (size_t i = 0; plan->listener_settings && i < plan->conf->listener_count; i++)
        listener_settings_retire(plan->listener_settings[i]);
    for (size_t i = 0; plan->server_sources && i < plan->conf->upstream_count; i++)
        server_source_free(plan->server_sources[i]);
    for (size_t i = 0; i < plan->sink_count; i++)
        mirror_sink_close(plan->sinks[i].opened, clock_now() + SECOND);
    for (size_t i = 0; i < plan->sink_count; i++)
        if (plan->sinks[i].sink)
            plan->sinks[i].sink->entry.wanted--;
    kernel_relay_free(&plan->kernel);
    loaded_conf_drop(plan->loaded_conf);
    free((void *)plan->listener_settings);
    free((void *)plan->server_sources);
    free(plan->sinks);
    free(plan->bindings.items);
    free(plan);
}
