#include "spliced/wire/capture/segment.h"

#include <netinet/ip.h>
#include <netinet/tcp.h>

enum {
    V4_HEADER = 20,
    V6_HEADER = 40,
    TCP_HEADER = 20,
    UDP_HEADER = 8,
    MAX_LAYERS = 64,
};

#define PROTOCOL(number) ((struct layer){LAYER_PROTOCOL, number})
#define BROKEN ((struct layer){LAYER_BROKEN, 0})

// Drops the link layer's padding. With segmentation offload the IP length is 0, and is ignored.
static void limit_length(struct cursor *rest, size_t length)
{
    if (length > 0)
        rest->whole = length;
    rest->captured = MIN(rest->captured, rest->whole);
}

static void set_ip(struct endpoint *endpoint, uint8_t family, const uint8_t *ip)
{
    *endpoint = (struct endpoint){.ip = {[10] = 0xff, 0xff}, .family = family};
    if (family == AF_INET)
        memcpy(endpoint->ip + 12, ip, 4);
    else
        memcpy(endpoint->ip, ip, 16);
}

// Only the first call for a packet has an effect. The hash is never 0, so 0 means not set.
static void note_route(struct segment *segment, uint16_t protocol)
{
    if (segment->route)
        return;
    uint64_t words[4];
    memcpy(words, segment->from.ip, sizeof(segment->from.ip));
    memcpy(words + 2, segment->to.ip, sizeof(segment->to.ip));
    uint64_t hash = protocol;
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        hash = (hash ^ hash >> 32 ^ words[i]) * 0x9e3779b97f4a7c15U;
    segment->route = (uint32_t)(hash >> 32) | 1;
}

static struct layer skip_v4(struct dissection *dissection)
{
    const uint8_t *header = dissection->rest.at;
    limit_length(&dissection->rest, big16(header + 2));
    size_t length = (size_t)(header[0] & 15) * 4;
    if (length < V4_HEADER || !cursor_take(&dissection->rest, length))
        return BROKEN;
    dissection->fragment = (struct ip_fragment){.id = big16(header + 4),
                                                .offset = (big16(header + 6) & IP_OFFMASK) * 8U,
                                                .is_last = !(big16(header + 6) & IP_MF)};
    set_ip(&dissection->segment.from, AF_INET, header + 12);
    set_ip(&dissection->segment.to, AF_INET, header + 16);
    return PROTOCOL(header[9]);
}

static struct layer skip_v6(struct dissection *dissection)
{
    const uint8_t *header = cursor_take(&dissection->rest, V6_HEADER);
    if (!header)
        return BROKEN;
    limit_length(&dissection->rest, big16(header + 4));
    set_ip(&dissection->segment.from, AF_INET6, header + 8);
    set_ip(&dissection->segment.to, AF_INET6, header + 24);
    return PROTOCOL(header[6]);
}

static struct layer skip_ip(struct dissection *dissection)
{
    if (dissection->rest.captured < V4_HEADER)
        return BROKEN;
    unsigned version = dissection->rest.at[0] >> 4;
    if (version == 4)
        return skip_v4(dissection);
    return version == 6 ? skip_v6(dissection) : (struct layer){LAYER_UNKNOWN, 0};
}

// The second byte counts the units that follow the first 8 bytes.
static struct layer skip_extension(struct cursor *rest, size_t unit)
{
    const uint8_t *header = cursor_take(rest, 8);
    return header && cursor_take(rest, header[1] * unit) ? PROTOCOL(header[0]) : BROKEN;
}

static struct layer skip_protocol(struct dissection *dissection, uint16_t protocol)
{
    const uint8_t *header;
    switch (protocol) {
    case IPPROTO_HOPOPTS:
    case IPPROTO_ROUTING:
    case IPPROTO_DSTOPTS:
        return skip_extension(&dissection->rest, 8);
    case IPPROTO_AH:
        return skip_extension(&dissection->rest, 4);
    case IPPROTO_FRAGMENT:
        if (!(header = cursor_take(&dissection->rest, 8)))
            return BROKEN;
        dissection->fragment = (struct ip_fragment){.id = big32(header + 4),
                                                    .offset = big16(header + 2) & ~7U,
                                                    .is_last = !(header[3] & 1)};
        return PROTOCOL(header[0]);
    default:
        note_route(&dissection->segment, protocol);
        return layer_skip_tunnel(&dissection->rest, protocol);
    }
}

