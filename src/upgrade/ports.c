// Listening sockets stay open through the exec, so clients that come meanwhile wait in their
// queues.
#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/proxy/connection.h"
#include "spliced/proxy/plan.h"
#include "spliced/proxy/port.h"
#include "spliced/upgrade/restore.h"

// New clients go on arriving while a queue is emptied.
#define MOST_LAST_CLIENTS 65536

static void carry_port(struct carrier *carrier, struct address *address, ino_t *file_inode,
                       struct socket_access *access)
{
    carry_address(carrier, "address", address);
    *file_inode = (ino_t)carry_number(carrier, "inode", *file_inode, UINT64_MAX);
    if ((access->has_mode = carry_flag(carrier, "has_mode", access->has_mode)))
        access->mode = (mode_t)carry_number(carrier, "mode", access->mode, 0777);
    if ((access->has_owner = carry_flag(carrier, "has_owner", access->has_owner)))
        carry_unsigned(carrier, "owner", &access->owner);
    if ((access->has_group = carry_flag(carrier, "has_group", access->has_group)))
        carry_unsigned(carrier, "group", &access->group);
}

static void carry_socket(struct carrier *carrier, int *fd)
{
    carry_descriptor(carrier, "fd", fd);
    if (*fd < 0)
        carrier_refuse(carrier, "fd");
}

static void carry_systemd_socket(struct carrier *carrier, const char **name, int *fd)
{
    carry_name(carrier, "name", name);
    carry_socket(carrier, fd);
}

void save_ports(struct proxy *proxy, struct carrier *carrier)
{
    for (size_t i = 0; i < proxy->inherited.count; i++) {
        const char *name = proxy->inherited.sockets[i].name;
        carrier_begin(carrier, "systemd_socket");
        carry_systemd_socket(carrier, &name, &proxy->inherited.sockets[i].fd);
        carrier_end(carrier);
    }
    list_for_each (struct port, port, &proxy->ports.entries, entry.node) {
        if (port->is_inherited)
            continue;
        carrier_begin(carrier, "port");
        carry_port(carrier, &port->address, &port->file_inode, &port->access);
        carrier_end(carrier);
        for (unsigned i = 0; i < port->socket_count; i++) {
            carrier_begin(carrier, "port_socket");
            carry_socket(carrier, &port->acceptors[i].readable.fd);
            carrier_end(carrier);
        }
    }
}

int load_systemd_socket(struct restore *restore, struct carrier *carrier)
{
    const char *name = NULL;
    int fd = -1;
    carry_systemd_socket(carrier, &name, &fd);
    if (carrier->bad_key || restore->is_trial)
        return 0;
    carrier->record->is_adopted = true;
    return inherited_add(&restore->proxy->inherited, fd, name, strlen(name));
}

int load_port(struct restore *restore, struct carrier *carrier)
{
    struct proxy *proxy = restore->proxy;
    struct address address;
    ino_t file_inode = 0;
    struct socket_access access = {0};
    carry_port(carrier, &address, &file_inode, &access);
    if (carrier->bad_key)
        return 0;
    size_t count = address.any.sa_family == AF_UNIX ? 1 : restore->workers;
    AUTO_FREE int *fds = calloc(count, sizeof(int));
    if (!fds)
        return -ENOMEM;
    const struct state_record *end = restore->state->records + restore->state->record_count;
    size_t found = 0;
    for (struct state_record *at = carrier->record + 1;
         found < count && at < end && !state_record_is(at, "port"); at++) {
        if (!state_record_is(at, "port_socket"))
            continue;
        struct carrier socket = {.record = at};
        carry_socket(&socket, &fds[found]);
        found += !socket.bad_key;
        at->is_adopted = true;
    }
    if (found < count)
        return -EINVAL;
    return restore->is_trial ? 0 : port_adopt(proxy, &address, file_inode, &access, fds);
}

// What now serves the address that a client of the old port dialled, or NULL.
static struct service *find_service(const struct plan *plan, const struct port *old,
                                    const struct endpoint *local)
{
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        if (!binding->port || !address_overlaps(&binding->address, &old->address))
            continue;
        struct endpoint bound = endpoint_of(&binding->address);
        if (endpoint_is_wildcard(&bound) || memcmp(bound.ip, local->ip, sizeof(bound.ip)) == 0)
            return plan->services[binding->listener];
    }
    return NULL;
}

// Returns whether more clients may be taken.
static bool accept_from_old_port(struct worker *worker, const struct port *old)
{
    struct proxy *proxy = worker->proxy;
    struct address peer = {.length = sizeof(peer.local)};
    bool has_place = proxy->connections++ < proxy->max_connections;
    int fd = has_place ? accept4(old->acceptors[worker->index].readable.fd, &peer.any, &peer.length,
                                 SOCK_NONBLOCK | SOCK_CLOEXEC)
                       : -1;
    if (fd < 0) {
        bool was_aborted = has_place && errno == ECONNABORTED;
        acceptors_free_place(worker);
        return was_aborted;
    }
    struct endpoint client = endpoint_of(&peer);
    struct endpoint local = socket_local_endpoint(fd);
    struct service *service = find_service(proxy->plan, old, &local);
    if (!service) {
        socket_reset_on_close(fd, true);
        close(fd);
        acceptors_free_place(worker);
        return true;
    }
    socket_set_keepalive(fd, service->relay.keepalive);
    if (service->relay.socket_buffer)
        socket_limit_buffers(fd, service->relay.socket_buffer);
    connection_open(worker, service, fd, &client, &local);
    return true;
}

static void empty_queue(struct worker *worker, void *old)
{
    for (unsigned i = 0; i < MOST_LAST_CLIENTS && accept_from_old_port(worker, old); i++)
        continue;
}

static bool has_moved(const struct plan *plan, const struct port *port)
{
    if (port->entry.wanted > 0 || port->is_inherited || !port_is_tcp(port))
        return false;
    for (size_t i = 0; i < plan->bindings.count; i++)
        if (address_overlaps(&plan->bindings.items[i].address, &port->address))
            return true;
    return false;
}

void accept_from_moved_ports(struct proxy *proxy)
{
    list_for_each (struct port, port, &proxy->ports.entries, entry.node)
        if (has_moved(proxy->plan, port))
            proxy_call_workers(proxy, empty_queue, port);
}
