#include "spliced/proxy/listen/binding.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "spliced/base/text.h"

static int add(struct bindings *bindings, struct binding binding, struct failure *failure)
{
    struct binding *items = array_with_room(bindings->items, bindings->count, sizeof(*items));
    if (!items)
        return failure_out_of_memory(failure);
    bindings->items = items;
    bindings->items[bindings->count++] = binding;
    return 0;
}

static int add_name(struct bindings *bindings, const struct address_spec *spec,
                    struct failure *failure)
{
    struct addrinfo *found;
    int status =
        getaddrinfo(spec->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return failure_set(failure, -ENOENT, "cannot resolve %s to bind it: %s", spec->host,
                           gai_strerror(status));
    bool has_v4 = false;
    for (const struct addrinfo *at = found; at; at = at->ai_next)
        has_v4 |= at->ai_family == AF_INET;
    int result = 0;
    for (const struct addrinfo *at = found; at && result == 0; at = at->ai_next) {
        struct binding binding = {.address = address_wildcard(at->ai_family, 0),
                                  .is_optional = has_v4 && at->ai_family == AF_INET6};
        memcpy(&binding.address, at->ai_addr, binding.address.length);
        address_set_port(&binding.address, spec->port);
        result = add(bindings, binding, failure);
    }
    freeaddrinfo(found);
    return result;
}

static int add_inherited(struct bindings *bindings, const char *name,
                         const struct inherited *inherited, struct failure *failure)
{
    size_t count_before = bindings->count;
    AUTO_TEXT struct text names = {0};
    for (size_t i = 0; i < inherited->count; i++) {
        const struct inherited_socket *socket = &inherited->sockets[i];
        text_printf(&names, "%s%s", i ? ", " : "", socket->name);
        if (strcmp(socket->name, name) != 0)
            continue;
        if (!socket->is_usable)
            return failure_set(failure, -EINVAL,
                               "systemd:%s is not a listening stream socket or a UDP socket; use "
                               "ListenStream= with Accept=no, or ListenDatagram= with a port",
                               name);
        struct binding binding = {.address = socket->address, .inherited = socket};
        if (add(bindings, binding, failure) < 0)
            return -ENOMEM;
    }
    if (bindings->count > count_before)
        return 0;
    return failure_set(failure, -ENOENT,
                       "systemd passed no socket named %s (it passed %s); set FileDescriptorName= "
                       "in the socket unit, and restart",
                       name, names.length ? names.data : "none");
}

static int add_first_port(struct bindings *bindings, const struct address_spec *spec,
                          const struct inherited *inherited, struct failure *failure)
{
    if (spec->kind == ADDRESS_NAME)
        return add_name(bindings, spec, failure);
    if (spec->kind == ADDRESS_SYSTEMD)
        return add_inherited(bindings, spec->host, inherited, failure);
    if (spec->kind != ADDRESS_WILDCARD)
        return add(bindings, (struct binding){.address = spec->address}, failure);
    struct binding v4 = {.address = address_wildcard(AF_INET, spec->port)};
    struct binding v6 = {.address = address_wildcard(AF_INET6, spec->port), .is_optional = true};
    int result = add(bindings, v4, failure);
    return result < 0 ? result : add(bindings, v6, failure);
}

int bindings_add(struct bindings *bindings, const struct address_spec *spec,
                 const struct inherited *inherited, struct failure *failure)
{
    size_t first = bindings->count;
    int result = add_first_port(bindings, spec, inherited, failure);
    size_t end = bindings->count;
    for (size_t i = first; i < end; i++) {
        struct binding *binding = &bindings->items[i];
        bool is_udp = binding->inherited ? binding->inherited->is_udp : spec->is_udp;
        binding->transport =
            is_udp ? TRANSPORT_UDP : stream_transport(binding->address.any.sa_family);
    }
    for (size_t i = first; spec->last_port && i < end; i++) {
        bindings->items[i].is_in_range = true;
        struct binding binding = bindings->items[i];
        for (unsigned port = spec->port + 1U; port <= spec->last_port && result == 0; port++) {
            address_set_port(&binding.address, (uint16_t)port);
            result = add(bindings, binding, failure);
        }
    }
    return result;
}

bool binding_may_lack(const struct binding *binding, int error)
{
    return binding->is_optional && (error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL);
}
