// Checks that a health check's result matches a simple reference model, however the reply is split
// into reads. An input is a line with the expected text, a line with the fail= text, and the reply.
// The reply is also read as one datagram, the answer to a DNS query.
#include "spliced/wire/check_reply.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <errno.h>
#include <regex.h>
#include <strings.h>

#include "spliced/wire/dns_message.h"

#include "fuzz.h"

#define QUERY_ID 0x1234
#define QUERY_NAME "x.test"

static regex_t status_line;
static struct dns_query_message query;

void fuzz_prepare(void)
{
    require(regcomp(&status_line, "^HTTP/[0-9]\\.[0-9] [1-5][0-9][0-9]$", REG_EXTENDED) == 0);
    require(dns_message_make_query(&query, QUERY_ID, QUERY_NAME, ns_t_a) == 0);
}

static struct bytes take_line(struct bytes *input)
{
    const char *newline = memchr(input->data, '\n', input->length);
    struct bytes line = {input->data, newline ? (size_t)(newline - input->data) : input->length};
    size_t taken = line.length + (newline != NULL);
    *input = (struct bytes){input->data + taken, input->length - taken};
    return line;
}

// The final status, or 0 if there is none.
static int model_status(struct bytes reply)
{
    char start[sizeof("HTTP/1.1 200")] = "";
    while (reply.length >= sizeof(start) - 1) {
        memcpy(start, reply.data, sizeof(start) - 1);
        if (regexec(&status_line, start, 0, NULL, 0) != 0)
            return 0;
        int status = (int)strtol(start + strlen("HTTP/1.1 "), NULL, 10);
        if (status >= 200 || status == 101)
            return status;
        struct bytes line = take_line(&reply);
        while (line.length > 1 || (line.length == 1 && line.data[0] != '\r'))
            line = take_line(&reply);
    }
    return 0;
}

static void check_status(struct bytes reply)
{
    int status = check_reply_http_status(reply);
    require((status >= 0 || status == -EPROTO) && MAX(status, 0) == model_status(reply));
    bool is_decided = false;
    for (size_t cut = 0; cut < reply.length; cut = next_cut(reply, cut)) {
        AUTO_FREE char *start = exact_copy(reply.data, cut);
        int early = check_reply_http_status((struct bytes){start, cut});
        is_decided |= early != 0;
        require(early == (is_decided ? status : 0));
    }
}

static bool ends_in(struct bytes reply, size_t from, size_t end, struct bytes text)
{
    return text.length && end - from >= text.length &&
           bytes_are_equal((struct bytes){reply.data + end - text.length, text.length}, text);
}

static enum reply_match model_match(struct bytes reply, size_t *offset, struct bytes expected,
                                    struct bytes fail)
{
    for (size_t end = *offset; end <= reply.length; end++) {
        if (ends_in(reply, *offset, end, fail))
            return MATCH_FAIL;
        if (ends_in(reply, *offset, end, expected)) {
            *offset = end;
            return MATCH_EXPECTED;
        }
    }
    return MATCH_NONE;
}

// Acts as a check script that expects the same text repeatedly, and reads only when it needs more.
static void check_script(struct bytes reply, struct bytes expected, struct bytes fail)
{
    size_t offset = 0, model_offset = 0, received = 0;
    for (enum reply_match match = MATCH_EXPECTED; match == MATCH_EXPECTED;) {
        for (;; received = next_cut(reply, received)) {
            AUTO_FREE char *start = exact_copy(reply.data, received);
            match = check_reply_match((struct bytes){start, received}, &offset, expected, fail);
            if (match != MATCH_NONE || received == reply.length)
                break;
        }
        require(match == model_match(reply, &model_offset, expected, fail));
        require(offset == model_offset);
    }
}

// libc's parser reads the question. Its length shows whether the name was compressed.
static int model_rcode(const uint8_t *message, size_t length)
{
    HEADER header;
    if (length < sizeof(header))
        return -ENOMSG;
    memcpy(&header, message, sizeof(header));
    if (ntohs(header.id) != QUERY_ID || !header.qr || header.opcode != ns_o_query)
        return -ENOMSG;
    if (header.qdcount == 0 && header.rcode != ns_r_noerror)
        return header.rcode;
    const uint8_t *question = message + sizeof(header), *end = message + length;
    char name[NS_MAXDNAME];
    int used = ns_name_uncompress(message, end, question, name, sizeof(name));
    if (ntohs(header.qdcount) != 1 || used < 0 || end - question < used + NS_QFIXEDSZ ||
        strcasecmp(name, QUERY_NAME) != 0 || used != sizeof(QUERY_NAME) + 1)
        return -ENOMSG;
    bool is_same = ns_get16(question + used) == ns_t_a && ns_get16(question + used + 2) == ns_c_in;
    return is_same ? header.rcode : -ENOMSG;
}

static void check_dns(struct bytes reply)
{
    AUTO_FREE char *copy = exact_copy(reply.data, reply.length);
    require(dns_message_rcode(&query, (struct bytes){copy, reply.length}) ==
            model_rcode((const uint8_t *)reply.data, reply.length));
}

void fuzz_one(struct bytes input)
{
    struct bytes expected = take_line(&input);
    struct bytes fail = take_line(&input);
    check_status(input);
    check_dns(input);
    if (expected.length)
        check_script(input, expected, fail);
}
