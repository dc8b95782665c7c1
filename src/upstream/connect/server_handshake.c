#include "spliced/upstream/connect/server_handshake.h"

#include <errno.h>
#include <ev.h>

int server_handshake_prepare(struct server_handshake *handshake, int fd, enum proxy_version version,
                             const struct proxy_header *header, struct tls_client *tls,
                             const struct tls_peer *peer)
{
    if (version == PROXY_V1)
        proxy_header_add_v1(&handshake->header, header);
    else if (version == PROXY_V2)
        proxy_header_add_v2(&handshake->header, header);
    handshake->tls = tls ? tls_connect(tls, peer, fd) : NULL;
    return handshake->header.failed || (tls && !handshake->tls) ? -ENOMEM : 0;
}

int server_handshake_step(struct server_handshake *handshake, int fd)
{
    const struct text *header = &handshake->header;
    if (handshake->sent < header->length) {
        ssize_t sent = send(fd, header->data + handshake->sent, header->length - handshake->sent,
                            MSG_NOSIGNAL);
        if (sent < 0 && !error_is_transient(-errno))
            return failure_set(&handshake->failure, -errno, "%s", error_text(-errno));
        handshake->sent += (size_t)MAX(sent, 0);
        if (handshake->sent < header->length)
            return EV_WRITE;
    }
    switch (handshake->tls ? tls_handshake(handshake->tls, &handshake->failure) : TLS_DONE) {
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

void server_handshake_free(struct server_handshake *handshake)
{
    text_free(&handshake->header);
    tls_session_free(handshake->tls);
    handshake->tls = NULL;
    handshake->sent = 0;
}
