// Sends the queue, with one sendmmsg for each socket. Neighbours in the queue that have one size
// and one destination become a single message, which the kernel or the network card cuts up again
// (GSO).
#include <errno.h>
#include <netinet/udp.h>

#include "relay/datagram/context.h"

// The limits of older kernels, and of IPv4.
#define MAX_SEGMENTS 64
#define MAX_GSO_BYTES 65507
#define MAX_VECTORS 512
// An ICMP error about an earlier datagram fails the next send, which then has not happened.
#define MAX_RETRIES 3

struct send_control {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                        CMSG_SPACE(sizeof(uint16_t))];
};

// The datagrams of one message.
struct group {
    unsigned count;
    size_t payload_bytes;
    uint16_t next; // in the queue
};

struct send_call {
    struct mmsghdr messages[SEND_BATCH];
    struct group groups[SEND_BATCH];
    union ip_address peers[SEND_BATCH];
    struct send_control controls[SEND_BATCH];
    struct iovec vectors[MAX_VECTORS];
    unsigned count;
    size_t vector_count;
};

static size_t size_of(const struct queued_datagram *datagram)
{
    return datagram->header.length + datagram->payload.length;
}

static void add_vector(struct send_call *call, struct msghdr *message, struct bytes bytes)
{
    struct iovec *end = &call->vectors[call->vector_count];
    if (bytes.length == 0)
        return;
    if (message->msg_iovlen && (char *)end[-1].iov_base + end[-1].iov_len == bytes.data) {
        end[-1].iov_len += bytes.length;
        return;
    }
    *end = (struct iovec){(void *)bytes.data, bytes.length};
    call->vector_count++;
    message->msg_iovlen++;
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
    char *at = (char *)message->msg_control + message->msg_controllen;
    struct cmsghdr head = {
        .cmsg_len = (socklen_t)CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memset(at, 0, CMSG_SPACE(size));
    memcpy(at, &head, sizeof(head));
    memcpy(at + CMSG_LEN(0), value, size);
    message->msg_controllen += (socklen_t)CMSG_SPACE(size);
}

static void address_v4(struct msghdr *message, struct sockaddr_in *peer,
                       const struct datagram_path *path, bool sets_source)
{
    *peer = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(path->peer.port)};
    memcpy(&peer->sin_addr, path->peer.ip + 12, sizeof(peer->sin_addr));
    message->msg_namelen = sizeof(*peer);
    struct in_pktinfo info = {0};
    memcpy(&info.ipi_spec_dst, path->local.ip + 12, sizeof(info.ipi_spec_dst));
    if (sets_source)
        add_control(message, IPPROTO_IP, IP_PKTINFO, &info, sizeof(info));
}

static void address_v6(struct msghdr *message, struct sockaddr_in6 *peer,
                       const struct datagram_path *path, bool sets_source)
{
    *peer = (struct sockaddr_in6){
        .sin6_family = AF_INET6, .sin6_port = htons(path->peer.port), .sin6_scope_id = path->scope};
    memcpy(&peer->sin6_addr, path->peer.ip, sizeof(peer->sin6_addr));
    message->msg_namelen = sizeof(*peer);
    struct in6_pktinfo info = {.ipi6_ifindex = path->scope};
    memcpy(&info.ipi6_addr, path->local.ip, sizeof(info.ipi6_addr));
    if (sets_source)
        add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof(info));
}

// Only a message's last datagram may be shorter than its first, and none may be empty.
static bool may_follow(const struct queued_datagram *first, const struct queued_datagram *next,
                       unsigned count)
{
    return size_of(next) > 0 && size_of(next) <= size_of(first) &&
           count * size_of(first) + size_of(next) <= MAX_GSO_BYTES &&
           (first->path.peer.family == AF_UNSPEC ||
            datagram_paths_are_equal(&first->path, &next->path));
}

static struct group add_message(struct send_call *call, const struct queued_datagram *queue,
                                const struct datagram_socket *socket, uint16_t index,
                                unsigned max_count)
{
    const struct queued_datagram *first = &queue[index];
    struct msghdr *message = &call->messages[call->count].msg_hdr;
    *message = (struct msghdr){.msg_iov = &call->vectors[call->vector_count],
                               .msg_control = &call->controls[call->count]};
    struct group group = {.next = index};
    const struct queued_datagram *last;
    do {
        last = &queue[group.next];
        add_vector(call, message, last->header);
        add_vector(call, message, last->payload);
        group =
            (struct group){group.count + 1, group.payload_bytes + last->payload.length, last->next};
    } while (group.next && group.count < max_count && size_of(last) == size_of(first) &&
             may_follow(first, &queue[group.next], group.count));
    if (first->path.peer.family != AF_UNSPEC) {
        union ip_address *peer = message->msg_name = &call->peers[call->count];
        if (socket->is_ipv6)
            address_v6(message, &peer->v6, &first->path, socket->sets_source);
        else
            address_v4(message, &peer->v4, &first->path, socket->sets_source);
    }
    uint16_t segment = (uint16_t)size_of(first);
    if (group.count > 1)
        add_control(message, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof(segment));
    return group;
}

