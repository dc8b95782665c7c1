#include "spliced/proxy/listen/listen_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>

#include "spliced/base/socket.h"
#include "spliced/proxy/proxy.h"

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 // since Linux 5.14
#endif

static void destroy_listen_socket(struct registry_entry *entry)
{
    struct listen_socket *listen_socket = CONTAINER_OF(entry, struct listen_socket, entry);
    socket_file_remove(&listen_socket->address, listen_socket->file_inode);
    for (unsigned i = 0; i < listen_socket->socket_count; i++)
        close(listen_socket->acceptors[i].readable.fd);
    free(listen_socket);
}

void listen_socket_registry_init(struct registry *listen_sockets)
{
    registry_init(listen_sockets, destroy_listen_socket);
}

// A reload may move a port between one address and the wildcard, and both are open for a moment.
static bool overlaps_own_port(const struct proxy *proxy, const struct address *address)
{
    list_for_each (const struct listen_socket, listen_socket, &proxy->listen_sockets.entries,
                   entry.node)
        if (address_overlaps(&listen_socket->address, address))
            return true;
    return false;
}

static int bind_sockets(struct proxy *proxy, struct listen_socket *listen_socket, bool *overlaps)
{
    int result = socket_try_bind(&listen_socket->address);
    *overlaps = result == -EADDRINUSE && overlaps_own_port(proxy, &listen_socket->address);
    if (result < 0 && !*overlaps)
        return result;
    int fd = -1;
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        if (i == 0 || listen_socket_is_tcp(listen_socket)) {
            fd = socket_bind(&listen_socket->address,
                             socket_access_first_mode(&listen_socket->access));
            if (fd < 0)
                return fd;
            listen_socket->socket_count++;
        }
        acceptor_init(&listen_socket->acceptors[i], listen_socket, proxy->workers[i], fd);
    }
    listen_socket->file_inode = socket_file_inode(&listen_socket->address);
    return 0;
}

static bool is_in_read_only_folder(const struct address *address)
{
    struct address copy = *address;
    return socket_file_inode(address) &&
           faccessat(AT_FDCWD, dirname(copy.local.sun_path), W_OK, AT_EACCESS) < 0;
}

static int open_sockets(struct proxy *proxy, struct listen_socket *listen_socket,
                        struct failure *failure)
{
    bool overlaps;
    int result = bind_sockets(proxy, listen_socket, &overlaps);
    // As when root bound it for an earlier conf, and `user` could not remove it.
    if (result == -EADDRINUSE && is_in_read_only_folder(&listen_socket->address))
        return failure_set(failure, result,
                           "cannot bind %s: a socket is there already, in a folder that this user "
                           "cannot write; choose another folder, or restart as root",
                           address_text(&listen_socket->address).text);
    if (result < 0)
        return socket_explain_bind(&listen_socket->address, result, failure);
    if (listen_socket->file_inode)
        result = socket_access_set(&listen_socket->address, &listen_socket->access, failure);
    // Listening now would take clients from the live port, for a reload that may yet fail.
    return result < 0 || overlaps ? result : listen_socket_listen(listen_socket, failure);
}

static struct listen_socket *new_listen_socket(const struct proxy *proxy,
                                               const struct address *address)
{
    struct listen_socket *listen_socket =
        calloc(1, sizeof(*listen_socket) + proxy->worker_count * sizeof(struct acceptor));
    if (listen_socket)
        listen_socket->address = *address;
    return listen_socket;
}

int listen_socket_adopt(struct proxy *proxy, const struct address *address, ino_t file_inode,
                        const struct socket_access *access, const int *fds)
{
    struct listen_socket *listen_socket = new_listen_socket(proxy, address);
    if (!listen_socket)
        return -ENOMEM;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        acceptor_init(&listen_socket->acceptors[i], listen_socket, proxy->workers[i],
                      fds[listen_socket_is_tcp(listen_socket) ? i : 0]);
    if (registry_add(&proxy->listen_sockets, &listen_socket->entry, address_text(address).text) < 0)
        return -ENOMEM;
    // Only now, since after a failure the earlier program wants them back.
    listen_socket->file_inode = file_inode;
    listen_socket->access = *access;
    listen_socket->socket_count = listen_socket_is_tcp(listen_socket) ? proxy->worker_count : 1;
    return 0;
}

