// One end of a connection, which sends a known pattern and compares every byte that arrives.
// The client's first byte is a seed that shifts the pattern, so that the bytes of another
// connection, or of the other direction, don't match.
#pragma once

#include <netinet/in.h>

#include "secure.h"

#define EVENTS_AT_ONCE 256
#define SEED_SECOND 0x80 // asks for the server's second size of answer

struct stream {
    int fd, poller;
    SSL *tls;       // only a client's, and may be NULL
    enum side side; // ours
    uint8_t seed;
    bool seeded, owes_seed, awaits_room;
    uint64_t due, sent, received;
};

void pattern_init(void);
int poller_open(void);

// Takes a connected socket. The poller's events point to the stream.
void stream_open(struct stream *stream, int fd, int poller, enum side side, uint8_t seed);
// Opens the client's end of a new connection.
void stream_connect(struct stream *stream, const struct sockaddr_in *address, int poller,
                    uint8_t seed);
void stream_close(struct stream *stream);
// Whether the poller also tells of room to send.
void stream_await_room(struct stream *stream, bool awaits);

// Each makes one attempt, and returns false once the connection has ended, with errno 0 for a FIN.
bool stream_receive(struct stream *stream);
bool stream_send(struct stream *stream);
