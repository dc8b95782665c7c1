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

#include "proxy/listen/udp_listen_socket.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/proxy.h"
#include "spliced/relay/datagram/options.h"

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 // since Linux 5.14
#endif

static void destroy_listen_socket(struct registry_entry *entry)
{
    struct listen_socket *listen_socket = CONTAINER_OF(entry, struct listen_socket, entry);
    list_remove(&listen_socket->port_node);
    socket_file_remove(&listen_socket->address, listen_socket->file_inode);
    for (unsigned i = 0; i < listen_socket->socket_count; i++)
        close(listen_socket_fd(listen_socket, i));
    for (unsigned i = 0; i < listen_socket->receiver_count; i++)
        receiver_free(&listen_socket->receivers[i]);
    free(listen_socket->receivers);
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

static struct address_text name_with_transport(enum transport transport, struct address_text name)
{
    struct address_text whole = name;
    if (transport == TRANSPORT_UDP)
        snprintf(whole.text, sizeof(whole.text), "udp:%.*s", (int)sizeof(whole.text) - 5,
                 name.text);
    return whole;
}

// This is its key in the registry too.
struct address_text listen_socket_name(const struct listen_socket *listen_socket)
{
    int inherited_fd = listen_socket->is_inherited ? listen_socket_fd(listen_socket, 0) : -1;
    return name_with_transport(listen_socket->transport,
                               name_of(&listen_socket->address, inherited_fd));
}

static struct address_text key_of_binding(const struct binding *binding)
{
    int inherited_fd = binding->inherited ? binding->inherited->fd : -1;
    return name_with_transport(binding->transport, name_of(&binding->address, inherited_fd));
}

const char *listen_socket_udp_name(const struct listen_socket *listen_socket)
{
    return listen_socket->entry.key;
}

struct receiver *listen_socket_find_receiver(struct proxy *proxy, const char *name, unsigned worker)
{
    struct registry_entry *entry = registry_find(&proxy->listen_sockets, name);
    struct listen_socket *found = entry ? CONTAINER_OF(entry, struct listen_socket, entry) : NULL;
    if (!found || found->receiver_count == 0)
        return NULL;
    struct receiver *receiver = &found->receivers[worker % found->receiver_count];
    return receiver->listener ? receiver : NULL;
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

static const struct listen_socket *overlapping_socket(struct proxy *proxy,
                                                      const struct listen_socket *made)
{
    struct list *near = listen_sockets_near(proxy, &made->address);
    list_for_each (const struct listen_socket, listen_socket, near, port_node)
        if (listen_socket_overlaps(listen_socket, made->transport, &made->address))
            return listen_socket;
    return NULL;
}

static int bind_sockets(struct proxy *proxy, struct listen_socket *listen_socket, bool *overlaps)
{
    bool is_udp = listen_socket->transport == TRANSPORT_UDP;
    int result = (is_udp ? udp_try_bind : socket_try_bind)(&listen_socket->address);
    const struct listen_socket *live =
        result == -EADDRINUSE ? overlapping_socket(proxy, listen_socket) : NULL;
    *overlaps = live != NULL;
    if (result < 0 && !live)
        return result;
    // The live socket's sessions must keep their workers.
    if (is_udp && live)
        listen_socket->is_shared = live->is_shared;
    if (is_udp)
        return udp_listen_socket_open(proxy, listen_socket);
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
        return socket_explain_bind(listen_socket->transport, &listen_socket->address, result,
                                   failure);
    if (listen_socket->file_inode)
        result = socket_access_set(&listen_socket->address, &listen_socket->access, failure);
    // Listening now would take clients from the live socket, for a reload that may yet fail.
    return result < 0 || overlaps ? result : listen_socket_listen(listen_socket, failure);
}

static struct listen_socket *new_listen_socket(const struct proxy *proxy, enum transport transport,
                                               const struct address *address)
{
    size_t acceptors = transport == TRANSPORT_UDP ? 0 : proxy->worker_count;
    struct listen_socket *listen_socket =
        calloc(1, sizeof(*listen_socket) + acceptors * sizeof(struct acceptor));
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
    if (add_to_registry(proxy, listen_socket, listen_socket_name(listen_socket).text) < 0)
        return -ENOMEM;
    // Take ownership last. After a failure, the rollback needs the sockets and the file intact.
    listen_socket->file_inode = file_inode;
    listen_socket->access = *access;
    listen_socket->socket_count = is_shared ? 1 : proxy->worker_count;
    return 0;
}

struct listen_socket *listen_socket_adopt_udp(struct proxy *proxy,
                                              const struct udp_adoption *adoption)
{
    struct listen_socket *made = new_listen_socket(proxy, TRANSPORT_UDP, adoption->address);
    if (!made)
        return NULL;
    made->is_shared = adoption->is_shared;
    made->is_inherited = adoption->is_inherited;
    if (udp_listen_socket_add_receivers(proxy, made, adoption->owner, adoption->fds) < 0) {
        free(made);
        return NULL;
    }
    if (add_to_registry(proxy, made, listen_socket_name(made).text) < 0)
        return NULL;
    made->socket_count = made->is_inherited ? 0 : made->receiver_count;
    return made;
}

static int use_inherited(struct proxy *proxy, struct listen_socket *made, int fd,
                         struct failure *failure)
{
    if (made->transport != TRANSPORT_UDP) {
        for (unsigned i = 0; i < proxy->worker_count; i++)
            acceptor_init(&made->acceptors[i], made, proxy->workers[i], fd);
        return 0;
    }
    udp_prepare_listener(fd, &made->address);
    return udp_listen_socket_add_receivers(proxy, made, (unsigned)fd, &fd) < 0
               ? failure_out_of_memory(failure)
               : 0;
}

int listen_socket_want(struct proxy *proxy, const struct binding *binding,
                       struct listen_socket **listen_socket, struct failure *failure)
{
    const struct address *address = &binding->address;
    struct address_text key = key_of_binding(binding);
    struct registry_entry *entry = registry_find(&proxy->listen_sockets, key.text);
    if (!entry) {
        struct listen_socket *made = new_listen_socket(proxy, binding->transport, address);
        if (!made)
            return failure_out_of_memory(failure);
        entry = &made->entry;
        made->is_inherited = binding->inherited != NULL;
        made->is_shared = wants_shared_socket(binding);
        made->access = binding->access;
        int result = binding->inherited
                         ? use_inherited(proxy, made, binding->inherited->fd, failure)
                         : open_sockets(proxy, made, failure);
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
    bool is_udp = listen_socket->transport == TRANSPORT_UDP;
    int result = is_udp ? udp_listen_socket_bind(listen_socket) : 0;
    for (unsigned i = 0; !is_udp && result == 0 && i < listen_socket->socket_count; i++)
        result = socket_start_listening(listen_socket_fd(listen_socket, i));
    return result < 0 ? socket_explain_bind(listen_socket->transport, &listen_socket->address,
                                            result, failure)
                      : 0;
}

void listen_socket_serve(struct listen_socket *listen_socket, struct worker *worker,
                         struct listener_settings *settings)
{
    if (listen_socket->transport == TRANSPORT_UDP)
        udp_listen_socket_serve(listen_socket, worker, settings);
    else
        acceptor_serve(&listen_socket->acceptors[worker->index], settings);
}

static void stop_unwanted(struct worker *worker, UNUSED void *argument)
{
    list_for_each (struct listen_socket, listen_socket, &worker->proxy->listen_sockets.entries,
                   entry.node) {
        if (listen_socket->entry.wanted > 0)
            continue;
        if (listen_socket->transport == TRANSPORT_UDP)
            udp_listen_socket_stop(listen_socket, worker);
        else
            acceptor_stop(&listen_socket->acceptors[worker->index]);
    }
}

static bool is_unwanted_udp(const struct listen_socket *listen_socket)
{
    return listen_socket->transport == TRANSPORT_UDP && listen_socket->entry.wanted == 0;
}

static bool may_be_unwatched(const struct listen_socket *listen_socket)
{
    return is_unwanted_udp(listen_socket) && listen_socket->receiver_count > 1;
}

static void empty_unwatched(struct worker *worker, UNUSED void *argument)
{
    list_for_each (struct listen_socket, listen_socket, &worker->proxy->listen_sockets.entries,
                   entry.node)
        if (may_be_unwatched(listen_socket) &&
            listen_socket->receivers[worker->index].session_count == 0)
            udp_listen_socket_stop(listen_socket, worker);
}

void listen_sockets_empty_unwanted(struct proxy *proxy)
{
    list_for_each (struct listen_socket, listen_socket, &proxy->listen_sockets.entries,
                   entry.node) {
        if (may_be_unwatched(listen_socket) && proxy->workers[0]->is_running) {
            proxy_call_workers(proxy, empty_unwatched, NULL);
            return;
        }
    }
}

static void yield_unwanted(struct worker *worker, UNUSED void *argument)
{
    list_for_each (struct listen_socket, listen_socket, &worker->proxy->listen_sockets.entries,
                   entry.node)
        if (is_unwanted_udp(listen_socket))
            udp_listen_socket_yield(listen_socket, worker);
}

void listen_sockets_close_unwanted(struct proxy *proxy)
{
    if (proxy->worker_count && proxy->workers[0]->udp)
        proxy_call_workers(proxy, yield_unwanted, NULL);
    proxy_call_workers(proxy, stop_unwanted, NULL);
    registry_sweep(&proxy->listen_sockets);
}

static void set_keepalive(struct listen_socket *listen_socket, nanoseconds keepalive)
{
    if (!listen_socket_is_tcp(listen_socket) || listen_socket->keepalive == keepalive)
        return;
    listen_socket->keepalive = keepalive;
    for (unsigned i = 0; i < listen_socket->socket_count; i++)
        socket_set_keepalive(listen_socket_fd(listen_socket, i), keepalive);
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
        int fd = listen_socket_fd(listen_socket, i);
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
        socket_limit_buffers(listen_socket_fd(listen_socket, i), size);
    // After an upgrade, only the socket itself knows whether its buffers were limited.
    if (!size &&
        (listen_socket->socket_buffer ||
         option_of(listen_socket_fd(listen_socket, 0), SO_BUF_LOCK)) &&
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
    if (listen_socket->transport == TRANSPORT_UDP)
        udp_listen_socket_set_buffers(listen_socket, relay->socket_buffer);
    else
        set_buffers(listen_socket, relay->socket_buffer);
}
