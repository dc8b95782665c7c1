// The server under the control socket and the HTTP ports. It runs on the loop that it is given.
// Each connection carries one request and one reply (request.c). A `request_protocol` says when a
// request is complete, and answers it.
//
// A slow or silent client must not keep others out, so `max_requests` is split. A third is for idle
// clients, which have yet to send their request or to close. When that part is full, a new client
// evicts the oldest idle one, once that one has had REQUEST_GRACE. The rest is for clients that
// wait for a large reply or read one (report.c).
#include "daemon/request/server.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/base/timer.h"

#define MAX_ACCEPTS_PER_EVENT 64
#define PAUSE_WHEN_FULL (10 * MILLISECOND)
#define PAUSE_AFTER_ERROR (100 * MILLISECOND)
// Bounds the kernel's memory for a client that does not read.
#define MAX_UNSENT (128 * KIB)

struct request_socket {
    struct registry_entry entry; // keyed by the address as text
    struct request_server *server;
    struct address address;
    ino_t file_inode;
    ev_io readable;
};

static unsigned max_idle_clients(const struct request_server *server)
{
    return *server->max_requests / 3;
}

unsigned request_server_max_readers(const struct request_server *server)
{
    return *server->max_requests - max_idle_clients(server);
}

// Evicts idle clients until there is room. Returns -EBUSY if the next client has to wait.
static int make_room(struct request_server *server)
{
    while (report_queue_has_room(server)) {
        unsigned count = 0;
        struct request *oldest = NULL;
        list_for_each (struct request, request, &server->requests, node) {
            if (request->phase != REQUEST_READING && request->phase != REQUEST_SENDING &&
                request->phase != REQUEST_CLOSING)
                continue;
            count++;
            if (!oldest || request->connected_at < oldest->connected_at)
                oldest = request;
        }
        if (!oldest || count < max_idle_clients(server))
            return 0;
        if (clock_now() - oldest->connected_at < REQUEST_GRACE)
            return -EBUSY;
        request_evict(oldest);
    }
    return -EBUSY;
}

// A pause of 0 accepts at once.
static void accept_after(struct request_server *server, nanoseconds pause)
{
    for (size_t i = 0; i < server->live.count; i++)
        io_watch(server->loop, &server->live.items[i]->readable, pause ? 0 : EV_READ);
    timer_restart(server->loop, &server->resume, pause ? pause : DURATION_OFF);
}

static void on_resume(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    accept_after(CONTAINER_OF(timer, struct request_server, resume), 0);
}

void request_server_pause(struct request_server *server, bool pauses)
{
    accept_after(server, pauses ? DURATION_OFF : 0);
}

bool request_server_is_busy(const struct request_server *server)
{
    list_for_each (const struct request, request, &server->requests, node) {
        // An upgrade keeps new clients waiting, so it must not wait long for a silent client.
        bool is_silent = request->phase == REQUEST_READING && request->input.length == 0 &&
                         !request->transport_state &&
                         clock_now() - request->connected_at >= REQUEST_GRACE;
        if (request->phase != REQUEST_HANDLING && request->phase != REQUEST_CLOSING && !is_silent)
            return true;
    }
    return false;
}

// Time in the kernel's queue counts towards a client's grace. So a queue of any length delays a new
// client by only one grace. For TCP, the time since the last send is the time since the connect,
// because we have sent nothing yet. For a unix socket, we use the age of the backlog.
static nanoseconds connect_time(const struct request_server *server, int fd)
{
    struct tcp_info info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) < 0)
        return server->backlog_since;
    return clock_now() - info.tcpi_last_data_sent * MILLISECOND;
}

static int accept_client(struct request_server *server, int listening_fd)
{
    int fd = accept4(listening_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return errno == ECONNABORTED ? 0 : -errno;
    struct request *request = request_adopt(server, fd);
    if (!request)
        return -ENOMEM;
    socket_reset_on_close(fd, false);
    socket_set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT);
    request->connected_at = connect_time(server, fd);
    request_start(request);
    return 0;
}

static bool has_backlog(int listening_fd)
{
    return poll(&(struct pollfd){.fd = listening_fd, .events = POLLIN}, 1, 0) > 0;
}

