#include "spliced/upstream/greeting.h"

#include <errno.h>
#include <ev.h>

int greeting_prepare(struct greeting *greeting, int fd, enum proxy_version version,
                     const struct proxy_header *header, struct tls_client *tls,
                     const struct tls_peer *peer)
{
    if (version == PROXY_V1)
        proxy_header_add_v1(&greeting->header, header);
    else if (version == PROXY_V2)
        proxy_header_add_v2(&greeting->header, header);
    greeting->tls = tls ? tls_connect(tls, peer, fd) : NULL;
    return greeting->header.failed || (tls && !greeting->tls) ? -ENOMEM : 0;
}

int greeting_step(struct greeting *greeting, int fd)
{
    const struct text *header = &greeting->header;
    if (greeting->sent < header->length) {
        ssize_t sent =
            send(fd, header->data + greeting->sent, header->length - greeting->sent, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN && errno != EINTR)
            return failure_set(&greeting->failure, -errno, "%s", error_text(errno));
        greeting->sent += (size_t)MAX(sent, 0);
        if (greeting->sent < header->length)
            return EV_WRITE;
    }
    switch (greeting->tls ? tls_handshake(greeting->tls, &greeting->failure) : TLS_DONE) {
    case TLS_DONE:
        return 0;
    case TLS_WANTS_READ:
        return EV_READ;
    case TLS_WANTS_WRITE:
        return EV_WRITE;
    case TLS_NO_MEMORY:
        return -ENOMEM;
    default:
        return -EPROTO;
    }
}

void greeting_free(struct greeting *greeting)
{
    text_free(&greeting->header);
    tls_session_free(greeting->tls);
    greeting->tls = NULL;
    greeting->sent = 0;
}
