// Listen sockets are kept in a registry, by transport and address, and not by the block that names
// them. So a reload passes them to the new conf, and no client is refused in between.
//
// For TCP, each worker has its own socket (SO_REUSEPORT), and the kernel spreads the clients. All
// workers share a unix socket, one that systemd passed, and each port of a range. A port that moves
// into or out of a range keeps the sockets that it has, since closing one could reset a client.
//
// A reload may move a port between one address and the wildcard. The old and the new socket then
// overlap for a moment. The new one is bound at once, but listens only when the plan is built.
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
    list_remove(&listen_socket->port_node);
    socket_file_remove(&listen_socket->address, listen_socket->file_inode);
    for (unsigned i = 0; i < listen_socket->socket_count; i++)
        close(listen_socket->acceptors[i].readable.fd);
    free(listen_socket);
}

void listen_socket_registry_init(struct proxy *proxy)
{
    registry_init(&proxy->listen_sockets, destroy_listen_socket);
    for (size_t i = 0; i < PORT_BUCKETS; i++)
        list_init(&proxy->listen_sockets_by_port[i]);
}

struct list *listen_sockets_near(struct proxy *proxy, const struct address *address)
{
    return &proxy->listen_sockets_by_port[address_port(address) % PORT_BUCKETS];
}

// `inherited_fd` is -1 for a socket that spliced opens itself.
static struct address_text name_of(const struct address *address, int inherited_fd)
{
    struct address_text name = address_text(address);
    if (inherited_fd >= 0)
        snprintf(name.text, sizeof(name.text), "inherited socket %d", inherited_fd);
    return name;
}

struct address_text listen_socket_name(const struct listen_socket *listen_socket)
{
    return name_of(&listen_socket->address,
                   listen_socket->is_inherited ? listen_socket->acceptors[0].readable.fd : -1);
}

struct socket_key {
    char text[sizeof(struct address_text) + 16];
};

static struct socket_key key_of(enum transport transport, struct address_text name)
{
    struct socket_key key;
    snprintf(key.text, sizeof(key.text), "%d %s", transport, name.text);
    return key;
}

static struct socket_key key_of_binding(const struct binding *binding)
{
    return key_of(binding->transport,
                  name_of(&binding->address, binding->inherited ? binding->inherited->fd : -1));
}

static bool wants_shared_socket(const struct binding *binding)
{
    return binding->inherited || binding->transport == TRANSPORT_UNIX || binding->is_in_range;
}

unsigned listen_socket_cost(const struct proxy *proxy, const struct binding *binding)
{
    if (binding->inherited || registry_find(&proxy->listen_sockets, key_of_binding(binding).text))
        return 0;
    return wants_shared_socket(binding) ? 1 : proxy->worker_count;
}

// Destroys the listen socket when out of memory.
static int add_to_registry(struct proxy *proxy, struct listen_socket *listen_socket,
                           const char *key)
{
    list_append(listen_sockets_near(proxy, &listen_socket->address), &listen_socket->port_node);
    return registry_add(&proxy->listen_sockets, &listen_socket->entry, key);
}

static bool overlaps_own_socket(struct proxy *proxy, const struct listen_socket *made)
{
    struct list *near = listen_sockets_near(proxy, &made->address);
    list_for_each (const struct listen_socket, listen_socket, near, port_node)
        if (listen_socket_overlaps(listen_socket, made->transport, &made->address))
            return true;
    return false;
}

