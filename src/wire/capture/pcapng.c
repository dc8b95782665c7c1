// Blocks are in this machine's byte order, which pcapng allows. Packets have Ethernet framing,
// because libpcap stops at a second section of raw IP.
#include "spliced/wire/capture/pcapng.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "spliced/base/map.h"
#include "wire/capture/checksum.h"

enum {
    LINK_ETHERNET = 1,
    SNAP_LENGTH = 262144,
    WINDOW = 65535,
    WINDOW_SCALE = 14,
    HOP_LIMIT = 64,
    V4_AT = 12,
    UNIX_CLIENT_PORT = 65000,
    UNIX_SERVER_PORT = 64999,
};

// Sequence numbers compare modulo 2^32, and a jump must stay inside the window.
#define GAP_STEP ((uint64_t)512 * MIB)

static size_t begin_block(struct text *out, uint32_t type)
{
    size_t start = out->length;
    uint32_t head[] = {type, 0};
    text_add_bytes(out, head, sizeof(head));
    return start;
}

static void end_block(struct text *out, size_t start)
{
    uint32_t length = (uint32_t)(out->length - start + sizeof(length));
    text_add_bytes(out, &length, sizeof(length));
    if (!out->failed)
        memcpy(out->data + start + sizeof(uint32_t), &length, sizeof(length));
}

static void add_padding(struct text *out, size_t length)
{
    text_add_bytes(out, "\0\0\0", -length % 4);
}

static void add_only_option(struct text *out, uint16_t code, const void *value, size_t length)
{
    uint16_t head[] = {code, (uint16_t)length};
    uint16_t end[] = {PCAPNG_OPTION_END, 0};
    text_add_bytes(out, head, sizeof(head));
    text_add_bytes(out, value, length);
    add_padding(out, length);
    text_add_bytes(out, end, sizeof(end));
}

static void add_header(struct text *out)
{
    static const char application[] = "spliced capture format 1";
    static const struct {
        uint32_t magic;
        uint16_t major, minor;
        int64_t length;
    } section = {PCAPNG_BYTE_ORDER_MAGIC, 1, 0, -1};
    size_t start = begin_block(out, PCAPNG_SECTION);
    text_add_bytes(out, &section, sizeof(section));
    add_only_option(out, PCAPNG_OPTION_APPLICATION, application, strlen(application));
    end_block(out, start);

    static const uint8_t decimal_digits = 9;
    static const struct {
        uint16_t link, reserved;
        uint32_t snap_length;
    } interface = {LINK_ETHERNET, 0, SNAP_LENGTH};
    start = begin_block(out, PCAPNG_INTERFACE);
    text_add_bytes(out, &interface, sizeof(interface));
    add_only_option(out, PCAPNG_OPTION_TIME_RESOLUTION, &decimal_digits, sizeof(decimal_digits));
    end_block(out, start);
}

void pcapng_choose_addresses(struct capture_flow *flow, uint64_t number)
{
    if (flow->server_port == 0)
        flow->server_port = flow->local.port ? flow->local.port : UNIX_SERVER_PORT;
    if (flow->client.family != AF_UNIX)
        return;
    // Keep the family, so that packet comments still say `unix`.
    uint32_t client = htonl(INADDR_LOOPBACK + 1 + (uint32_t)(number % 0xfffffd));
    uint32_t local = htonl(INADDR_LOOPBACK);
    memcpy(flow->client.ip + V4_AT, &client, sizeof(client));
    memcpy(flow->local.ip + V4_AT, &local, sizeof(local));
    flow->client.port = UNIX_CLIENT_PORT;
}

struct segment {
    enum side sender;
    uint8_t flags;
    const void *bytes;
    size_t length;
    struct payload_source *source;       // replaces `bytes`, or NULL
    const struct capture_event *comment; // or NULL
};

static uint8_t *put(uint8_t *at, const void *bytes, size_t length)
{
    memcpy(at, bytes, length);
    return at + length;
}

