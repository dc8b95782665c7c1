#include "spliced/upstream/connect/server_handshake.h"

#include <errno.h>
#include <ev.h>

#include "spliced/base/socket.h"
#include "spliced/wire/postgres_opening.h"

int server_handshake_prepare(struct server_handshake *handshake, int fd, enum proxy_version version,
                             const struct proxy_header *header, struct tls_client *tls,
                             const struct tls_peer *peer)
{
    if (version == PROXY_V1)
        proxy_header_add_v1(&handshake->header, header);
    else if (version == PROXY_V2)
        proxy_header_add_v2(&handshake->header, header);
    if (handshake->sends_ssl_request)
        text_add_bytes(&handshake->header, POSTGRES_SSL_REQUEST.data, POSTGRES_SSL_REQUEST.length);
    handshake->tls = tls ? tls_connect(tls, peer, fd) : NULL;
    return handshake->header.failed || (tls && !handshake->tls) ? -ENOMEM : 0;
}

// This and the next three functions return as server_handshake_step does.
static int send_header(struct server_handshake *handshake, int fd)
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
    return 0;
}

static int read_ssl_answer(struct server_handshake *handshake, int fd)
{
    struct failure *failure = &handshake->failure;
    if (!handshake->sends_ssl_request)
        return 0;
    // Bytes that come with the S could be taken for encrypted ones, so look for a second.
    char answer[2];
    ssize_t length = count_or_errno(recv(fd, answer, sizeof(answer), 0));
    if (length < 0 && error_is_transient((int)length))
        return EV_READ;
    if (length <= 0)
        return failure_set(failure, -EPROTO, "no answer to the SSLRequest: %s",
                           length ? error_text((int)length) : "the server closed");
    if (answer[0] == 'N')
        return failure_set(failure, -EPROTONOSUPPORT,
                           "the server declined TLS; set ssl = on in its postgresql.conf");
    // An error's text is not shown, since nothing proves yet who sent it.
    if (answer[0] != 'S')
        return failure_set(failure, -EPROTO, "the server answered the SSLRequest with %s",
                           answer[0] == 'E' ? "an error; see its log" : "neither S nor N");
    if (length > 1)
        return failure_set(failure, -EPROTO, "the server sent plain text after it agreed to TLS");
    handshake->sends_ssl_request = false;
    return 0;
}

static int shake_hands(struct server_handshake *handshake)
{
    // The handshake is over once the request is on its way.
    if (handshake->is_requesting)
        return 0;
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

static int make_sole_request(struct server_handshake *handshake, int fd)
{
    struct bytes *rest = &handshake->sole_request;
    if (!rest->data)
        return 0;
    handshake->is_requesting = true;
    if (rest->length) {
        ssize_t sent = handshake->tls ? tls_write(handshake->tls, rest->data, rest->length)
                                      : count_or_errno(socket_send(fd, rest->data, rest->length));
        if (sent < 0 && !error_is_transient((int)sent))
            return failure_set(&handshake->failure, (int)sent, "%s", error_text((int)sent));
        size_t taken = (size_t)MAX(sent, 0);
        *rest = (struct bytes){rest->data + taken, rest->length - taken};
        return rest->length ? EV_WRITE : EV_READ;
    }
    // Only the end matters, so TLS records are dropped unread.
    char unused[KIB];
    ssize_t length = count_or_errno(recv(fd, unused, sizeof(unused), 0));
    return length > 0 || (length < 0 && error_is_transient((int)length)) ? EV_READ : 0;
}

int server_handshake_step(struct server_handshake *handshake, int fd)
{
    int result = send_header(handshake, fd);
    if (result == 0)
        result = read_ssl_answer(handshake, fd);
    if (result == 0)
        result = shake_hands(handshake);
    return result ? result : make_sole_request(handshake, fd);
}

void server_handshake_free(struct server_handshake *handshake)
{
    text_free(&handshake->header);
    tls_session_free(handshake->tls);
    handshake->tls = NULL;
    handshake->sent = 0;
    handshake->sends_ssl_request = handshake->is_requesting = false;
}
