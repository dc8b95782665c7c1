#include "stream.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

// The period is prime, so that a lost or repeated buffer of a round size shifts the pattern. It is
// small, so that the pattern stays in the cache and comparing costs far less than the kernel's
// copy.
#define PERIOD 65521
#define CHUNK (256 * KIB)

static uint8_t pattern[PERIOD + CHUNK];

void pattern_init(void)
{
    uint64_t state = 1;
    for (size_t at = 0; at < sizeof(pattern); at++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        pattern[at] = at < PERIOD ? (uint8_t)(state >> 56) : pattern[at - PERIOD];
    }
}

const uint8_t *pattern_from(uint64_t offset)
{
    return pattern + offset % PERIOD;
}

static const uint8_t *pattern_at(const struct stream *stream, enum side sender, uint64_t offset)
{
    uint64_t shift = ((uint64_t)stream->seed * 2 + sender) * 127;
    return pattern_from(offset + shift);
}

int poller_open(void)
{
    int poller = epoll_create1(EPOLL_CLOEXEC);
    if (poller < 0)
        err(1, "cannot create an epoll set");
    return poller;
}

static void watch(struct stream *stream, int operation)
{
    struct epoll_event event = {
        .events = EPOLLIN | (stream->wants_write ? EPOLLOUT : 0),
        .data.ptr = stream,
    };
    if (epoll_ctl(stream->poller, operation, stream->fd, &event) < 0)
        err(1, "cannot watch a connection");
}

void stream_open(struct stream *stream, int fd, int poller, enum side side, uint8_t seed)
{
    *stream = (struct stream){
        .fd = fd, .poller = poller, .side = side, .seed = seed, .seeded = side == SIDE_CLIENT};
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        err(1, "cannot set TCP_NODELAY");
    stream->must_send_seed = side == SIDE_CLIENT;
    stream->tls = side == SIDE_CLIENT ? tls_open(fd) : NULL;
    watch(stream, EPOLL_CTL_ADD);
}

void stream_connect(struct stream *stream, const struct sockaddr_in *address, int poller,
                    uint8_t seed)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
        err(1, "cannot connect to %s:%u", inet_ntoa(address->sin_addr), ntohs(address->sin_port));
    stream_open(stream, fd, poller, SIDE_CLIENT, seed);
}

void stream_close(struct stream *stream)
{
    tls_close(stream->tls);
    close(stream->fd);
}

void stream_want_write(struct stream *stream, bool wants)
{
    if (stream->wants_write == wants)
        return;
    stream->wants_write = wants;
    watch(stream, EPOLL_CTL_MOD);
}

static void verify(const struct stream *stream, const uint8_t *bytes, size_t length)
{
    const uint8_t *wanted = pattern_at(stream, other_side(stream->side), stream->received);
    if (memcmp(bytes, wanted, length) == 0)
        return;
    size_t at = 0;
    while (at < length && bytes[at] == wanted[at])
        at++;
    errx(1, "stream corrupted at offset %" PRIu64, stream->received + at);
}

bool stream_receive(struct stream *stream)
{
    static uint8_t buffer[CHUNK];
    errno = 0;
    // OpenSSL reads ahead, and epoll does not report the bytes in its buffer.
    while (stream->tls) {
        ssize_t length = tls_receive(stream->tls, buffer, CHUNK);
        if (length < 0)
            return errno == EAGAIN;
        verify(stream, buffer, (size_t)length);
        stream->received += (uint64_t)length;
    }
    ssize_t length = recv(stream->fd, buffer, stream->seeded ? CHUNK : 1, MSG_DONTWAIT);
    if (length <= 0)
        return errno == EAGAIN;
    if (stream->seeded) {
        verify(stream, buffer, (size_t)length);
        stream->received += (uint64_t)length;
    } else {
        stream->seed = buffer[0];
        stream->seeded = true;
    }
    return true;
}

static ssize_t transmit(const struct stream *stream, const uint8_t *bytes, size_t length, int flags)
{
    return stream->tls ? tls_send(stream->tls, bytes, length)
                       : send(stream->fd, bytes, length, flags | MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool stream_send(struct stream *stream)
{
    if (stream->must_send_seed) {
        // A new socket has room, so only a handshake can hold it up. The seed shares a
        // segment with the first request, so that one exchange is one message each way.
        ssize_t length = transmit(stream, &stream->seed, 1, stream->due > 0 ? MSG_MORE : 0);
        if (length <= 0)
            return length == 0;
        stream->must_send_seed = false;
    }
    if (stream->sent < stream->due) {
        ssize_t length = transmit(stream, pattern_at(stream, stream->side, stream->sent),
                                  MIN(stream->due - stream->sent, CHUNK), 0);
        if (length < 0 && errno != EAGAIN)
            return false;
        stream->sent += (uint64_t)MAX(length, 0);
    }
    stream_want_write(stream, stream->sent < stream->due);
    return true;
}