int listen_socket_want(struct proxy *proxy, const struct binding *binding,
                       struct listen_socket **listen_socket, struct failure *failure)
{
    const struct address *address = &binding->address;
    struct address_text key = address_text(address);
    if (binding->inherited)
        snprintf(key.text, sizeof(key.text), "inherited socket %d", binding->inherited->fd);
    struct registry_entry *entry = registry_find(&proxy->listen_sockets, key.text);
    if (!entry) {
        struct listen_socket *made = new_listen_socket(proxy, address);
        if (!made)
            return failure_out_of_memory(failure);
        entry = &made->entry;
        made->is_inherited = binding->inherited != NULL;
        for (unsigned i = 0; made->is_inherited && i < proxy->worker_count; i++)
            acceptor_init(&made->acceptors[i], made, proxy->workers[i], binding->inherited->fd);
        made->access = binding->access;
        int result = made->is_inherited ? 0 : open_sockets(proxy, made, failure);
        if (result < 0) {
            destroy_listen_socket(entry);
            return result;
        }
        if (registry_add(&proxy->listen_sockets, entry, key.text) < 0)
            return failure_out_of_memory(failure);
    }
    entry->wanted++;
    *listen_socket = CONTAINER_OF(entry, struct listen_socket, entry);
    return socket_access_check_change(address, (*listen_socket)->file_inode,
                                      &(*listen_socket)->access, &binding->access, failure);
}

int listen_socket_listen(struct listen_socket *listen_socket, struct failure *failure)
{
    for (unsigned i = 0; i < listen_socket->socket_count; i++) {
        int result = socket_start_listening(listen_socket->acceptors[i].readable.fd);
        if (result < 0)
            return socket_explain_bind(&listen_socket->address, result, failure);
    }
    return 0;
}

static void set_keepalive(struct listen_socket *listen_socket, nanoseconds keepalive)
{
    if (!listen_socket_is_tcp(listen_socket) || listen_socket->keepalive == keepalive)
        return;
    listen_socket->keepalive = keepalive;
    for (unsigned i = 0; i < listen_socket->socket_count; i++)
        socket_set_keepalive(listen_socket->acceptors[i].readable.fd, keepalive);
}

static int option_of(int fd, int option)
{
    int value = 0;
    getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

// Gives the sockets a new socket's sizes, and lets the kernel tune them again.
static int unlimit_buffers(const struct listen_socket *listen_socket)
{
    AUTO_CLOSE int fresh = socket_open(listen_socket->address.any.sa_family);
    int result = 0;
    for (unsigned i = 0; i < listen_socket->socket_count && result == 0; i++) {
        int fd = listen_socket->acceptors[i].readable.fd;
        if (fresh >= 0) {
            socket_set(fd, SOL_SOCKET, SO_RCVBUF, option_of(fresh, SO_RCVBUF) / 2);
            socket_set(fd, SOL_SOCKET, SO_SNDBUF, option_of(fresh, SO_SNDBUF) / 2);
        }
        result = socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
    }
    return result;
}

// On the listening sockets, since the handshake fixes the first window and its scale.
static void set_buffers(struct listen_socket *listen_socket, uint64_t size)
{
    if (!listen_socket_is_tcp(listen_socket) || listen_socket->is_inherited)
        return;
    for (unsigned i = 0; size && i < listen_socket->socket_count; i++)
        socket_limit_buffers(listen_socket->acceptors[i].readable.fd, size);
    // After an upgrade, only the socket knows.
    if (!size &&
        (listen_socket->socket_buffer ||
         option_of(listen_socket->acceptors[0].readable.fd, SO_BUF_LOCK)) &&
        unlimit_buffers(listen_socket) < 0)
        log_warn("%s: this kernel cannot undo socket-buffer; restart to get its own sizes back",
                 listen_socket->entry.key);
    listen_socket->socket_buffer = size;
}

static void set_access(struct listen_socket *listen_socket, const struct socket_access *access)
{
    struct failure failure;
    if (socket_access_change(&listen_socket->address, listen_socket->file_inode,
                             &listen_socket->access, access, &failure) < 0)
        log_error("%s", failure.message);
    else
        listen_socket->access = *access;
}

void listen_socket_commit(struct listen_socket *listen_socket, const struct socket_access *access,
                          const struct relay_conf *relay)
{
    set_access(listen_socket, access);
    set_keepalive(listen_socket, relay->keepalive);
    set_buffers(listen_socket, relay->socket_buffer);
}
