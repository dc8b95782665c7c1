#include "daemon/control/tap.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/control/connections.h"
#include "daemon/daemon.h"
#include "spliced/base/timer.h"
#include "spliced/base/units.h"
#include "spliced/mirror/pipes.h"
#include "spliced/proxy/observe/tap.h"
#include "spliced/wire/capture/tap_options.h"

struct session {
    struct tap tap;
    json_t *arguments; // holds the filter's strings
    struct tap_options options;
    pid_t pid;
    nanoseconds started_at;
    const char *reason; // why it ends
    ev_io client;
    ev_timer duration;
};

// A tap sends two short lines, which always fit into the socket. If a send fails, the shutdown
// makes the socket readable, and on_client ends the tap.
static void send_line(const struct session *session, json_t *reply, int passed_fd)
{
    AUTO_TEXT struct text line = {0};
    text_add_json(&line, reply);
    text_add(&line, "\n");
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec bytes = {line.data, line.length};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
    if (passed_fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        struct cmsghdr *header = (struct cmsghdr *)(void *)control;
        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &passed_fd, sizeof(int));
    }
    if (line.failed || sendmsg(session->client.fd, &message, MSG_NOSIGNAL) < 0)
        shutdown(session->client.fd, SHUT_RDWR);
}

static json_t *with_totals(json_t *out, const struct tap *tap, struct mirror_totals totals)
{
    out = json_with(out, "connections", json_count(tap->joined));
    out = json_with(out, "bytes", json_count(totals.bytes));
    out = json_with(out, "dropped_bytes", json_count(totals.dropped_bytes));
    return json_with(out, "dropped_connections", json_count(totals.dropped_flows));
}

static void stop_watchers(struct session *session)
{
    ev_io_stop(session->tap.proxy->loop, &session->client);
    ev_timer_stop(session->tap.proxy->loop, &session->duration);
}

static void on_end(struct tap *tap, struct mirror_totals totals)
{
    struct session *session = CONTAINER_OF(tap, struct session, tap);
    stop_watchers(session);
    log_info("tap %" PRIu64 " has ended: %s", tap->id, session->reason);
    json_t *reply = json_with(json_object(), "ended", json_text(session->reason));
    send_line(session, with_totals(reply, tap, totals), -1);
    close(session->client.fd);
    json_decref(session->arguments);
    free(session);
}

static void stop(struct session *session, const char *reason)
{
    session->reason = reason;
    stop_watchers(session);
    tap_stop(&session->tap);
}

static void on_client(UNUSED struct ev_loop *loop, ev_io *client, int events)
{
    // Closing a socket that has unread bytes would send a reset.
    char discarded[KIB];
    if (recv(client->fd, discarded, sizeof(discarded), 0) >= 0 || !error_is_transient(-errno) ||
        events & EV_ERROR)
        stop(CONTAINER_OF(client, struct session, client), "stopped");
}

static void on_duration(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    stop(CONTAINER_OF(timer, struct session, duration), "duration");
}

// As `key=value,key=value`, or `all`.
static void add_filter(struct text *out, const struct session *session)
{
    json_t *parts = json_object_get(session->arguments, "filter");
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at)) {
        json_t *value = json_object_iter_value(at);
        text_printf(out, "%s%s=", out->length ? "," : "", json_object_iter_key(at));
        if (json_is_string(value))
            text_add_escaped(out, json_string_value(value), MIN(json_string_length(value), 255));
        else
            text_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    }
    if (out->length == 0)
        text_add(out, "all");
}

static int start(struct session *session, struct proxy *proxy, int stream_fd,
                 struct failure *failure)
{
    static const enum mirror_format formats[] = {[TAP_PCAPNG] = MIRROR_PCAPNG,
                                                 [TAP_TEXT] = MIRROR_TEXT,
                                                 [TAP_HEX] = MIRROR_HEX,
                                                 [TAP_RAW] = MIRROR_RAW};
    struct tap *tap = &session->tap;
    const struct tap_options *options = &session->options;
    int result = control_read_filter(proxy, session->arguments, &tap->filter, failure);
    if (result == 0)
        result = tap_options_read(session->arguments, &session->options, failure);
    if (result < 0)
        return result;
    tap->on_end = on_end;
    tap->selection = (struct mirror_selection){
        .direction = options->direction == TAP_BOTH     ? MIRROR_BOTH
                     : options->direction == TAP_CLIENT ? MIRROR_FROM_CLIENT
                                                        : MIRROR_FROM_SERVER,
        .first = options->first,
        .port = options->port,
    };
    struct sink_conf conf = {.format = formats[options->format], .buffer = options->buffer};
    return tap_start(tap, proxy, conf, stream_fd, failure);
}

static void serve(struct session *session, int client_fd, int stream_fd)
{
    const struct tap *tap = &session->tap;
    struct ev_loop *loop = tap->proxy->loop;
    struct ucred peer = {0};
    getsockopt(client_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    session->pid = peer.pid;
    session->started_at = clock_now();
    session->reason = "shutdown";
    json_incref(session->arguments);
    ev_io_init(&session->client, on_client, client_fd, EV_READ);
    ev_io_start(loop, &session->client);
    ev_init(&session->duration, on_duration);
    ev_now_update(loop);
    timer_restart(loop, &session->duration, session->options.duration);

    AUTO_TEXT struct text filter = {0};
    add_filter(&filter, session);
    log_info("tap %" PRIu64 " has started for process %d of user %u, on %s", tap->id, peer.pid,
             peer.uid, text_string(&filter));
    json_t *reply = json_with(json_object(), "tap", json_count(tap->id));
    reply = json_with(reply, "matched", json_count(tap->matched));
    send_line(session, json_with(reply, "in_finishers", json_count(tap->in_finishers)), stream_fd);
}

void control_tap(struct request *request, json_t *arguments)
{
    struct session *session = calloc(1, sizeof(*session));
    struct pipe_ends stream = PIPE_ENDS_NONE;
    struct failure failure;
    int result = session ? pipe_ends_open(&stream) : -ENOMEM;
    if (result < 0) {
        failure_set(&failure, result, "cannot set up a tap: %s", error_text(result));
    } else {
        session->arguments = arguments;
        result = start(session, &request->server->daemon->proxy, stream.write_fd, &failure);
    }
    if (result < 0) {
        free(session);
        control_refuse(request, "%s", failure.message);
    } else {
        serve(session, request_take_socket(request), stream.read_fd);
    }
    pipe_ends_close(&stream);
}

void control_stop_taps(struct proxy *proxy, const char *reason)
{
    list_for_each (struct session, session, &proxy->taps, tap.node)
        if (!session->tap.is_stopped)
            stop(session, reason);
}

json_t *control_describe_taps(const struct proxy *proxy)
{
    json_t *list = json_array();
    list_for_each (const struct session, session, &proxy->taps, tap.node) {
        AUTO_TEXT struct text filter = {0};
        add_filter(&filter, session);
        const struct tap *tap = &session->tap;
        json_t *out = json_with(json_object(), "id", json_count(tap->id));
        out = json_with(out, "pid", json_integer(session->pid));
        out = json_with(out, "filter", json_text(text_string(&filter)));
        out = json_with(out, "format", json_text(tap_format_words[session->options.format]));
        out = json_with(out, "age_seconds", json_seconds(clock_now() - session->started_at));
        list = json_appended(list, with_totals(out, tap, mirror_sink_totals(tap->sink)));
    }
    return list;
}