// Writes the Ethernet and IP headers, and sums the pseudo-header that TCP's and UDP's checksums
// cover.
static uint8_t *put_network(uint8_t *at, const struct capture_flow *flow, enum side sender,
                            size_t length, uint64_t *sum)
{
    uint8_t protocol = flow->kind == CAPTURE_STREAM ? IPPROTO_TCP : IPPROTO_UDP;
    const uint8_t *from = sender == SIDE_CLIENT ? flow->client.ip : flow->local.ip;
    const uint8_t *to = sender == SIDE_CLIENT ? flow->local.ip : flow->client.ip;
    // An IPv4 client's flow may have a datagram that only IPv6 can carry, as from an IPv6 server.
    bool is_v6 = flow->client.family == AF_INET6 || flow->local.family == AF_INET6 ||
                 sizeof(struct iphdr) + length > IP_MAXPACKET;
    struct ether_header link = {
        .ether_dhost = {2, 0, 0, 0, 0, (uint8_t)(1 + other_side(sender))},
        .ether_shost = {2, 0, 0, 0, 0, (uint8_t)(1 + sender)},
        .ether_type = htons(is_v6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP),
    };
    at = put(at, &link, sizeof(link));
    if (is_v6) {
        struct ip6_hdr ip = {0};
        ip.ip6_vfc = 6 << 4;
        ip.ip6_plen = htons((uint16_t)length);
        ip.ip6_nxt = protocol;
        ip.ip6_hlim = HOP_LIMIT;
        memcpy(&ip.ip6_src, from, sizeof(ip.ip6_src));
        memcpy(&ip.ip6_dst, to, sizeof(ip.ip6_dst));
        at = put(at, &ip, sizeof(ip));
    } else {
        struct iphdr ip = {.version = 4,
                           .ihl = sizeof(ip) / 4,
                           .tot_len = htons((uint16_t)(sizeof(ip) + length)),
                           .frag_off = htons(IP_DF),
                           .ttl = HOP_LIMIT,
                           .protocol = protocol};
        memcpy(&ip.saddr, from + V4_AT, sizeof(ip.saddr));
        memcpy(&ip.daddr, to + V4_AT, sizeof(ip.daddr));
        ip.check = checksum_finish(checksum_add(0, &ip, sizeof(ip)));
        at = put(at, &ip, sizeof(ip));
    }
    // Both headers end with the two addresses.
    size_t addresses = 2 * (is_v6 ? sizeof(struct in6_addr) : sizeof(struct in_addr));
    *sum = checksum_add((uint64_t)htons(protocol) + htons((uint16_t)length), at - addresses,
                        addresses);
    return at;
}

static uint16_t port_of(const struct capture_flow *flow, enum side side)
{
    return htons(side == SIDE_CLIENT ? flow->client.port : flow->server_port);
}

static uint8_t *put_udp_headers(uint8_t *at, const struct capture_flow *flow,
                                const struct segment *segment)
{
    struct udphdr udp = {0};
    udp.uh_sport = port_of(flow, segment->sender);
    udp.uh_dport = port_of(flow, other_side(segment->sender));
    udp.uh_ulen = htons((uint16_t)(sizeof(udp) + segment->length));

    uint64_t sum;
    at = put_network(at, flow, segment->sender, sizeof(udp) + segment->length, &sum);
    sum = checksum_add(sum, &udp, sizeof(udp));
    uint16_t checksum = checksum_finish(checksum_add(sum, segment->bytes, segment->length));
    udp.uh_sum = checksum ? checksum : 0xffff; // 0 would mean that there is none
    return put(at, &udp, sizeof(udp));
}

