#include "ctl/client.h"

#include <errno.h>
#include <poll.h>

#include "ctl/ui/field.h"
#include "spliced/base/control_path.h"
#include "spliced/base/socket.h"
#include "spliced/base/units.h"

#define CONNECT_RETRY_PERIOD (20 * MILLISECOND)

struct call {
    struct client *client;
    nanoseconds deadline;
    struct address address;
    int *stream_fd; // receives a descriptor that comes with the reply; may be NULL
};

struct client client_for(const struct invocation *invocation)
{
    return (struct client){.path = invocation_option(invocation, "socket"),
                           .timeout = invocation->timeout};
}

void client_free(struct client *client)
{
    text_free(&client->error);
}

json_t *client_request(const char *command)
{
    return json_pack("{ss}", "command", command);
}

PRINTF_LIKE(3) static int fail(struct client *client, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_clear(&client->error);
    text_vprintf(&client->error, format, arguments);
    va_end(arguments);
    return error;
}

static int wait_for(struct client *client, int fd, short events, nanoseconds deadline)
{
    for (;;) {
        struct pollfd watched[] = {
            {.fd = fd, .events = events},
            {.fd = client->on_wake ? client->wake_fd : -1, .events = POLLIN}};
        nanoseconds left = deadline - clock_now();
        struct timespec timeout = to_timespec(MAX(left, 0));
        if (ppoll(watched, ARRAY_LENGTH(watched), &timeout, NULL) < 0 && errno != EINTR)
            return -errno;
        if (client->on_wake && watched[1].revents && !client->on_wake(client->argument))
            return -ECANCELED;
        if (watched[0].revents)
            return 0;
        if (left <= 0)
            return -ETIMEDOUT;
    }
}

int client_sleep_until(struct client *client, nanoseconds until)
{
    int result = wait_for(client, -1, 0, until);
    return result == -ETIMEDOUT ? 0 : result;
}

static int connect_to(const struct call *call, const struct address *address)
{
    AUTO_CLOSE int fd = socket_open(AF_UNIX);
    if (fd < 0)
        return fd;
    while (connect(fd, &address->any, address->length) < 0) {
        // poll cannot wait for room in a unix socket's backlog.
        if (errno != EAGAIN)
            return -errno;
        if (clock_now() >= call->deadline)
            return -ETIMEDOUT;
        int result = client_sleep_until(call->client, clock_now() + CONNECT_RETRY_PERIOD);
        if (result < 0)
            return result;
    }
    return take_fd(&fd);
}

static int explain(const struct call *call, int error)
{
    struct client *client = call->client;
    const char *path = call->address.local.sun_path;
    switch (-error) {
    case EACCES:
    case EPERM:
        return fail(client, error,
                    "access to %s is denied: run splicectl as root, or as the daemon's user", path);
    case ECONNREFUSED:
        return fail(client, error,
                    "spliced is not running: nothing listens on %s, which is stale or not a socket",
                    path);
    case ETIMEDOUT:
        return fail(client, error,
                    "spliced at %s did not answer within %s; it may be stopped or busy, and may "
                    "still carry out the request",
                    path, duration_text(client->timeout).text);
    case ECONNRESET:
    case EPIPE:
        return fail(client, error, "spliced at %s hung up before its answer was complete", path);
    default:
        return fail(client, error, "cannot talk to spliced at %s: %s", path, error_text(error));
    }
}

static int find_addresses(struct client *client, struct address addresses[MAX_CONTROL_DEFAULTS])
{
    struct failure failure;
    if (!client->path) {
        size_t count = control_default_addresses(addresses);
        return count ? (int)count
                     : fail(client, -EINVAL, "SPLICED_CONTROL is too long for a socket");
    }
    if (control_address(client->path, &addresses[0], &failure) < 0)
        return fail(client, -EINVAL, "cannot use the socket '%s': %s", client->path,
                    failure.message);
    return 1;
}