static void on_listening(UNUSED struct ev_loop *loop, ev_io *readable, int events)
{
    struct request_server *server = CONTAINER_OF(readable, struct request_socket, readable)->server;
    if (!server->backlog_since)
        server->backlog_since = clock_now();
    for (int i = 0; i < MAX_ACCEPTS_PER_EVENT; i++) {
        if (make_room(server) < 0) {
            accept_after(server, PAUSE_WHEN_FULL);
            return;
        }
        int result = events & EV_ERROR ? -EIO : accept_client(server, readable->fd);
        if (result < 0 && result != -EAGAIN) {
            accept_after(server, PAUSE_AFTER_ERROR);
            return;
        }
        if (!has_backlog(readable->fd)) {
            server->backlog_since = 0;
            return;
        }
    }
}

static void destroy_socket(struct registry_entry *entry)
{
    struct request_socket *socket = CONTAINER_OF(entry, struct request_socket, entry);
    ev_io_stop(socket->server->loop, &socket->readable);
    socket_file_remove(&socket->address, socket->file_inode);
    close_fd(&socket->readable.fd);
    free(socket);
}

struct request_socket_view request_socket_view(const struct request_socket *socket)
{
    return (struct request_socket_view){socket->address, socket->file_inode, socket->readable.fd};
}

int request_socket_adopt(struct request_server *server, const struct request_socket_view *view)
{
    struct request_socket *socket = calloc(1, sizeof(*socket));
    if (!socket)
        return -ENOMEM;
    socket->server = server;
    socket->address = view->address;
    ev_io_init(&socket->readable, on_listening, -1, EV_READ);
    if (registry_add(&server->sockets, &socket->entry, address_text(&view->address).text) < 0)
        return -ENOMEM;
    // Set last, so that a failure above neither closes the socket nor removes its file. After a
    // rollback, the old program needs both.
    socket->file_inode = view->file_inode;
    ev_io_set(&socket->readable, view->fd, EV_READ);
    return 0;
}

static int open_socket(struct request_server *server, const struct address *address)
{
    bool overlaps_own = false;
    list_for_each (const struct request_socket, own, &server->sockets.entries, entry.node)
        overlaps_own |= address_overlaps(&own->address, address);
    int result = overlaps_own ? 0 : socket_try_bind(address);
    int fd = result < 0 ? result : socket_listen(address, server->protocol->socket_mode);
    if (fd < 0)
        return fd;
    struct request_socket_view view = {*address, socket_file_inode(address), fd};
    result = request_socket_adopt(server, &view);
    if (result < 0) {
        socket_file_remove(address, view.file_inode);
        close(fd);
    }
    return result;
}

int request_sockets_add(struct request_server *server, struct request_sockets *sockets,
                        const struct address *address, struct failure *failure)
{
    void *grown = reallocarray((void *)sockets->items, sockets->count + 1, sizeof(void *));
    if (!grown)
        return failure_out_of_memory(failure);
    sockets->items = (struct request_socket **)grown;
    struct address_text key = address_text(address);
    bool is_new = !registry_find(&server->sockets, key.text);
    int result = is_new ? open_socket(server, address) : 0;
    if (result < 0)
        return socket_explain_bind(stream_transport(address->any.sa_family), address, result,
                                   failure);
    struct registry_entry *entry = registry_find(&server->sockets, key.text);
    struct request_socket *socket = CONTAINER_OF(entry, struct request_socket, entry);
    entry->wanted++;
    sockets->items[sockets->count++] = socket;
    return 0;
}

void request_sockets_drop(struct request_server *server, struct request_sockets *sockets)
{
    for (size_t i = 0; i < sockets->count; i++)
        sockets->items[i]->entry.wanted--;
    free((void *)sockets->items);
    *sockets = (struct request_sockets){0};
    registry_sweep(&server->sockets);
}

void request_sockets_commit(struct request_server *server, struct request_sockets *sockets)
{
    request_sockets_drop(server, &server->live);
    server->live = *sockets;
    *sockets = (struct request_sockets){0};
    accept_after(server, 0);
}

void request_server_init(struct request_server *server, struct ev_loop *loop,
                         const struct request_protocol *protocol, struct daemon *daemon,
                         const unsigned *max_requests)
{
    *server = (struct request_server){
        .loop = loop, .protocol = protocol, .daemon = daemon, .max_requests = max_requests};
    registry_init(&server->sockets, destroy_socket);
    list_init(&server->requests);
    ev_init(&server->resume, on_resume);
    report_queue_init(&server->reports);
}

void request_server_free(struct request_server *server)
{
    list_for_each (struct request, request, &server->requests, node)
        request_close(request);
    report_queue_free(server);
    ev_timer_stop(server->loop, &server->resume);
    request_sockets_drop(server, &server->live);
    registry_free(&server->sockets);
}
