#include "spliced/proxy/port.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>

#include "spliced/base/socket.h"
#include "spliced/proxy/proxy.h"

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 // since Linux 5.14
#endif

static void destroy_port(struct registry_entry *entry)
{
    struct port *port = CONTAINER_OF(entry, struct port, entry);
    socket_file_remove(&port->address, port->file_inode);
    for (unsigned i = 0; i < port->socket_count; i++)
        close(port->acceptors[i].readable.fd);
    free(port);
}

void port_registry_init(struct registry *ports)
{
    registry_init(ports, destroy_port);
}

// A reload may move a port between one address and the wildcard, and both are open for a moment.
static bool overlaps_own_port(const struct proxy *proxy, const struct address *address)
{
    list_for_each (const struct port, port, &proxy->ports.entries, entry.node)
        if (address_overlaps(&port->address, address))
            return true;
    return false;
}

static int bind_sockets(struct proxy *proxy, struct port *port, bool *overlaps)
{
    int result = socket_try_bind(&port->address);
    *overlaps = result == -EADDRINUSE && overlaps_own_port(proxy, &port->address);
    if (result < 0 && !*overlaps)
        return result;
    int fd = -1;
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        if (i == 0 || port_is_tcp(port)) {
            fd = socket_bind(&port->address, socket_access_first_mode(&port->access));
            if (fd < 0)
                return fd;
            port->socket_count++;
        }
        acceptor_init(&port->acceptors[i], port, proxy->workers[i], fd);
    }
    port->file_inode = socket_file_inode(&port->address);
    return 0;
}

static bool is_in_read_only_folder(const struct address *address)
{
    struct address copy = *address;
    return socket_file_inode(address) &&
           faccessat(AT_FDCWD, dirname(copy.local.sun_path), W_OK, AT_EACCESS) < 0;
}

static int open_sockets(struct proxy *proxy, struct port *port, struct failure *failure)
{
    bool overlaps;
    int result = bind_sockets(proxy, port, &overlaps);
    // As when root bound it for an earlier conf, and `user` could not remove it.
    if (result == -EADDRINUSE && is_in_read_only_folder(&port->address))
        return failure_set(failure, result,
                           "cannot bind %s: a socket is there already, in a folder that this user "
                           "cannot write; choose another folder, or restart as root",
                           address_text(&port->address).text);
    if (result < 0)
        return socket_explain_bind(&port->address, result, failure);
    if (port->file_inode)
        result = socket_access_set(&port->address, &port->access, failure);
    // Listening now would take clients from the live port, for a reload that may yet fail.
    return result < 0 || overlaps ? result : port_listen(port, failure);
}

static struct port *new_port(const struct proxy *proxy, const struct address *address)
{
    struct port *port = calloc(1, sizeof(*port) + proxy->worker_count * sizeof(struct acceptor));
    if (port)
        port->address = *address;
    return port;
}

int port_adopt(struct proxy *proxy, const struct address *address, ino_t file_inode,
               const struct socket_access *access, const int *fds)
{
    struct port *port = new_port(proxy, address);
    if (!port)
        return -ENOMEM;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        acceptor_init(&port->acceptors[i], port, proxy->workers[i], fds[port_is_tcp(port) ? i : 0]);
    if (registry_add(&proxy->ports, &port->entry, address_text(address).text) < 0)
        return -ENOMEM;
    // Only now, since after a failure the earlier program wants them back.
    port->file_inode = file_inode;
    port->access = *access;
    port->socket_count = port_is_tcp(port) ? proxy->worker_count : 1;
    return 0;
}

int port_want(struct proxy *proxy, const struct binding *binding, struct port **port,
              struct failure *failure)
{
    const struct address *address = &binding->address;
    struct address_text key = address_text(address);
    if (binding->inherited)
        snprintf(key.text, sizeof(key.text), "inherited socket %d", binding->inherited->fd);
    struct registry_entry *entry = registry_find(&proxy->ports, key.text);
    if (!entry) {
        struct port *made = new_port(proxy, address);
        if (!made)
            return failure_out_of_memory(failure);
        entry = &made->entry;
        made->is_inherited = binding->inherited != NULL;
        for (unsigned i = 0; made->is_inherited && i < proxy->worker_count; i++)
            acceptor_init(&made->acceptors[i], made, proxy->workers[i], binding->inherited->fd);
        made->access = binding->access;
        int result = made->is_inherited ? 0 : open_sockets(proxy, made, failure);
        if (result < 0) {
            destroy_port(entry);
            return result;
        }
        if (registry_add(&proxy->ports, entry, key.text) < 0)
            return failure_out_of_memory(failure);
    }
    entry->wanted++;
    *port = CONTAINER_OF(entry, struct port, entry);
    return socket_access_check_change(address, (*port)->file_inode, &(*port)->access,
                                      &binding->access, failure);
}

int port_listen(struct port *port, struct failure *failure)
{
    for (unsigned i = 0; i < port->socket_count; i++) {
        int result = socket_start_listening(port->acceptors[i].readable.fd);
        if (result < 0)
            return socket_explain_bind(&port->address, result, failure);
    }
    return 0;
}

static void set_keepalive(struct port *port, nanoseconds keepalive)
{
    if (!port_is_tcp(port) || port->keepalive == keepalive)
        return;
    port->keepalive = keepalive;
    for (unsigned i = 0; i < port->socket_count; i++)
        socket_set_keepalive(port->acceptors[i].readable.fd, keepalive);
}

static int option_of(int fd, int option)
{
    int value = 0;
    getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

// Gives the sockets a new socket's sizes, and lets the kernel tune them again.
static int unlimit_buffers(const struct port *port)
{
    AUTO_CLOSE int fresh = socket_open(port->address.any.sa_family);
    int result = 0;
    for (unsigned i = 0; i < port->socket_count && result == 0; i++) {
        int fd = port->acceptors[i].readable.fd;
        if (fresh >= 0) {
            socket_set(fd, SOL_SOCKET, SO_RCVBUF, option_of(fresh, SO_RCVBUF) / 2);
            socket_set(fd, SOL_SOCKET, SO_SNDBUF, option_of(fresh, SO_SNDBUF) / 2);
        }
        result = socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
    }
    return result;
}

// On the listening sockets, since the handshake fixes the first window and its scale.
static void set_buffers(struct port *port, uint64_t size)
{
    if (!port_is_tcp(port) || port->is_inherited)
        return;
    for (unsigned i = 0; size && i < port->socket_count; i++)
        socket_limit_buffers(port->acceptors[i].readable.fd, size);
    // After an upgrade, only the socket knows.
    if (!size && (port->socket_buffer || option_of(port->acceptors[0].readable.fd, SO_BUF_LOCK)) &&
        unlimit_buffers(port) < 0)
        log_warn("%s: this kernel cannot undo socket-buffer; restart to get its own sizes back",
                 port->entry.key);
    port->socket_buffer = size;
}

static void set_access(struct port *port, const struct socket_access *access)
{
    struct failure failure;
    if (socket_access_change(&port->address, port->file_inode, &port->access, access, &failure) < 0)
        log_error("%s", failure.message);
    else
        port->access = *access;
}

void port_commit(struct port *port, const struct socket_access *access,
                 const struct relay_conf *relay)
{
    set_access(port, access);
    set_keepalive(port, relay->keepalive);
    set_buffers(port, relay->socket_buffer);
}
