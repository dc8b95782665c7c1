#include "daemon/http/endpoints.h"

#include <string.h>

#include "daemon/http/metrics.h"
#include "spliced/wire/proxy_header.h"

#define REQUEST_LIMIT (8 * KIB)

// The request without the PROXY header that a load balancer may send first. Nothing here depends on
// the client's address, so anyone may send that header. Empty while the header is incomplete.
static struct bytes http_part(const struct text *input)
{
    struct proxy_header header;
    const char *problem;
    ssize_t length =
        proxy_header_parse((struct bytes){input->data, input->length}, &header, &problem);
    size_t skipped = length == 0 ? input->length : (size_t)MAX(length, 0);
    return (struct bytes){input->data + skipped, input->length - skipped};
}

static bool has_end_of_head(struct bytes http)
{
    size_t length = MIN(http.length, REQUEST_LIMIT);
    return memmem(http.data, length, "\n\r\n", 3) || memmem(http.data, length, "\n\n", 2);
}

static bool is_complete(const struct text *input)
{
    struct bytes http = http_part(input);
    return has_end_of_head(http) || http.length >= REQUEST_LIMIT;
}

static bool has_method(const char *line, const char *method)
{
    return strncmp(line, method, strlen(method)) == 0 && line[strlen(method)] == ' ';
}

static bool is_path(const char *target, const char *path)
{
    return strcspn(target, " ?") == strlen(path) && strncmp(target, path, strlen(path)) == 0;
}

// Works in place, because the body may be large.
static void prepend_head(struct text *body, const char *status, bool is_head_only)
{
    AUTO_TEXT struct text head = {0};
    text_printf(&head,
                "HTTP/1.1 %s\r\n"
                "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                "Content-Length: %zu\r\n"
                "Allow: GET, HEAD\r\n"
                "Connection: close\r\n\r\n",
                status, body->length);
    if (is_head_only && !body->failed)
        text_free(body);
    text_add_bytes(body, head.data, head.length);
    body->failed |= head.failed;
    if (body->failed)
        return;
    memmove(body->data + head.length, body->data, body->length - head.length);
    memcpy(body->data, head.data, head.length);
}

// If `body` is NULL, the status serves as the body.
static void answer(struct request *request, const char *status, const char *body)
{
    text_printf(&request->reply, "%s\n", body ? body : status);
    prepend_head(&request->reply, status, has_method(http_part(&request->input).data, "HEAD"));
    request_reply(request);
}

static void write_report(struct daemon *daemon, const struct text *input, struct text *out)
{
    metrics_write(daemon, out);
    prepend_head(out, "200 OK", has_method(input->data, "HEAD"));
}

static void refuse_report(struct request *request)
{
    answer(request, "503 Service Unavailable", "too many scrapes at once");
}

static void ask_for_metrics(struct request *request, bool is_head_only)
{
    // Reduce the input to its method, so that scrapes with different headers share a report.
    text_clear(&request->input);
    text_add(&request->input, is_head_only ? "HEAD " : "GET ");
    report_ask(request);
}

static void answer_health(struct request *request)
{
    const struct daemon *daemon = request->server->daemon;
    if (daemon->proxy.is_draining)
        answer(request, "503 Service Unavailable", "draining");
    else
        answer(request, "200 OK", "ok");
}

static void handle(struct request *request)
{
    struct bytes http = http_part(&request->input);
    const char *line = http.data;
    size_t length = strcspn(line, "\n");
    const char *target = memchr(line, ' ', length);
    if (http.length >= REQUEST_LIMIT && !has_end_of_head(http))
        answer(request, "431 Request Header Fields Too Large", NULL);
    else if (!target || !memmem(line, length, " HTTP/1.", strlen(" HTTP/1.")))
        answer(request, "400 Bad Request", NULL);
    else if (!has_method(line, "GET") && !has_method(line, "HEAD"))
        answer(request, "405 Method Not Allowed", NULL);
    else if (is_path(target + 1, "/metrics"))
        ask_for_metrics(request, has_method(line, "HEAD"));
    else if (is_path(target + 1, "/healthz"))
        answer_health(request);
    else
        answer(request, "404 Not Found", "spliced serves /metrics and /healthz");
}

const struct request_protocol metrics_protocol = {
    .limit = PROXY_V2_LONGEST + REQUEST_LIMIT,
    .socket_mode = 0777,
    .is_complete = is_complete,
    .handle = handle,
    .write_report = write_report,
    .refuse_report = refuse_report,
};
