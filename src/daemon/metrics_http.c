#include "spliced/daemon/metrics_http.h"

#include <string.h>

#include "spliced/daemon/metrics.h"

#define REQUEST_LIMIT (8 * KIB)

static bool is_complete(const struct text *input)
{
    return memmem(input->data, input->length, "\n\r\n", 3) ||
           memmem(input->data, input->length, "\n\n", 2);
}

static bool has_method(const char *line, const char *method)
{
    return strncmp(line, method, strlen(method)) == 0 && line[strlen(method)] == ' ';
}

static bool is_path(const char *target, const char *path)
{
    return strcspn(target, " ?") == strlen(path) && strncmp(target, path, strlen(path)) == 0;
}

// Returns the status, and fills the body if it has more to say.
static const char *answer(const struct request *request, struct text *body)
{
    struct daemon *daemon = request->server->daemon;
    const char *line = request->input.data;
    if (request->is_too_long)
        return "431 Request Header Fields Too Large";
    size_t length = strcspn(line, "\n");
    const char *target = memchr(line, ' ', length);
    if (!target || !memmem(line, length, " HTTP/1.", strlen(" HTTP/1.")))
        return "400 Bad Request";
    if (!has_method(line, "GET") && !has_method(line, "HEAD"))
        return "405 Method Not Allowed";
    if (is_path(target + 1, "/metrics")) {
        metrics_write(daemon, body);
        return "200 OK";
    }
    if (is_path(target + 1, "/healthz")) {
        text_add(body, daemon->proxy.is_draining ? "draining\n" : "ok\n");
        return daemon->proxy.is_draining ? "503 Service Unavailable" : "200 OK";
    }
    text_add(body, "spliced serves /metrics and /healthz\n");
    return "404 Not Found";
}

static void handle(struct request *request)
{
    AUTO_TEXT struct text body = {0};
    const char *status = answer(request, &body);
    if (body.length == 0)
        text_printf(&body, "%s\n", status);
    struct text *reply = &request->reply;
    text_printf(reply,
                "HTTP/1.1 %s\r\n"
                "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                "Content-Length: %zu\r\n"
                "Allow: GET, HEAD\r\n"
                "Connection: close\r\n\r\n",
                status, body.length);
    if (!has_method(request->input.data, "HEAD"))
        text_add_bytes(reply, body.data, body.length);
    reply->failed |= body.failed;
    request_reply(request);
}

const struct request_protocol metrics_protocol = {
    .limit = REQUEST_LIMIT,
    .socket_mode = 0777,
    .is_complete = is_complete,
    .handle = handle,
};
