#include "tls/offload.h"

#include <errno.h>
#include <linux/tcp.h>
#include <linux/tls.h>

#include "spliced/base/socket.h"

#define STATE_CLOSED 7 // TCP_CLOSE, whose header clashes with linux/tcp.h
#define RECORD_ALERT 21
#define HEADER_AND_TAG (5 + 16)

static int get_tcp_info(int fd, struct tcp_info *info)
{
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){sizeof(*info)}) < 0)
        return -errno;
    return info->tcpi_state == STATE_CLOSED ? -ENOTCONN : 0;
}

static int count_given_to_tcp(int fd, uint64_t *given)
{
    struct tcp_info before, after;
    do {
        if (get_tcp_info(fd, &before) < 0)
            return -ENOTCONN;
        *given = before.tcpi_bytes_acked + socket_unsent(fd);
        if (get_tcp_info(fd, &after) < 0)
            return -ENOTCONN;
    } while (before.tcpi_bytes_acked != after.tcpi_bytes_acked);
    return 0;
}

// The overhead of all records so far. Their number is the sequence number of the next record.
static int count_overhead(int fd, uint64_t *overhead)
{
    union {
        struct tls_crypto_info info;
        uint8_t bytes[sizeof(struct tls12_crypto_info_aes_gcm_256)];
    } keys;
    // The kernel requires the exact size, which is the same for ChaCha20 and AES-256. Each struct
    // ends with the sequence number.
    socklen_t size = sizeof(struct tls12_crypto_info_aes_gcm_128);
    if (getsockopt(fd, SOL_TLS, TLS_TX, &keys, &(socklen_t){size}) < 0) {
        size = sizeof(keys);
        if (getsockopt(fd, SOL_TLS, TLS_TX, &keys, &(socklen_t){size}) < 0)
            return -errno;
    }
    uint64_t records, each = HEADER_AND_TAG;
    memcpy(&records, keys.bytes + size - sizeof(records), sizeof(records));
    if (keys.info.version == TLS_1_3_VERSION)
        each += 1; // the inner type
    else if (keys.info.cipher_type != TLS_CIPHER_CHACHA20_POLY1305)
        each += TLS_CIPHER_AES_GCM_128_IV_SIZE;
    explicit_bzero(&keys, sizeof(keys));
    *overhead = be64toh(records) * each;
    return 0;
}

// The bytes that TCP has been given, less the records' overhead.
static int measure(int fd, uint64_t *position)
{
    uint64_t given, overhead = 0;
    if (count_overhead(fd, &overhead) < 0 || count_given_to_tcp(fd, &given) < 0)
        return -ENOTCONN;
    *position = given - overhead;
    return 0;
}

void offload_begin(struct offload *offload, int fd)
{
    *offload = (struct offload){0};
    measure(fd, &offload->origin);
}

bool offload_holds_records(const struct offload *offload, int fd)
{
    uint64_t position;
    return measure(fd, &position) == 0 &&
           (int64_t)(offload->origin + offload->plain - position) > 0;
}

int offload_send_notify(struct offload *offload, int fd)
{
    uint8_t alert[] = {1, 0}; // a warning: close_notify
    union {
        struct cmsghdr header;
        uint8_t room[CMSG_SPACE(1)];
    } control = {.room = {0}};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(1), .cmsg_level = SOL_TLS, .cmsg_type = TLS_SET_RECORD_TYPE};
    *CMSG_DATA(&control.header) = RECORD_ALERT;
    struct msghdr message = {.msg_iov = &(struct iovec){alert, sizeof(alert)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    if (sendmsg(fd, &message, MSG_NOSIGNAL) < 0)
        return -errno;
    offload->plain += sizeof(alert);
    return 0;
}