static int bind_sockets(struct proxy *proxy, struct listen_socket *listen_socket, bool *overlaps)
{
    int result = socket_try_bind(&listen_socket->address);
    *overlaps = result == -EADDRINUSE && overlaps_own_socket(proxy, listen_socket);
    if (result < 0 && !*overlaps)
        return result;
    int fd = -1;
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        if (i == 0 || !listen_socket->is_shared) {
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
    // This happens if root bound the file for an earlier conf, and `user` could not remove it.
    if (result == -EADDRINUSE && is_in_read_only_folder(&listen_socket->address))
        return failure_set(failure, result,
                           "cannot bind %s: a socket is there already, in a folder that this user "
                           "cannot write; choose another folder, or restart as root",
                           address_text(&listen_socket->address).text);
    if (result < 0)
        return socket_explain_bind(&listen_socket->address, result, failure);
    if (listen_socket->file_inode)
        result = socket_access_set(&listen_socket->address, &listen_socket->access, failure);
    // Listening now would take clients from the live socket, for a reload that may yet fail.
    return result < 0 || overlaps ? result : listen_socket_listen(listen_socket, failure);
}

static struct listen_socket *new_listen_socket(const struct proxy *proxy, enum transport transport,
                                               const struct address *address)
{
    struct listen_socket *listen_socket =
        calloc(1, sizeof(*listen_socket) + proxy->worker_count * sizeof(struct acceptor));
    if (!listen_socket)
        return NULL;
    listen_socket->transport = transport;
    listen_socket->address = *address;
    return listen_socket;
}

int listen_socket_adopt(struct proxy *proxy, enum transport transport,
                        const struct address *address, ino_t file_inode,
                        const struct socket_access *access, bool is_shared, const int *fds)
{
    struct listen_socket *listen_socket = new_listen_socket(proxy, transport, address);
    if (!listen_socket)
        return -ENOMEM;
    listen_socket->is_shared = is_shared;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        acceptor_init(&listen_socket->acceptors[i], listen_socket, proxy->workers[i],
                      fds[is_shared ? 0 : i]);
    struct socket_key key = key_of(transport, listen_socket_name(listen_socket));
    if (add_to_registry(proxy, listen_socket, key.text) < 0)
        return -ENOMEM;
    // Take ownership last. After a failure, the rollback needs the sockets and the file intact.
    listen_socket->file_inode = file_inode;
    listen_socket->access = *access;
    listen_socket->socket_count = is_shared ? 1 : proxy->worker_count;
    return 0;
}

int listen_socket_want(struct proxy *proxy, const struct binding *binding,
                       struct listen_socket **listen_socket, struct failure *failure)
{
    const struct address *address = &binding->address;
    int inherited_fd = binding->inherited ? binding->inherited->fd : -1;
    struct socket_key key = key_of_binding(binding);
    struct registry_entry *entry = registry_find(&proxy->listen_sockets, key.text);
    if (!entry) {
        struct listen_socket *made = new_listen_socket(proxy, binding->transport, address);
        if (!made)
            return failure_out_of_memory(failure);
        entry = &made->entry;
        made->is_inherited = binding->inherited != NULL;
        made->is_shared = wants_shared_socket(binding);
        for (unsigned i = 0; made->is_inherited && i < proxy->worker_count; i++)
            acceptor_init(&made->acceptors[i], made, proxy->workers[i], inherited_fd);
        made->access = binding->access;
        int result = made->is_inherited ? 0 : open_sockets(proxy, made, failure);
        if (result < 0) {
            destroy_listen_socket(entry);
            return result;
        }
        if (add_to_registry(proxy, made, key.text) < 0)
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

// Restores the default buffer sizes, and lets the kernel tune them again.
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

// Set on the listening sockets, since the TCP handshake fixes the first window and its scale.
static void set_buffers(struct listen_socket *listen_socket, uint64_t size)
{
    if (!listen_socket_is_tcp(listen_socket) || listen_socket->is_inherited)
        return;
    for (unsigned i = 0; size && i < listen_socket->socket_count; i++)
        socket_limit_buffers(listen_socket->acceptors[i].readable.fd, size);
    // After an upgrade, only the socket itself knows whether its buffers were limited.
    if (!size &&
        (listen_socket->socket_buffer ||
         option_of(listen_socket->acceptors[0].readable.fd, SO_BUF_LOCK)) &&
        unlimit_buffers(listen_socket) < 0)
        log_warn("%s: this kernel cannot undo socket-buffer; restart to get its own sizes back",
                 listen_socket_name(listen_socket).text);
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
