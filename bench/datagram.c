#include "datagram.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/socket.h>

#include "stream.h"

#define BATCH 64
#define SERVER_BUFFER (16 * MIB)

static void set_option(int fd, int level, int name, int value, const char *label)
{
    if (setsockopt(fd, level, name, &value, sizeof(value)) < 0)
        err(1, "cannot set %s", label);
}

static void connect_client(const struct plan *plan, int fd)
{
    if (connect(fd, (const struct sockaddr *)&plan->address, sizeof(plan->address)) < 0)
        err(1, "cannot connect a UDP socket");
}

void udp_load_open(struct udp_load *load, const struct plan *plan)
{
    if (plan->request < sizeof(struct datagram_header) ||
        (plan->response > 0 && plan->response < sizeof(struct datagram_header)))
        errx(2, "a datagram takes at least %zu bytes", sizeof(struct datagram_header));
    if (plan->request * plan->burst > MAX_DATAGRAM || plan->response > MAX_DATAGRAM)
        errx(2, "a datagram or a burst takes at most %d bytes", MAX_DATAGRAM);
    load->plan = plan;
    load->clients = calloc(plan->connections, sizeof(*load->clients));
    if (!load->clients)
        err(1, "cannot hold %zu clients", plan->connections);
    // Only root may pass net.core.rmem_max.
    int size = SERVER_BUFFER;
    if (setsockopt(plan->listener, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
        set_option(plan->listener, SOL_SOCKET, SO_RCVBUF, size, "SO_RCVBUF");
    if (plan->offloads)
        set_option(plan->listener, SOL_UDP, UDP_GRO, 1, "UDP_GRO");
    for (size_t at = 0; at < plan->connections; at++) {
        int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            err(1, "cannot open a UDP socket");
        if (plan->offloads)
            set_option(fd, SOL_UDP, UDP_SEGMENT, (int)plan->request, "UDP_SEGMENT");
        connect_client(plan, fd);
        load->clients[at].fd = fd;
    }
}

void udp_load_close(struct udp_load *load)
{
    for (size_t at = 0; at < load->plan->connections; at++)
        close(load->clients[at].fd);
    free(load->clients);
}

// Disconnecting gives up the port, and costs the load's core less than a new socket does.
void udp_client_change_port(const struct udp_load *load, const struct udp_client *client)
{
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    if (connect(client->fd, &nowhere, sizeof(nowhere)) < 0)
        err(1, "cannot disconnect a UDP socket");
    connect_client(load->plan, client->fd);
}

static size_t size_from(const struct plan *plan, enum side sender)
{
    return (size_t)(sender == SIDE_CLIENT ? plan->request : plan->response);
}

static const uint8_t *body_of(const struct datagram_header *header)
{
    return pattern_from(header->client * 127 + header->number);
}

static void fill(struct udp_load *load, enum side sender, struct datagram_header header,
                 uint8_t *bytes)
{
    header.sent_at = load->last_progress = clock_now();
    memcpy(bytes, &header, sizeof(header));
    memcpy(bytes + sizeof(header), body_of(&header),
           size_from(load->plan, sender) - sizeof(header));
    load->clients[header.client].flows[sender].sent = header.number + 1;
    load->round.datagrams_sent++;
}

static struct datagram_header take(struct udp_load *load, enum side sender, const uint8_t *bytes,
                                   size_t length)
{
    size_t size = size_from(load->plan, sender);
    if (length != size)
        errx(1, "a datagram of %zu bytes arrived with %zu", size, length);
    struct datagram_header header;
    memcpy(&header, bytes, sizeof(header));
    nanoseconds now = clock_now();
    if (header.client >= load->plan->connections || header.sent_at < 0 || header.sent_at > now ||
        header.number >= load->clients[header.client].flows[sender].sent ||
        memcmp(bytes + sizeof(header), body_of(&header), size - sizeof(header)) != 0)
        errx(1, "a datagram arrived corrupted");
    struct flow *flow = &load->clients[header.client].flows[sender];
    if (header.number < flow->expected)
        errx(1, "datagram %" PRIu64 " arrived after %" PRIu64 ": doubled or out of order",
             header.number, flow->expected - 1);
    flow->expected = header.number + 1;
    load->last_progress = now;
    // One that is late from the warm-up is not this round's.
    if (header.sent_at >= load->round.start)
        histogram_add(&load->round.latencies, now - header.sent_at);
    return header;
}

void datagrams_send(struct udp_load *load, size_t client, size_t count)
{
    static uint8_t bytes[MAX_DATAGRAM];
    const struct udp_client *sender = &load->clients[client];
    size_t size = size_from(load->plan, SIDE_CLIENT), length = 0;
    for (size_t left = count; left > 0; left--) {
        struct datagram_header header = {.client = client,
                                         .number = sender->flows[SIDE_CLIENT].sent};
        fill(load, SIDE_CLIENT, header, bytes + length);
        length += size;
        if (load->plan->offloads && left > 1)
            continue;
        if (send(sender->fd, bytes, length, 0) < 0)
            err(1, "cannot send a datagram");
        length = 0;
    }
}

static void answer(struct udp_load *load, struct datagram_header query, const struct msghdr *from)
{
    static uint8_t bytes[MAX_DATAGRAM];
    fill(load, SIDE_SERVER, query, bytes);
    if (sendto(load->plan->listener, bytes, size_from(load->plan, SIDE_SERVER), 0, from->msg_name,
               from->msg_namelen) < 0)
        err(1, "cannot answer a datagram");
}

// With GRO, one message holds several datagrams of this size. The last may be shorter.
static size_t segment_size(const struct mmsghdr *message)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(&message->msg_hdr);
    if (!control || control->cmsg_level != SOL_UDP || control->cmsg_type != UDP_GRO)
        return message->msg_len;
    int size;
    memcpy(&size, CMSG_DATA(control), sizeof(size));
    return (size_t)size;
}

void datagrams_serve(struct udp_load *load)
{
    static struct slot {
        _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
        struct sockaddr_in sender;
        struct iovec vector;
        uint8_t bytes[64 * KIB];
    } slots[BATCH];
    struct mmsghdr messages[BATCH];
    for (size_t at = 0; at < BATCH; at++) {
        struct slot *slot = &slots[at];
        slot->vector = (struct iovec){.iov_base = slot->bytes, .iov_len = sizeof(slot->bytes)};
        messages[at].msg_hdr = (struct msghdr){
            .msg_name = &slot->sender,
            .msg_namelen = sizeof(slot->sender),
            .msg_iov = &slot->vector,
            .msg_iovlen = 1,
            .msg_control = slot->control,
            .msg_controllen = sizeof(slot->control),
        };
    }
    int count = recvmmsg(load->plan->listener, messages, BATCH, MSG_DONTWAIT, NULL);
    if (count < 0 && errno != EAGAIN)
        err(1, "cannot receive datagrams");
    for (int at = 0; at < count; at++) {
        size_t length = messages[at].msg_len, step = segment_size(&messages[at]), offset = 0;
        do {
            struct datagram_header header =
                take(load, SIDE_CLIENT, slots[at].bytes + offset, MIN(step, length - offset));
            if (load->plan->response > 0)
                answer(load, header, &messages[at].msg_hdr);
            offset += step;
        } while (offset < length);
    }
}

void datagrams_read_answer(struct udp_load *load, size_t client)
{
    static uint8_t bytes[MAX_DATAGRAM];
    ssize_t length = recv(load->clients[client].fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (length < 0 && errno != EAGAIN)
        err(1, "cannot receive an answer");
    if (length >= 0 && take(load, SIDE_SERVER, bytes, (size_t)length).client != client)
        errx(1, "an answer arrived at the wrong client");
}

static bool has_any_in_flight(const struct udp_load *load)
{
    for (size_t at = 0; at < load->plan->connections; at++) {
        const struct flow *flows = load->clients[at].flows;
        if (flows[SIDE_CLIENT].expected < flows[SIDE_CLIENT].sent ||
            flows[SIDE_SERVER].expected < flows[SIDE_SERVER].sent)
            return true;
    }
    return false;
}

bool datagrams_are_due(const struct udp_load *load)
{
    nanoseconds silence = clock_now() - load->last_progress;
    if (load->round.latencies.count > 0)
        return silence < load->plan->loss_timeout && has_any_in_flight(load);
    if (silence > load->plan->timeout)
        errx(1, "no datagram arrived in %g s", to_seconds(load->plan->timeout));
    return true;
}