static int open_connection(struct call *call)
{
    struct address addresses[MAX_CONTROL_DEFAULTS];
    int count = find_addresses(call->client, addresses);
    if (count < 0)
        return count;
    int error = -ENOENT;
    for (int i = 0; i < count; i++) {
        int fd = connect_to(call, &addresses[i]);
        // Of all errors, report denied access first: a daemon is probably there.
        bool has_daemon = fd >= 0 || fd == -ETIMEDOUT || fd == -ECANCELED;
        if (has_daemon || error == -ENOENT || (fd == -EACCES && error != -EACCES)) {
            error = fd;
            call->address = addresses[i];
        }
        if (has_daemon)
            return fd >= 0 ? fd : explain(call, fd);
    }
    if (error != -ENOENT)
        return explain(call, error);
    fail(call->client, error, "spliced is not running: there is no socket");
    for (int i = 0; i < count; i++)
        text_printf(&call->client->error, " %s %s", i ? "or" : "at", addresses[i].local.sun_path);
    text_add(&call->client->error, "; if its conf has `control PATH`, give that with -s");
    return error;
}

static int send_line(const struct call *call, int fd, const struct text *line)
{
    for (size_t sent = 0; sent < line->length;) {
        int result = wait_for(call->client, fd, POLLOUT, call->deadline);
        if (result < 0)
            return result;
        ssize_t length = send(fd, line->data + sent, line->length - sent, MSG_NOSIGNAL);
        if (length < 0 && errno != EAGAIN)
            return -errno;
        sent += (size_t)MAX(length, 0);
    }
    return 0;
}

static ssize_t receive(const struct call *call, int fd, struct iovec *room)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = room, .msg_iovlen = 1};
    if (call->stream_fd && *call->stream_fd < 0) {
        message.msg_control = control;
        message.msg_controllen = CMSG_LEN(sizeof(int));
    }
    ssize_t length = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return -errno;
    struct cmsghdr *header = length > 0 && call->stream_fd ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(call->stream_fd, CMSG_DATA(header), sizeof(int));
    return length;
}

static int receive_line(const struct call *call, int fd, struct text *line)
{
    for (;;) {
        int result = wait_for(call->client, fd, POLLIN, call->deadline);
        if (result < 0)
            return result;
        char bytes[64 * KIB];
        ssize_t length = receive(call, fd, &(struct iovec){bytes, sizeof(bytes)});
        if (length == -EAGAIN)
            continue;
        if (length <= 0)
            return length < 0 ? (int)length : -ECONNRESET;
        text_add_bytes(line, bytes, (size_t)length);
        if (line->failed)
            return -ENOMEM;
        if (memchr(bytes, '\n', (size_t)length))
            return 0;
        if (clock_now() >= call->deadline)
            return -ETIMEDOUT;
    }
}

static int receive_reply(const struct call *call, int fd, json_t **reply)
{
    AUTO_TEXT struct text line = {0};
    int result = receive_line(call, fd, &line);
    if (result < 0)
        return explain(call, result);
    AUTO_JSON json_t *answer = json_loadb(line.data, line.length, JSON_ALLOW_NUL, NULL);
    if (!json_is_object(answer))
        return fail(call->client, -EPROTO, "the answer from %s is no JSON object: is that spliced?",
                    call->address.local.sun_path);
    if (json_object_get(answer, "error"))
        return fail(call->client, -EREMOTE, "%s", field_string(answer, "error"));
    *reply = json_incref(answer);
    return 0;
}

int client_ask_for_stream(struct client *client, json_t *request, json_t **reply, int *stream_fd)
{
    AUTO_TEXT struct text line = {0};
    text_add_json(&line, request);
    text_add(&line, "\n");
    if (line.failed)
        return fail(client, -ENOMEM, "out of memory");
    struct call call = {.client = client, .deadline = clock_now() + client->timeout};
    call.stream_fd = stream_fd;
    AUTO_CLOSE int fd = open_connection(&call);
    if (fd < 0)
        return fd;
    int result = send_line(&call, fd, &line);
    result = result < 0 ? explain(&call, result) : receive_reply(&call, fd, reply);
    return result < 0 ? result : take_fd(&fd);
}

int client_next_reply(struct client *client, int fd, json_t **reply)
{
    struct call call = {.client = client, .deadline = clock_now() + client->timeout};
    call.address.length = sizeof(call.address.local);
    getpeername(fd, &call.address.any, &call.address.length);
    return receive_reply(&call, fd, reply);
}

int client_ask(struct client *client, json_t *request, json_t **reply)
{
    AUTO_CLOSE int fd = client_ask_for_stream(client, request, reply, NULL);
    return MIN(fd, 0);
}

json_t *client_ask_once(const struct invocation *invocation, json_t *request)
{
    AUTO_CLIENT struct client client = client_for(invocation);
    json_t *reply = NULL;
    if (client_ask(&client, request, &reply) < 0)
        output_error(text_string(&client.error));
    return reply;
}