static uint8_t *put_tcp_headers(uint8_t *at, const struct capture_flow *flow,
                                const struct segment *segment)
{
    static const uint8_t syn_options[] = {TCPOPT_MAXSEG,
                                          TCPOLEN_MAXSEG,
                                          CAPTURE_DATA_LONGEST >> 8,
                                          CAPTURE_DATA_LONGEST & 0xff,
                                          TCPOPT_NOP,
                                          TCPOPT_WINDOW,
                                          TCPOLEN_WINDOW,
                                          WINDOW_SCALE};
    size_t options = segment->flags & TH_SYN ? sizeof(syn_options) : 0;
    enum side receiver = other_side(segment->sender);

    struct tcphdr tcp = {0};
    tcp.th_sport = port_of(flow, segment->sender);
    tcp.th_dport = port_of(flow, receiver);
    tcp.th_seq = htonl(flow->sequence[segment->sender]);
    tcp.th_ack = segment->flags & TH_ACK ? htonl(flow->sequence[receiver]) : 0;
    tcp.th_off = (sizeof(tcp) + options) / 4 & 15;
    tcp.th_flags = segment->flags;
    tcp.th_win = htons(WINDOW);

    uint64_t sum;
    at = put_network(at, flow, segment->sender, sizeof(tcp) + options + segment->length, &sum);
    sum = checksum_add(sum, &tcp, sizeof(tcp));
    sum = checksum_add(sum, syn_options, options);
    if (!segment->source)
        sum = checksum_add(sum, segment->bytes, segment->length);
    tcp.th_sum = checksum_finish(sum);
    return put(put(at, &tcp, sizeof(tcp)), syn_options, options);
}

static void add_comment(struct text *out, const struct capture_flow *flow,
                        const struct capture_event *event)
{
    AUTO_TEXT struct text comment = {0};
    text_add(&comment, "spliced ");
    capture_describe(&comment, flow, event);
    // Wireshark skips event blocks, so the datagrams repeat what its user needs of them.
    if (event->kind == CAPTURE_DATAGRAM && flow->kind == CAPTURE_SESSION && !flow->has_packet)
        capture_describe_names(&comment, flow);
    if (event->kind == CAPTURE_DATAGRAM && event->lost > 0)
        text_printf(&comment, " lost=%" PRIu64, event->lost);
    out->failed |= comment.failed;
    add_only_option(out, PCAPNG_OPTION_COMMENT, comment.data, comment.length);
}

// `out` ends with a TCP header without options, whose checksum does not cover the payload yet.
static void load_payload(struct text *out, const struct segment *segment)
{
    char *payload = text_extend(out, segment->length);
    if (!payload)
        return;
    segment->source->load(segment->source, payload, segment->length);
    char *field = payload - sizeof(struct tcphdr) + offsetof(struct tcphdr, th_sum);
    uint16_t checksum;
    memcpy(&checksum, field, sizeof(checksum));
    checksum = checksum_finish(checksum_add((uint16_t)~checksum, payload, segment->length));
    memcpy(field, &checksum, sizeof(checksum));
}

static void add_packet_block(struct text *out, uint32_t type, const struct capture_flow *flow,
                             nanoseconds time, const struct segment *segment)
{
    uint8_t headers[96];
    uint8_t *end = flow->kind == CAPTURE_STREAM ? put_tcp_headers(headers, flow, segment)
                                                : put_udp_headers(headers, flow, segment);
    size_t headers_length = (size_t)(end - headers);
    uint32_t length = (uint32_t)(headers_length + segment->length);
    uint32_t packet[] = {0, (uint32_t)((uint64_t)time >> 32), (uint32_t)time, length, length};

    size_t start = begin_block(out, type);
    text_add_bytes(out, packet, sizeof(packet));
    text_add_bytes(out, headers, headers_length);
    if (segment->source)
        load_payload(out, segment);
    else
        text_add_bytes(out, segment->bytes, segment->length);
    add_padding(out, length);
    if (segment->comment)
        add_comment(out, flow, segment->comment);
    end_block(out, start);
}

static void add_segment(struct text *out, struct capture_flow *flow, nanoseconds time,
                        struct segment segment)
{
    add_packet_block(out, PCAPNG_PACKET, flow, time, &segment);
    enum side receiver = other_side(segment.sender);
    flow->sequence[segment.sender] +=
        (uint32_t)segment.length + (segment.flags & (TH_SYN | TH_FIN) ? 1 : 0);
    flow->acknowledged[receiver] = flow->sequence[receiver];
}

static void add_empty_segment(struct text *out, struct capture_flow *flow, nanoseconds time,
                              enum side sender, uint8_t flags, const struct capture_event *comment)
{
    add_segment(out, flow, time,
                (struct segment){.sender = sender, .flags = flags, .comment = comment});
}