// The first `singles` datagrams each get a message of their own.
static void prepare(struct send_call *call, const struct queued_datagram *queue,
                    const struct datagram_socket *socket, uint16_t index, unsigned singles)
{
    call->count = 0;
    call->vector_count = 0;
    while (index && call->count < SEND_BATCH &&
           call->vector_count + (size_t)2 * MAX_SEGMENTS <= MAX_VECTORS) {
        struct group group =
            add_message(call, queue, socket, index, call->count < singles ? 1 : MAX_SEGMENTS);
        // sendmmsg tells the error of its first message only. On a server's socket, an error may
        // mean that some of the segments have left, and those must not be sent again.
        if (group.count > 1 && call->count > 0 && socket->peer == SIDE_SERVER)
            return;
        call->groups[call->count++] = group;
        index = group.next;
    }
}

static bool is_gso_refusal(int error)
{
    return error == -EINVAL || error == -EMSGSIZE || error == -EIO || error == -ENOPROTOOPT ||
           error == -EOPNOTSUPP;
}

static enum drop_reason reason_of(int error)
{
    switch (-error) {
    case EAGAIN:
    case ENOBUFS:
        return DROP_SEND_BUFFER_FULL;
    case EMSGSIZE:
        return DROP_TOO_LARGE;
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH:
        return DROP_UNREACHABLE;
    case ENOMEM:
        return DROP_NO_RESOURCES;
    default:
        return DROP_SEND_FAILED;
    }
}

static void count_sent(struct datagram_socket *socket, const struct group *groups, int count)
{
    enum side sender = other_side(socket->peer);
    for (int i = 0; i < count; i++) {
        counter_add(&socket->counts->sent[sender], groups[i].count);
        counter_add(&socket->byte_counts->bytes[sender][PATH_COPY], groups[i].payload_bytes);
    }
}

static int send_messages(int fd, struct send_call *call)
{
    const struct msghdr *first = &call->messages[0].msg_hdr;
    // This call is cheaper for the most common case.
    if (call->count == 1 && first->msg_iovlen == 1 && first->msg_controllen == 0)
        return sendto(fd, first->msg_iov->iov_base, first->msg_iov->iov_len, 0, first->msg_name,
                      first->msg_namelen) < 0
                   ? -errno
                   : 1;
    int sent = sendmmsg(fd, call->messages, call->count, 0);
    return sent < 0 ? -errno : sent;
}

static void flush_socket(const struct queued_datagram *queue, struct datagram_socket *socket,
                         bool is_repeat)
{
    if (socket->single_reads && socket->first_queued && socket->first_queued != socket->last_queued)
        datagram_socket_read_batches(socket);
    else if (socket->single_reads)
        socket->single_reads = MIN(socket->single_reads + 1, MAX_SINGLE_READS);
    struct send_call call;
    unsigned singles = 0;
    unsigned retries = 0;
    for (uint16_t index = socket->first_queued; index;) {
        prepare(&call, queue, socket, index, singles);
        int result = send_messages(socket->io.fd, &call);
        const struct group *first = &call.groups[0];
        if (result > 0) {
            count_sent(socket, call.groups, is_repeat ? 0 : result);
        } else if (first->count > 1 && is_gso_refusal(result)) {
            singles = first->count;
            continue;
        } else if (reason_of(result) != DROP_SEND_BUFFER_FULL &&
                   (socket->peer == SIDE_SERVER || result == -EINTR) && ++retries <= MAX_RETRIES) {
            continue;
        } else {
            counter_add(&socket->counts->dropped[reason_of(result)], first->count);
        }
        unsigned done = (unsigned)MAX(result, 1);
        index = call.groups[done - 1].next;
        singles -= MIN(singles, done);
        retries = 0;
    }
    socket->first_queued = 0;
}

void datagram_flush(struct datagram_context *context)
{
    for (size_t i = 0; i < context->sending_count; i++)
        flush_socket(context->queue, context->sending[i], false);
    context->sending_count = context->queued = context->header_bytes = 0;
}

void datagram_send(struct datagram_context *context, struct datagram_socket *socket,
                   const struct datagram_path *path, struct bytes header, struct bytes payload)
{
    if (context->queued == QUEUE_LENGTH || context->header_bytes + header.length > HEADER_SPACE)
        datagram_flush(context);
    if (context->queued == 0)
        ev_feed_event(context->loop, &context->flush, EV_CUSTOM);
    uint16_t index = (uint16_t)++context->queued;
    struct queued_datagram *datagram = &context->queue[index];
    datagram->header = (struct bytes){context->headers + context->header_bytes, header.length};
    datagram->payload = payload;
    datagram->next = 0;
    if (header.length)
        memcpy(context->headers + context->header_bytes, header.data, header.length);
    context->header_bytes += header.length;
    if (path)
        datagram->path = *path;
    else
        datagram->path.peer.family = AF_UNSPEC;
    if (socket->first_queued) {
        context->queue[socket->last_queued].next = index;
    } else {
        socket->first_queued = index;
        context->sending[context->sending_count++] = socket;
    }
    socket->last_queued = index;
}

void datagram_send_again(struct datagram_context *context, struct datagram_socket *socket,
                         struct bytes header, struct bytes payload)
{
    datagram_flush(context);
    datagram_send(context, socket, NULL, header, payload);
    flush_socket(context->queue, socket, true);
    datagram_flush(context);
}
