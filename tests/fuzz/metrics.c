// Checks that any input to the metrics port gets one well-formed HTTP response and changes nothing.
#include "spliced/wire/check_reply.h"
#include "test_daemon.h"

#define REQUEST_LIMIT (8 * KIB)

void fuzz_prepare(void)
{
    test_daemon_start();
}

static bool starts_with(struct bytes bytes, const char *start)
{
    return bytes.length >= strlen(start) && memcmp(bytes.data, start, strlen(start)) == 0;
}

static bool asks_for(struct bytes request, const char *path)
{
    if (!starts_with(request, "GET ") && !starts_with(request, "HEAD "))
        return false;
    size_t skipped = starts_with(request, "GET ") ? strlen("GET ") : strlen("HEAD ");
    return starts_with((struct bytes){request.data + skipped, request.length - skipped}, path);
}

static bool is_too_long(struct bytes request)
{
    return request.length >= REQUEST_LIMIT && !memmem(request.data, REQUEST_LIMIT, "\n\n", 2) &&
           !memmem(request.data, REQUEST_LIMIT, "\n\r\n", 3);
}

void fuzz_one(struct bytes input)
{
    AUTO_TEXT struct text reply = {0};
    test_daemon_request("metrics", input, &reply);
    require(test_daemon.proxy.connections == TEST_CONNECTIONS);
    require((reply.length == 0) == (input.length == 0));
    if (input.length == 0)
        return;

    int status = check_reply_http_status(bytes_of(&reply));
    require(status == 200 || status == 400 || status == 404 || status == 405 || status == 431);
    require((status == 431) == is_too_long(input));
    require(status != 200 || asks_for(input, "/metrics") || asks_for(input, "/healthz"));
    if (asks_for(input, "/metrics HTTP/1.") || asks_for(input, "/healthz HTTP/1."))
        require(status == 200 || status == 431);

    const char *field = strstr(reply.data, "\r\nContent-Length: ");
    const char *body = strstr(reply.data, "\r\n\r\n");
    require(field && body && field < body);
    body += strlen("\r\n\r\n");
    size_t content_length = strtoul(strchr(field, ' '), NULL, 10);
    size_t length = (size_t)(reply.data + reply.length - body);
    require(content_length > 0 && length == (starts_with(input, "HEAD ") ? 0 : content_length));
    if (length > 0 && status == 200)
        require(asks_for(input, "/metrics") ? body[0] == '#' : strcmp(body, "ok\n") == 0);
}
