// Checks that a request gives the same host however it is split, and none with a second Host.
#include "spliced/wire/http_host.h"

#include "fuzz.h"

void fuzz_prepare(void)
{
}

static void read_in_pieces(struct bytes input, const struct http_host *whole)
{
    struct http_host host = {0};
    for (size_t cut = 0; cut < input.length;) {
        require(host.stage == HTTP_HOST_DONE || !host.name.text[0]);
        cut = next_cut(input, cut);
        AUTO_FREE char *start = exact_copy(input.data, cut);
        http_host_read(&host, (struct bytes){start, cut});
    }
    require(host.stage == whole->stage && host.scanned == whole->scanned);
    require(strcmp(host.name.text, whole->name.text) == 0);
}

static void read_with_another_host(struct bytes input)
{
    size_t line = (size_t)((const char *)memchr(input.data, '\n', input.length) + 1 - input.data);
    AUTO_TEXT struct text changed = {0};
    text_add_bytes(&changed, input.data, line);
    text_add(&changed, "hOST: other.test\r\n");
    text_add_bytes(&changed, input.data + line, input.length - line);
    struct http_host host = {0};
    http_host_read(&host, bytes_of(&changed));
    require(host.stage == HTTP_HOST_DONE && !host.name.text[0]);
}

void fuzz_one(struct bytes input)
{
    struct http_host host = {0};
    http_host_read(&host, input);
    require(host.scanned <= MIN(input.length, HTTP_HEAD_LONGEST));
    read_in_pieces(input, &host);
    const char *name = host.name.text;
    require(strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == strlen(name));
    if (name[0] && host.in_header.text[0])
        read_with_another_host(input);
}