static enum segment_result read_tcp(struct cursor rest, struct segment *segment)
{
    const uint8_t *header = rest.at;
    size_t length = rest.captured < TCP_HEADER ? 0 : (size_t)(header[12] >> 4) * 4;
    if (length < TCP_HEADER || length > rest.whole || rest.whole > BLOCK_LONGEST)
        return SEGMENT_BROKEN;
    note_route(segment, IPPROTO_TCP);
    segment->tunnel = rest.tunnel;
    segment->from.port = big16(header);
    segment->to.port = big16(header + 2);
    segment->sequence = big32(header + 4);
    segment->acknowledged = big32(header + 8);
    segment->flags = header[13];
    // The snap length may fall among the options.
    size_t start = MIN(length, rest.captured);
    segment->payload = (struct bytes){(const char *)header + start, rest.captured - start};
    segment->missing = rest.whole - length - segment->payload.length;
    return SEGMENT_TCP;
}

static enum segment_result read_udp(struct cursor rest, struct segment *segment)
{
    const uint8_t *header = cursor_take(&rest, UDP_HEADER);
    if (!header)
        return SEGMENT_BROKEN;
    // A jumbogram has 0 here, and goes by IP's length.
    size_t length = big16(header + 4) ? big16(header + 4) : UDP_HEADER + rest.whole;
    if (length < UDP_HEADER || length > BLOCK_LONGEST)
        return SEGMENT_BROKEN;
    length -= UDP_HEADER;
    note_route(segment, IPPROTO_UDP);
    segment->tunnel = rest.tunnel;
    segment->from.port = big16(header);
    segment->to.port = big16(header + 2);
    segment->sequence = segment->acknowledged = segment->flags = 0;
    segment->payload = (struct bytes){(const char *)rest.at, MIN(length, rest.captured)};
    segment->missing = length - segment->payload.length;
    return SEGMENT_UDP;
}

static bool is_at(const struct dissection *dissection, uint16_t protocol)
{
    return dissection->layer.kind == LAYER_PROTOCOL && dissection->layer.number == protocol;
}

static struct layer skip_header(struct dissection *dissection, struct layer layer)
{
    switch (layer.kind) {
    case LAYER_LINK:
        return layer_skip_link(&dissection->rest, layer.number);
    case LAYER_ETHERTYPE:
        return layer_skip_ethertype(&dissection->rest, layer.number);
    case LAYER_IP:
        return skip_ip(dissection);
    default:
        return skip_protocol(dissection, layer.number);
    }
}

static bool is_from_server_port(struct cursor udp)
{
    return udp.captured >= UDP_HEADER && big16(udp.at) < IPPORT_RESERVED;
}

enum segment_result segment_resume(struct dissection *dissection)
{
    dissection->fragment = (struct ip_fragment){.is_last = true};
    // A server's answer may go to a client whose port happens to be a tunnel's. So such a datagram
    // counts as a tunnel only if it holds something that we can read.
    struct dissection answer;
    answer.rest.at = NULL;
    enum segment_result result = SEGMENT_BROKEN;
    for (int i = 0; i < MAX_LAYERS; i++) {
        if (is_at(dissection, IPPROTO_TCP))
            return read_tcp(dissection->rest, &dissection->segment);
        struct cursor header = dissection->rest;
        bool is_udp = is_at(dissection, IPPROTO_UDP);
        if (is_udp && !answer.rest.at && is_from_server_port(header))
            answer = *dissection;
        struct layer next = skip_header(dissection, dissection->layer);
        if (is_udp && (next.kind == LAYER_UNKNOWN || dissection->is_ours))
            return read_udp(header, &dissection->segment);
        if (next.kind == LAYER_UNKNOWN || next.kind == LAYER_BROKEN) {
            result = next.kind == LAYER_UNKNOWN ? SEGMENT_SKIPPED : SEGMENT_BROKEN;
            break;
        }
        dissection->layer = next;
        if (dissection->fragment.offset > 0 || !dissection->fragment.is_last) {
            note_route(&dissection->segment, next.number);
            return SEGMENT_FRAGMENT;
        }
    }
    if (!answer.rest.at)
        return result;
    *dissection = answer;
    return read_udp(dissection->rest, &dissection->segment);
}

enum segment_result segment_parse(const struct packet *packet, struct dissection *dissection)
{
    dissection->rest = (struct cursor){(const uint8_t *)packet->frame.data, packet->frame.length,
                                       packet->original_length, NO_TUNNEL, packet->is_swapped};
    dissection->layer = (struct layer){LAYER_LINK, packet->link};
    dissection->is_ours = packet->comment.data != NULL;
    dissection->segment.route = 0;
    dissection->segment.is_partial = false;
    return segment_resume(dissection);
}
