// The life of one request, from its first byte to the close.
#include "daemon/request/server.h"

#include <errno.h>

#include "spliced/base/loop.h"
#include "spliced/base/socket.h"

// For the whole request, and for each step of the reply.
#define CLIENT_TIMEOUT (10 * SECOND)

int request_take_socket(struct request *request)
{
    int fd = request->io.fd;
    ev_io_stop(request->server->loop, &request->io);
    ev_timer_stop(request->server->loop, &request->timeout.timer);
    list_remove(&request->node);
    list_remove(&request->waiting);
    text_free(&request->input);
    text_free(&request->reply);
    report_release(request);
    free(request);
    return fd;
}

void request_close(struct request *request)
{
    if (request->server->protocol->transport && request->transport_state) {
        request->server->protocol->transport->close(request);
        return;
    }
    // Reset the connection, so that a partial reply neither looks complete nor stays in the kernel.
    if (request->phase == REQUEST_REPLYING)
        socket_reset_on_close(request->io.fd, true);
    close(request_take_socket(request));
}

static void wait_for(struct request *request, enum request_phase phase, int events)
{
    struct request_server *server = request->server;
    request->phase = phase;
    io_watch(server->loop, &request->io, events);
    ev_now_update(server->loop);
    timeout_start(server->loop, &request->timeout, clock_now(),
                  events ? CLIENT_TIMEOUT : DURATION_OFF);
    list_remove(&request->node);
    list_append(&server->requests, &request->node);
}

void request_suspend(struct request *request, enum request_phase phase)
{
    wait_for(request, phase, 0);
}

static void send_reply(struct request *request)
{
    const struct text *reply = request->report ? &request->report->text : &request->reply;
    ssize_t sent = send(request->io.fd, text_string(reply) + request->sent,
                        reply->length - request->sent, MSG_NOSIGNAL);
    if (sent < 0 && !error_is_transient(-errno)) {
        request_close(request);
        return;
    }
    request->sent += (size_t)MAX(sent, 0);
    request->last_sent_at = clock_now();
    if (request->sent < reply->length) {
        wait_for(request, REQUEST_REPLYING, EV_WRITE);
        return;
    }
    // A close with unread input would send a reset, and the reply could be lost. So wait for the
    // client to close first.
    shutdown(request->io.fd, SHUT_WR);
    text_free(&request->reply);
    report_release(request);
    wait_for(request, REQUEST_CLOSING, EV_READ);
}

void request_note_progress(struct request *request)
{
    request->last_sent_at = clock_now();
    timeout_start(request->server->loop, &request->timeout, request->last_sent_at, CLIENT_TIMEOUT);
}

void request_reply(struct request *request)
{
    list_remove(&request->waiting);
    request->first_sent_at = clock_now();
    if (request->reply.failed) {
        request_close(request);
    } else if (request->transport_state) {
        // A short reply goes out at once, so its client never counts as a reader.
        request_suspend(request, request->report ? REQUEST_REPLYING : REQUEST_SENDING);
        request_note_progress(request);
        request->server->protocol->transport->send(request);
    } else {
        send_reply(request);
    }
}

// Returns whether the request still waits for input. Otherwise it was handled or closed, and may
// have been freed.
static bool read_request(struct request *request)
{
    const struct request_protocol *protocol = request->server->protocol;
    struct text *input = &request->input;
    bool is_closing = request->phase == REQUEST_CLOSING;
    if (is_closing)
        text_free(input);
    char bytes[64 * KIB];
    ssize_t length =
        recv(request->io.fd, bytes, MIN(sizeof(bytes), protocol->limit - input->length), 0);
    if (length < 0 ? error_is_transient(-errno) : length > 0 && is_closing)
        return true;
    text_add_bytes(input, bytes, (size_t)MAX(length, 0));
    if (length < 0 || input->failed || input->length == 0) {
        request_close(request);
        return false;
    }
    if (length > 0 && !protocol->is_complete(input)) {
        request->is_too_long = input->length == protocol->limit;
        if (!request->is_too_long)
            return true;
    }
    request_suspend(request, REQUEST_HANDLING);
    protocol->handle(request);
    return false;
}

void request_start(struct request *request)
{
    wait_for(request, REQUEST_READING, EV_READ);
}

void request_evict(struct request *request)
{
    const struct request_transport *transport = request->server->protocol->transport;
    if (transport)
        transport->evict(request);
    else if (read_request(request))
        request_close(request);
}

static void on_client(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct request *request = CONTAINER_OF(io, struct request, io);
    if (events & EV_ERROR)
        request_close(request);
    else if (request->server->protocol->transport)
        request->server->protocol->transport->read(request);
    else if (request->phase == REQUEST_REPLYING)
        send_reply(request);
    else
        read_request(request);
}

static void on_timeout(struct timeout *timeout)
{
    request_close(CONTAINER_OF(timeout, struct request, timeout));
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
    timeout_init(&request->timeout, on_timeout);
    list_append(&server->requests, &request->node);
    return request;
}
