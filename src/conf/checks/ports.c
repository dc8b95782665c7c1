// Checks port ranges, and the servers that take the port which the client dialled.
#include "conf/checks/checks.h"

// An upstream's `:*` servers with the lowest and the highest shift. NULL if it has none.
struct shifts {
    const struct server_conf *lowest, *highest;
    const struct listen_conf *checked_for; // the latest listener
};

// The kernel's settings, read when the first range needs them.
struct local_ports {
    struct port_range range; // empty until then
    struct reserved_ports reserved;
};

static void warn_of_local_ports(struct loader *loader, const struct bind_conf *bind,
                                struct local_ports *local)
{
    if (!bind->address.last_port)
        return;
    if (local->range.size == 0) {
        local->range = local_port_range();
        reserved_ports_read(&local->reserved);
    }
    unsigned low = local->range.first;
    unsigned high = low + local->range.size - 1;
    unsigned first = MAX(low, (unsigned)bind->address.port);
    unsigned last = MIN(high, (unsigned)bind->address.last_port);
    if (first <= last && !reserved_ports_cover(&local->reserved, first, last))
        loader_warn(loader, bind->location,
                    "this range overlaps net.ipv4.ip_local_port_range (%u-%u), so an outgoing "
                    "%s may hold a port when it is to be bound; move the range, or list it in "
                    "net.ipv4.ip_local_reserved_ports",
                    low, high, bind->address.is_udp ? "UDP socket" : "connection");
}

static void check_has_check_port(struct loader *loader, const struct upstream_conf *upstream,
                                 const struct server_conf *server)
{
    for (size_t i = 0; i < upstream->check_count && !server->check_port; i++) {
        const struct check_conf *check = &upstream->checks[i];
        if (check->port || !item_is_valid(check))
            continue;
        loader_error(loader, server->location,
                     "a :* server has no port of its own for the check at %s; add port= to the "
                     "check, or check-port= here",
                     loader_location(loader, check->location).text);
        return;
    }
}

static struct shifts check_servers(struct loader *loader, const struct upstream_conf *upstream)
{
    struct shifts shifts = {0};
    for (size_t i = 0; i < upstream->server_count; i++) {
        const struct server_conf *server = &upstream->servers[i];
        if (!server->address.shift.is_set || !item_is_valid(server))
            continue;
        check_has_check_port(loader, upstream, server);
        if (!shifts.lowest || server->address.shift.by < shifts.lowest->address.shift.by)
            shifts.lowest = server;
        if (!shifts.highest || server->address.shift.by > shifts.highest->address.shift.by)
            shifts.highest = server;
    }
    return shifts;
}

static void check_bind(struct loader *loader, const struct bind_conf *bind,
                       const struct shifts *shifts)
{
    const struct address_spec *spec = &bind->address;
    if (spec->kind == ADDRESS_UNIX || spec->kind == ADDRESS_SYSTEMD) {
        loader_error(loader, bind->location,
                     "the :* server at %s needs the port that the client dialled, but %s",
                     loader_location(loader, shifts->lowest->location).text,
                     spec->kind == ADDRESS_UNIX ? "a unix socket has no port"
                                                : "the conf does not give a systemd socket's port");
        return;
    }
    bool is_too_low = !port_shifted(spec->port, shifts->lowest->address.shift);
    if (is_too_low || !port_shifted(address_spec_last_port(spec), shifts->highest->address.shift))
        loader_error(
            loader, bind->location,
            "the server at %s shifts a port of this bind out of the range 1-65535",
            loader_location(loader, (is_too_low ? shifts->lowest : shifts->highest)->location)
                .text);
}

static void check_listener(struct loader *loader, const struct listen_conf *listener,
                           struct shifts *by_upstream, struct local_ports *local)
{
    for (size_t i = 0; i < listener->bind_count; i++)
        if (item_has(&listener->binds[i], "address"))
            warn_of_local_ports(loader, &listener->binds[i], local);
    const struct target_conf *target;
    for (size_t at = 0; (target = listen_target(listener, at)); at++) {
        if (!target->upstream)
            continue;
        struct shifts *shifts = &by_upstream[target->upstream - loader->conf->upstreams];
        if (!shifts->lowest || shifts->checked_for == listener)
            continue;
        shifts->checked_for = listener;
        for (size_t i = 0; i < listener->bind_count; i++)
            if (item_has(&listener->binds[i], "address") &&
                (!listener->binds[i].address.is_udp || listen_target_takes_udp(listener, at)))
                check_bind(loader, &listener->binds[i], shifts);
    }
}

void check_ports(struct loader *loader)
{
    const struct conf *conf = loader->conf;
    struct shifts *shifts = arena_take(&loader->scratch, conf->upstream_count * sizeof(*shifts));
    if (!shifts)
        return;
    for (size_t i = 0; i < conf->upstream_count; i++)
        shifts[i] = check_servers(loader, &conf->upstreams[i]);
    struct local_ports local = {0};
    for (size_t i = 0; i < conf->listener_count; i++)
        check_listener(loader, &conf->listeners[i], shifts, &local);
}
