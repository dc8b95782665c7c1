// Checks that any input to the metrics port gets a fitting response and changes nothing.
#include "spliced/wire/check_reply.h"
#include "test_daemon.h"

#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"

void fuzz_prepare(void)
{
    test_daemon_start();
}

static bool starts_with(struct bytes bytes, const char *start)
{
    return bytes.length >= strlen(start) && memcmp(bytes.data, start, strlen(start)) == 0;
}

static bool has(struct bytes bytes, const char *part)
{
    return memmem(bytes.data, bytes.length, part, strlen(part));
}

static bool is_plain(struct bytes request)
{
    return starts_with(request, "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n") ||
           starts_with(request, "HEAD /healthz?a=b HTTP/1.0\n\n");
}

void fuzz_one(struct bytes input)
{
    AUTO_TEXT struct text reply = {0};
    test_daemon_request("metrics", input, &reply);
    require(test_daemon.proxy.connections == TEST_CONNECTIONS);
    const char *head = text_string(&reply);
    if (starts_with(bytes_of(&reply), CONTINUE))
        head += strlen(CONTINUE);
    int status = *head ? check_reply_http_status((struct bytes){head, strlen(head)}) : 0;
    require(status == 200 || !is_plain(input));
    // The library hangs up on a request that is cut short, and on some that are not HTTP.
    if (!*head)
        return;
    require(status == 200 || (status >= 400 && status <= 505));
    // Version 0.9.75 sends the head of some of its own refusals twice.
    if (status != 200 && !strstr(head, "\r\nAllow: "))
        return;

    const char *field = strstr(head, "\r\nContent-Length: ");
    const char *body = strstr(head, "\r\n\r\n");
    require(field && body && field < body);
    body += strlen("\r\n\r\n");
    size_t length = strlen(body);
    require(length == strtoul(strchr(field, ' '), NULL, 10) || (length == 0 && has(input, "HEAD")));
    if (status != 200)
        return;
    // A path may have percent escapes.
    require(has(input, "/metrics") || has(input, "/healthz") || has(input, "%"));
    require(length == 0 || body[0] == '#' || strcmp(body, "ok\n") == 0);
}
