// One end of a connection, which sends a known pattern and compares every byte that arrives.
// The client's first byte is a seed that shifts the pattern, so that the bytes of another
// connection, or of the other direction, don't match.
#pragma once

#include <netinet/in.h>

#include "tls.h"

#define MAX_EVENTS 256
#define SEED_SECOND 0x80 // selects the server's `second_response` size

struct stream {
    int fd, poller;
    SSL *tls;       // only a client's, and may be NULL
    enum side side; // ours
    uint8_t seed;
    bool seeded, must_send_seed, wants_write;
    uint64_t due, sent, received;
};

void pattern_init(void);
// At least 256 KiB of the pattern.
const uint8_t *pattern_from(uint64_t offset);
int poller_open(void);

// Takes a connected socket. The poller's events point to the stream.
void stream_open(struct stream *stream, int fd, int poller, enum side side, uint8_t seed);
// Opens the client's end of a new connection.
void stream_connect(struct stream *stream, const struct sockaddr_in *address, int poller,
                    uint8_t seed);
void stream_close(struct stream *stream);
// Sets whether epoll also reports that the socket is writable.
void stream_want_write(struct stream *stream, bool wants);

// Each makes one attempt, and returns false once the connection has ended, with errno 0 for a FIN.
bool stream_receive(struct stream *stream);
bool stream_send(struct stream *stream);
