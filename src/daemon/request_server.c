#include "spliced/daemon/request_server.h"

#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/base/timer.h"

// For the whole request, and for each step of the reply.
#define CLIENT_PATIENCE (10 * SECOND)
#define ACCEPT_PAUSE (100 * MILLISECOND)
// A client gets this long to speak before a newcomer may take its place.
#define GRACE (200 * MILLISECOND)

struct request_socket {
    struct registry_entry entry; // keyed by the address as text
    struct request_server *server;
    struct address address;
    ino_t file_inode;
    bool is_bound_here; // and not by the program before an upgrade
    ev_io readable;
};

int request_take_socket(struct request *request)
{
    int fd = request->io.fd;
    ev_io_stop(request->server->loop, &request->io);
    ev_timer_stop(request->server->loop, &request->timeout);
    list_remove(&request->node);
    list_remove(&request->waiting);
    text_free(&request->input);
    text_free(&request->reply);
    free(request);
    return fd;
}

static void close_request(struct request *request)
{
    close(request_take_socket(request));
}

static void wait_for(struct request *request, int events)
{
    struct request_server *server = request->server;
    ev_io_stop(server->loop, &request->io);
    ev_io_modify(&request->io, events);
    if (events)
        ev_io_start(server->loop, &request->io);
    ev_now_update(server->loop);
    timer_restart(server->loop, &request->timeout, events ? CLIENT_PATIENCE : DURATION_OFF);
    list_remove(&request->node);
    list_append(&server->requests, &request->node);
}

static void send_reply(struct request *request)
{
    const struct text *reply = &request->reply;
    ssize_t sent = send(request->io.fd, text_string(reply) + request->sent,
                        reply->length - request->sent, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        close_request(request);
        return;
    }
    request->sent += (size_t)MAX(sent, 0);
    if (request->sent < reply->length) {
        wait_for(request, EV_WRITE);
        return;
    }
    // Closing with input unread would reset the reply away, so the client closes first.
    shutdown(request->io.fd, SHUT_WR);
    text_free(&request->reply);
    request->phase = REQUEST_CLOSING;
    wait_for(request, EV_READ);
}

void request_reply(struct request *request)
{
    list_remove(&request->waiting);
    request->phase = REQUEST_REPLYING;
    if (request->reply.failed)
        close_request(request);
    else
        send_reply(request);
}

static void read_request(struct request *request)
{
    const struct request_protocol *protocol = request->server->protocol;
    struct text *input = &request->input;
    char bytes[4 * KIB];
    ssize_t length =
        recv(request->io.fd, bytes, MIN(sizeof(bytes), protocol->limit - input->length), 0);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (length > 0 && request->phase == REQUEST_CLOSING)
        return;
    text_add_bytes(input, bytes, (size_t)MAX(length, 0));
    if (length < 0 || input->failed || input->length == 0) {
        close_request(request);
        return;
    }
    if (length > 0 && !protocol->is_complete(input)) {
        request->is_too_long = input->length == protocol->limit;
        if (!request->is_too_long)
            return;
    }
    request->phase = REQUEST_HANDLING;
    wait_for(request, 0);
    protocol->handle(request);
}

static void on_client(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    if (events & EV_ERROR) {
        close_request(request);
        return;
    }
    if (request->phase == REQUEST_REPLYING) {
        send_reply(request);
        return;
    }
    if (request->phase == REQUEST_CLOSING)
        text_free(&request->input);
    read_request(request);
}

static void on_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    close_request(CONTAINER_OF(timer, struct request, timeout));
}

// Stuck clients must not keep others out, so the one that has been quiet longest makes way. One
// that waits for us is not stuck.
static bool make_room(struct request_server *server)
{
    unsigned count = 0;
    struct request *quietest = NULL;
    list_for_each (struct request, request, &server->requests, node) {
        if (request->phase == REQUEST_HANDLING)
            continue;
        count++;
        quietest = quietest ? quietest : request;
    }
    if (count < REQUEST_CLIENTS_MOST)
        return true;
    if (ev_timer_remaining(server->loop, &quietest->timeout) > to_seconds(CLIENT_PATIENCE - GRACE))
        return false;
    close_request(quietest);
    return true;
}

static void set_accepting(struct request_server *server, bool accepts)
{
    for (size_t i = 0; i < server->live.count; i++) {
        if (accepts)
            ev_io_start(server->loop, &server->live.items[i]->readable);
        else
            ev_io_stop(server->loop, &server->live.items[i]->readable);
    }
    timer_restart(server->loop, &server->resume, accepts ? DURATION_OFF : ACCEPT_PAUSE);
}

static void on_resume(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    set_accepting(CONTAINER_OF(timer, struct request_server, resume), true);
}

void request_server_hold(struct request_server *server, bool holds)
{
    set_accepting(server, !holds);
    ev_timer_stop(server->loop, &server->resume);
}

bool request_server_is_busy(const struct request_server *server)
{
    list_for_each (const struct request, request, &server->requests, node)
        if (request->phase == REQUEST_READING || request->phase == REQUEST_REPLYING)
            return true;
    return false;
}

struct request *request_adopt(struct request_server *server, int fd)
{
    struct request *request = calloc(1, sizeof(*request));
    if (!request) {
        close(fd);
        return NULL;
    }
    request->server = server;
    request->phase = REQUEST_HANDLING;
    ev_io_init(&request->io, on_client, fd, 0);
    ev_init(&request->timeout, on_timeout);
    list_append(&server->requests, &request->node);
    return request;
}

static int accept_client(struct request_server *server, int listening_fd)
{
    int fd = accept4(listening_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED ? 0 : -errno;
    struct request *request = request_adopt(server, fd);
    if (!request)
        return -ENOMEM;
    socket_reset_on_close(fd, false);
    request->phase = REQUEST_READING;
    wait_for(request, EV_READ);
    return 0;
}

static void on_listening(UNUSED struct ev_loop *loop, ev_io *readable, int events)
{
    struct request_server *server = CONTAINER_OF(readable, struct request_socket, readable)->server;
    if (events & EV_ERROR || !make_room(server) || accept_client(server, readable->fd) < 0)
        set_accepting(server, false);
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
    // Only now, since after a failure the earlier program wants them back.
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
        return socket_explain_bind(address, result, failure);
    struct registry_entry *entry = registry_find(&server->sockets, key.text);
    struct request_socket *socket = CONTAINER_OF(entry, struct request_socket, entry);
    entry->wanted++;
    socket->is_bound_here |= is_new;
    sockets->items[sockets->count++] = socket;
    return 0;
}

void request_sockets_remove_own_files(const struct request_sockets *sockets)
{
    for (size_t i = 0; i < sockets->count; i++)
        if (sockets->items[i]->is_bound_here)
            socket_file_remove(&sockets->items[i]->address, sockets->items[i]->file_inode);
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
    set_accepting(server, true);
}

void request_server_init(struct request_server *server, struct ev_loop *loop,
                         const struct request_protocol *protocol, struct daemon *daemon)
{
    *server = (struct request_server){.loop = loop, .protocol = protocol, .daemon = daemon};
    registry_init(&server->sockets, destroy_socket);
    list_init(&server->requests);
    ev_init(&server->resume, on_resume);
}

void request_server_free(struct request_server *server)
{
    list_for_each (struct request, request, &server->requests, node)
        close_request(request);
    ev_timer_stop(server->loop, &server->resume);
    request_sockets_drop(server, &server->live);
    registry_free(&server->sockets);
}