static void add_handshake(struct text *out, struct capture_flow *flow,
                          const struct capture_event *event)
{
    uint64_t initial = hash_bytes(&flow->id, sizeof(flow->id), event->seed);
    flow->sequence[SIDE_CLIENT] = (uint32_t)initial;
    flow->sequence[SIDE_SERVER] = (uint32_t)(initial >> 32);
    add_empty_segment(out, flow, event->time, SIDE_CLIENT, TH_SYN, event);
    add_empty_segment(out, flow, event->time, SIDE_SERVER, TH_SYN | TH_ACK, NULL);
    add_empty_segment(out, flow, event->time, SIDE_CLIENT, TH_ACK, NULL);
}

static void add_data(struct text *out, struct capture_flow *flow, const struct capture_event *event)
{
    // The window in a SYN is not scaled. Add an ACK before the data in flight would fill that
    // window.
    uint32_t in_flight = flow->sequence[event->sender] - flow->acknowledged[event->sender];
    if (in_flight + event->length >= WINDOW)
        add_empty_segment(out, flow, event->time, other_side(event->sender), TH_ACK, NULL);
    add_segment(out, flow, event->time,
                (struct segment){.sender = event->sender,
                                 .flags = TH_PUSH | TH_ACK,
                                 .bytes = event->bytes,
                                 .source = event->source,
                                 .length = (size_t)event->length});
}

// The receiver's acknowledgement tells readers not to wait for a retransmission.
static void add_gap(struct text *out, struct capture_flow *flow, const struct capture_event *event)
{
    struct capture_event step = *event;
    for (uint64_t left = event->length; left > 0; left -= step.length) {
        step.length = MIN(left, GAP_STEP);
        flow->sequence[event->sender] += (uint32_t)step.length;
        add_empty_segment(out, flow, event->time, event->sender, TH_ACK, &step);
        add_empty_segment(out, flow, event->time, other_side(event->sender), TH_ACK, NULL);
        step.offset += step.length;
    }
}

static void add_close(struct text *out, struct capture_flow *flow,
                      const struct capture_event *event)
{
    if (event->reset != CAPTURE_RESET_NONE) {
        // A capture has only two endpoints, so the proxy's own reset appears to come from the
        // server side, which has the listener's address.
        enum side sender = event->reset == CAPTURE_RESET_CLIENT ? SIDE_CLIENT : SIDE_SERVER;
        add_empty_segment(out, flow, event->time, sender, TH_RST | TH_ACK, event);
        return;
    }
    // Only the later FIN is still unacknowledged. An ACK from the other side would look like a
    // duplicate.
    bool is_client_last = flow->acknowledged[SIDE_CLIENT] != flow->sequence[SIDE_CLIENT];
    add_empty_segment(out, flow, event->time, is_client_last ? SIDE_SERVER : SIDE_CLIENT, TH_ACK,
                      event);
}

// Only a datagram is a packet. A packet for any other event would pass for a datagram.
static void add_udp_event(struct text *out, struct capture_flow *flow,
                          const struct capture_event *event)
{
    bool is_datagram = event->kind == CAPTURE_DATAGRAM;
    add_packet_block(out, is_datagram ? PCAPNG_PACKET : PCAPNG_EVENT, flow, event->time,
                     &(struct segment){.sender = event->sender,
                                       .bytes = event->bytes,
                                       .length = is_datagram ? (size_t)event->length : 0,
                                       .comment = event});
    if (event->kind != CAPTURE_GAP)
        flow->has_packet = is_datagram;
}

static void add_event(struct text *out, struct capture_flow *flow,
                      const struct capture_event *event)
{
    if (flow->kind != CAPTURE_STREAM) {
        add_udp_event(out, flow, event);
        return;
    }
    switch (event->kind) {
    case CAPTURE_OPEN:
        add_handshake(out, flow, event);
        break;
    case CAPTURE_DATA:
    case CAPTURE_DATAGRAM:
        add_data(out, flow, event);
        break;
    case CAPTURE_GAP:
        add_gap(out, flow, event);
        break;
    case CAPTURE_FINISH:
        add_empty_segment(out, flow, event->time, event->sender, TH_FIN | TH_ACK, NULL);
        break;
    case CAPTURE_CLOSE:
        add_close(out, flow, event);
        break;
    }
}

const struct capture_format capture_pcapng = {add_header, add_event};
