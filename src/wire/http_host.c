// The whole head is read, since a second Host header may come last (RFC 9112, section 3.2). What
// servers could read in different ways, such as a folded line, gives no host.
#include "spliced/wire/http_host.h"

#include <ctype.h>
#include <strings.h>

#define MAX_METHOD_LENGTH 32
#define MAX_PORT_LENGTH 5

static bool is_in_token(char byte)
{
    return isalnum((unsigned char)byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static struct bytes after(struct bytes text, size_t length)
{
    return (struct bytes){text.data + length, text.length - length};
}

// Removes `start` if the text begins with it, in any case.
static bool skip(struct bytes *text, const char *start)
{
    size_t length = strlen(start);
    bool is_there = text->length >= length && strncasecmp(text->data, start, length) == 0;
    if (is_there)
        *text = after(*text, length);
    return is_there;
}

static struct server_name_text name_without_port(struct bytes authority)
{
    size_t digits = 0;
    while (digits < MIN(authority.length, MAX_PORT_LENGTH) &&
           isdigit((unsigned char)authority.data[authority.length - digits - 1]))
        digits++;
    if (digits < authority.length && authority.data[authority.length - digits - 1] == ':')
        authority.length -= digits + 1;
    return server_name_normalize(authority);
}

// This and the next four functions return the stage that follows. `part` ends with the newest byte.
static enum http_host_stage read_method(struct bytes part)
{
    char byte = part.data[part.length - 1];
    if (byte == ' ' && part.length > 1)
        return HTTP_HOST_IN_TARGET;
    bool is_in_method = isupper((unsigned char)byte) || byte == '-' || byte == '_';
    return is_in_method && part.length <= MAX_METHOD_LENGTH ? HTTP_HOST_IN_METHOD : HTTP_HOST_DONE;
}

static enum http_host_stage read_target(struct http_host *host, struct bytes part)
{
    unsigned char byte = (unsigned char)part.data[--part.length];
    if (byte != ' ')
        return byte > ' ' ? HTTP_HOST_IN_TARGET : HTTP_HOST_DONE;
    if (part.length && (part.data[0] == '/' || (part.length == 1 && part.data[0] == '*')))
        return HTTP_HOST_IN_VERSION;
    // Without a scheme, it is the HOST:PORT of a CONNECT.
    if (skip(&part, "http://") || skip(&part, "https://")) {
        size_t length = 0;
        while (length < part.length && part.data[length] != '/' && part.data[length] != '?')
            length++;
        part.length = length;
    }
    host->in_target = name_without_port(part);
    return host->in_target.text[0] ? HTTP_HOST_IN_VERSION : HTTP_HOST_DONE;
}

static enum http_host_stage read_version(struct bytes part)
{
    static const char form[] = "HTTP/1.0\r\n";
    size_t at = part.length - 1;
    char byte = part.data[at];
    if (byte == '\n' && at >= strlen("HTTP/1.0"))
        return HTTP_HOST_IN_HEADERS;
    bool fits = form[at] == '0' ? isdigit((unsigned char)byte) : byte == form[at];
    return fits ? HTTP_HOST_IN_VERSION : HTTP_HOST_DONE;
}

static enum http_host_stage read_host_header(struct http_host *host, struct bytes value)
{
    if (host->in_header.text[0])
        return HTTP_HOST_DONE;
    while (value.length && is_blank(value.data[0]))
        value = after(value, 1);
    while (value.length && is_blank(value.data[value.length - 1]))
        value.length--;
    host->in_header = name_without_port(value);
    return host->in_header.text[0] ? HTTP_HOST_IN_HEADERS : HTTP_HOST_DONE;
}

static enum http_host_stage read_header(struct http_host *host, struct bytes line)
{
    if (line.data[--line.length] != '\n')
        return HTTP_HOST_IN_HEADERS;
    host->part_at = host->scanned;
    if (line.length && line.data[line.length - 1] == '\r')
        line.length--;
    if (line.length == 0) {
        host->name = host->in_target.text[0] ? host->in_target : host->in_header;
        return HTTP_HOST_DONE;
    }
    size_t name = 0;
    while (name < line.length && is_in_token(line.data[name]))
        name++;
    if (name == 0 || name == line.length || line.data[name] != ':' ||
        memchr(line.data, '\r', line.length))
        return HTTP_HOST_DONE;
    return skip(&line, "host:") ? read_host_header(host, line) : HTTP_HOST_IN_HEADERS;
}

static enum http_host_stage read_part(struct http_host *host, struct bytes part)
{
    switch (host->stage) {
    case HTTP_HOST_IN_METHOD:
        return read_method(part);
    case HTTP_HOST_IN_TARGET:
        return read_target(host, part);
    case HTTP_HOST_IN_VERSION:
        return read_version(part);
    default:
        return read_header(host, part);
    }
}

void http_host_read(struct http_host *host, struct bytes input)
{
    while (host->stage != HTTP_HOST_DONE && host->scanned < input.length) {
        host->scanned++;
        struct bytes part = {input.data + host->part_at, host->scanned - host->part_at};
        enum http_host_stage next = read_part(host, part);
        if (next != host->stage)
            host->part_at = host->scanned;
        host->stage = host->scanned < HTTP_HEAD_LONGEST ? next : HTTP_HOST_DONE;
    }
}
