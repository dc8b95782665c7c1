// The library's callbacks only note a client's new state. The request follows once the library has
// returned, because that may close other clients, which runs the library again.
#include "daemon/http/client.h"

#include <errno.h>
#include <microhttpd.h>

#include "daemon/http/service.h"
#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/wire/proxy_header.h"

#define MAX_HEAD (8 * KIB)
// For a request's head and the reply's. The library itself refuses a head that does not fit.
#define CLIENT_MEMORY (32 * KIB)
#define SEND_SIZE (64 * KIB)
// Bounds how long the thread holds its lock.
#define MAX_ROUNDS 8
#define RETRY_DELAY (100 * MILLISECOND)

struct http_client {
    struct http_clients *clients;
    struct request *request; // NULL once it was closed
    struct MHD_Connection *connection;
    struct list changed;
    enum {
        CLIENT_READING,
        CLIENT_ASKED,
        CLIENT_WAITING, // for a report
        CLIENT_SUSPENDED,
        CLIENT_ANSWERED, // the library has yet to take the reply
        CLIENT_SENDING,
        CLIENT_CLOSED,
    } state;
    struct http_reply reply;
};

static const char *const reply_headers[][2] = {
    {"Allow", "GET, HEAD"},
    {"Cache-Control", "no-store"},
    {"Connection", "close"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
     "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
    {"X-Frame-Options", "DENY"},
};

static struct http_port *port_of(const struct request *request)
{
    return CONTAINER_OF(request->server, struct http_port, server);
}

static struct bytes body_of(const struct http_client *client)
{
    const struct report *report = client->request->report;
    return report ? (struct bytes){report->text.data, report->text.length} : client->reply.body;
}

static ssize_t on_body(void *argument, uint64_t at, char *out, size_t room)
{
    struct http_client *client = argument;
    if (!client->request)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    struct bytes body = body_of(client);
    size_t length = MIN(room, body.length - (size_t)at);
    memcpy(out, body.data + at, length);
    request_note_progress(client->request);
    return (ssize_t)length;
}

static enum MHD_Result queue_reply(struct http_client *client)
{
    size_t length = body_of(client).length;
    struct MHD_Response *response = MHD_create_response_from_callback(
        length, MIN(length + 1, SEND_SIZE), on_body, client, NULL);
    if (!response)
        return MHD_NO;
    bool is_whole = MHD_add_response_header(response, "Content-Type", client->reply.type);
    for (size_t i = 0; is_whole && i < ARRAY_LENGTH(reply_headers); i++)
        is_whole = MHD_add_response_header(response, reply_headers[i][0], reply_headers[i][1]);
    if (is_whole && client->reply.status == MHD_HTTP_UNAUTHORIZED)
        is_whole = MHD_add_response_header(response, "WWW-Authenticate",
                                           "Basic realm=\"spliced\", charset=\"UTF-8\"");
    enum MHD_Result result =
        is_whole ? MHD_queue_response(client->connection, client->reply.status, response) : MHD_NO;
    MHD_destroy_response(response);
    client->state = CLIENT_SENDING;
    return result;
}

static struct http_reply answer(struct http_client *client, const char *method, const char *path)
{
    if (client->request->input.length)
        return http_text_reply(MHD_HTTP_BAD_REQUEST, "bad PROXY header\n");
    const union MHD_ConnectionInfo *head =
        MHD_get_connection_info(client->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    if (head && head->header_size > MAX_HEAD)
        return http_text_reply(MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE,
                               "a request's head may have at most 8 KiB\n");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return http_text_reply(MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD are allowed\n");
    char *password = NULL;
    char *user = MHD_basic_auth_get_username_password(client->connection, &password);
    struct http_request request = {
        .path = path,
        .host = MHD_lookup_connection_value(client->connection, MHD_HEADER_KIND, "Host"),
        .password = password,
    };
    struct http_port *port = port_of(client->request);
    struct http_reply reply = port->site->answer(port->service, &request);
    MHD_free(user);
    MHD_free(password);
    return reply;
}

static void note_change(struct http_client *client)
{
    list_remove(&client->changed);
    list_append(&client->clients->changed, &client->changed);
}

// Called for the head, for each piece of a body, and then in each round until it has a reply.
static enum MHD_Result on_request(UNUSED void *argument, struct MHD_Connection *connection,
                                  const char *path, const char *method, UNUSED const char *version,
                                  UNUSED const char *body, size_t *body_length, void **context)
{
    struct http_client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!client->request)
        return MHD_NO;
    if (!*context || *body_length) {
        *context = client;
        *body_length = 0;
    } else if (client->state == CLIENT_READING) {
        client->reply = answer(client, method, path);
        client->state = CLIENT_ASKED;
        note_change(client);
    } else if (client->state == CLIENT_WAITING) {
        // Not in the round that read the request: the library would read again after the resume,
        // and drop a client that has half-closed.
        MHD_suspend_connection(connection);
        client->state = CLIENT_SUSPENDED;
    } else if (client->state == CLIENT_ANSWERED) {
        return queue_reply(client);
    }
    return MHD_YES;
}

// A close with unread input would send a reset, and the reply could be lost.
static void discard_input(int fd)
{
    char bytes[64 * KIB];
    for (int i = 0; i < MAX_ROUNDS && recv(fd, bytes, sizeof(bytes), 0) > 0; i++)
        continue;
}

static void on_connection(void *argument, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http_clients *clients = argument;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = clients->adding;
        clients->adding->connection = connection;
        return;
    }
    struct http_client *client = *context;
    if (client->request)
        discard_input(client->request->io.fd);
    client->state = CLIENT_CLOSED;
    note_change(client);
}

static void follow(struct http_client *client)
{
    struct request *request = client->request;
    if (client->state == CLIENT_CLOSED) {
        if (request)
            request_take_socket(request);
        free(client);
    } else if (request && client->reply.is_report) {
        client->state = CLIENT_WAITING;
        request_suspend(request, REQUEST_HANDLING);
        report_ask(request);
    } else if (request) {
        request_reply(request);
    }
}

static void follow_changes(struct http_clients *clients)
{
    while (!list_is_empty(&clients->changed)) {
        struct http_client *client =
            CONTAINER_OF(clients->changed.next, struct http_client, changed);
        list_remove(&client->changed);
        follow(client);
    }
}

// The library has no timeouts of its own, so it asks for one only when it has work left.
static bool has_work(struct http_clients *clients)
{
    MHD_UNSIGNED_LONG_LONG timeout;
    return !list_is_empty(&clients->changed) || MHD_get_timeout(clients->library, &timeout);
}

void http_clients_run(struct http_clients *clients)
{
    int round = 0;
    do {
        MHD_run(clients->library);
        follow_changes(clients);
    } while (++round < MAX_ROUNDS && has_work(clients));
}

// Takes the PROXY header that a load balancer may send first. Nothing here depends on the client's
// address, so anyone may send one. Returns 0 once HTTP comes next, or a negative errno. A header
// that turns out to be bad stays in `input`.
static int skip_proxy_header(struct request *request)
{
    struct text *input = &request->input;
    size_t taken = input->length;
    char bytes[4 * KIB];
    ssize_t count = recv(request->io.fd, bytes, sizeof(bytes), MSG_PEEK);
    if (count <= 0)
        return count < 0 ? -errno : -EPIPE;
    text_add_bytes(input, bytes, (size_t)count);
    if (input->failed)
        return -ENOMEM;
    struct proxy_header header;
    const char *problem;
    ssize_t length =
        proxy_header_parse((struct bytes){input->data, input->length}, &header, &problem);
    if (length >= 0) {
        size_t wanted = length ? (size_t)length - taken : (size_t)count;
        do
            count = recv(request->io.fd, bytes, wanted, 0);
        while (count < 0 && errno == EINTR);
        if (count != (ssize_t)wanted)
            return -EIO;
    }
    if (length > 0 || (length < 0 && taken == 0))
        text_free(input);
    return length ? 0 : -EAGAIN;
}

static void hand_to_library(struct request *request)
{
    struct http_clients *clients = &port_of(request)->service->clients;
    struct http_client *client = calloc(1, sizeof(*client));
    if (!client) {
        request_close(request);
        return;
    }
    *client = (struct http_client){.clients = clients, .request = request};
    request->transport_state = clients->adding = client;
    struct sockaddr_in unknown = {.sin_family = AF_INET};
    enum MHD_Result is_added = MHD_add_connection(clients->library, request->io.fd,
                                                  (struct sockaddr *)&unknown, sizeof(unknown));
    // Version 1.0 starts the connection only in its next round.
    if (is_added && !client->connection)
        MHD_run(clients->library);
    // The library closes the socket even if it fails.
    if (!is_added || !client->connection) {
        client->state = CLIENT_CLOSED;
        note_change(client);
    }
    clients->adding = NULL;
}

// The library's epoll is edge-triggered, so it misses a FIN that came with the last bytes of an
// incomplete request. A shutdown makes a new edge.
static void watch_for_end(struct request *request)
{
    const struct http_client *client = request->transport_state;
    if (client->state == CLIENT_READING) {
        ssize_t count = recv(request->io.fd, &(char){0}, 1, MSG_PEEK);
        if (count > 0 || (count < 0 && error_is_transient(-errno)))
            return;
        shutdown(request->io.fd, SHUT_RD);
    }
    ev_io_stop(client->clients->loop, &request->io);
}

static void read_client(struct request *request)
{
    if (request->transport_state) {
        watch_for_end(request);
        return;
    }
    int result = skip_proxy_header(request);
    if (result == 0)
        hand_to_library(request);
    else if (!error_is_transient(result))
        request_close(request);
}

static void send_reply(struct request *request)
{
    struct http_client *client = request->transport_state;
    if (client->state == CLIENT_SUSPENDED)
        MHD_resume_connection(client->connection);
    if (client->state != CLIENT_CLOSED)
        client->state = CLIENT_ANSWERED;
}

// The library has no call that closes a connection, but it does so when the socket fails.
static void close_client(struct request *request)
{
    struct http_client *client = request->transport_state;
    bool is_replying = request->phase == REQUEST_REPLYING || request->phase == REQUEST_SENDING;
    int fd = request_take_socket(request);
    client->request = NULL;
    if (client->state == CLIENT_CLOSED)
        return;
    socket_reset_on_close(fd, is_replying);
    shutdown(fd, SHUT_RDWR);
    if (client->state == CLIENT_SUSPENDED)
        MHD_resume_connection(client->connection);
    // Frees the descriptor before another client is accepted.
    for (int round = 0; round < MAX_ROUNDS && client->state != CLIENT_CLOSED; round++)
        MHD_run(client->clients->library);
}

static bool has_phase(const struct request_server *server, const struct request *wanted,
                      enum request_phase phase)
{
    list_for_each (const struct request, request, &server->requests, node)
        if (request == wanted)
            return request->phase == phase;
    return false;
}

static void evict(struct request *request)
{
    struct http_port *port = port_of(request);
    enum request_phase phase = request->phase;
    read_client(request);
    http_clients_run(&port->service->clients);
    if (has_phase(&port->server, request, phase))
        request_close(request);
}

const struct request_transport http_transport = {
    .read = read_client, .send = send_reply, .evict = evict, .close = close_client};

void http_refuse_report(struct request *request)
{
    struct http_client *client = request->transport_state;
    client->reply = http_text_reply(MHD_HTTP_SERVICE_UNAVAILABLE, "too many requests at once\n");
    request_reply(request);
}

// These two only wake the loop, which then calls on_prepare.
static void on_events(struct ev_loop *loop, ev_io *io, int events)
{
    if (events & EV_ERROR)
        timer_restart(loop, &CONTAINER_OF(io, struct http_clients, events)->again, RETRY_DELAY);
}

static void on_again(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    io_watch(loop, &CONTAINER_OF(timer, struct http_clients, again)->events, EV_READ);
}

static void on_prepare(struct ev_loop *loop, ev_prepare *prepare, UNUSED int events)
{
    struct http_clients *clients = CONTAINER_OF(prepare, struct http_clients, prepare);
    http_clients_run(clients);
    if (has_work(clients))
        timer_restart(loop, &clients->again, 0);
}

int http_clients_init(struct http_clients *clients, struct ev_loop *loop)
{
    *clients = (struct http_clients){.loop = loop};
    list_init(&clients->changed);
    errno = 0;
    // Not strict, because some load balancers' checks send HTTP/1.1 without a Host header.
    clients->library =
        MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                             MHD_USE_SUPPRESS_DATE_NO_CLOCK,
                         0, NULL, NULL, on_request, NULL, MHD_OPTION_NOTIFY_CONNECTION,
                         on_connection, clients, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
                         (size_t)CLIENT_MEMORY, MHD_OPTION_STRICT_FOR_CLIENT, -1, MHD_OPTION_END);
    if (!clients->library)
        return errno ? -errno : -ENOMEM;
    int fd = MHD_get_daemon_info(clients->library, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    ev_io_init(&clients->events, on_events, fd, EV_READ);
    ev_io_start(loop, &clients->events);
    ev_prepare_init(&clients->prepare, on_prepare);
    ev_prepare_start(loop, &clients->prepare);
    ev_init(&clients->again, on_again);
    return 0;
}

void http_clients_free(struct http_clients *clients)
{
    if (!clients->library)
        return;
    MHD_stop_daemon(clients->library);
    follow_changes(clients);
}
