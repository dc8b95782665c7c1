// A first message has no type byte. It starts with its length and a code, each of 32 bits.
#include "spliced/wire/postgres_opening.h"

#include <arpa/inet.h>
#include <string.h>

#define HEAD_SIZE 8

#define CANCEL_CODE 80877102
#define SSL_CODE 80877103
#define GSS_CODE 80877104

// A process id and a key follow the head. The key has 4 bytes, or up to 256 since protocol 3.2.
#define SHORTEST_CANCEL (HEAD_SIZE + 4 + 4)
#define LONGEST_CANCEL (HEAD_SIZE + 4 + 256)

enum postgres_opening postgres_opening_read(struct bytes input)
{
    uint32_t head[2];
    if (input.length < HEAD_SIZE)
        return OPENING_INCOMPLETE;
    memcpy(head, input.data, HEAD_SIZE);
    uint32_t length = ntohl(head[0]);
    uint32_t code = ntohl(head[1]);
    if (code == SSL_CODE || code == GSS_CODE) {
        if (length != HEAD_SIZE || input.length > HEAD_SIZE)
            return OPENING_MALFORMED;
        return code == SSL_CODE ? OPENING_SSL_REQUEST : OPENING_GSS_REQUEST;
    }
    if (code != CANCEL_CODE)
        return OPENING_OTHER;
    if (length < SHORTEST_CANCEL || length > LONGEST_CANCEL || input.length > length)
        return OPENING_MALFORMED;
    return input.length == length ? OPENING_CANCEL_REQUEST : OPENING_INCOMPLETE;
}

void postgres_add_refusal(struct text *out, const char *message)
{
    // 28000 is the SQLSTATE with which the server refuses a client by pg_hba.conf.
    static const char fields[] = "SFATAL\0VFATAL\0C28000\0M";
    uint32_t length = htonl((uint32_t)(sizeof(length) + sizeof(fields) - 1 + strlen(message) + 2));
    text_add(out, "E");
    text_add_bytes(out, &length, sizeof(length));
    text_add_bytes(out, fields, sizeof(fields) - 1);
    text_add(out, message);
    text_add_bytes(out, "\0", 2);
}
