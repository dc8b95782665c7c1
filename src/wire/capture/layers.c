#include "spliced/wire/capture/layers.h"

#include <byteswap.h>
#include <net/ethernet.h>
#include <netinet/in.h>

enum {
    LINK_NULL = 0,
    LINK_ETHERNET = 1,
    LINK_OLD_RAW = 12,
    LINK_RAW = 101,
    LINK_LOOP = 108,
    LINK_COOKED = 113,
    LINK_IPV4 = 228,
    LINK_IPV6 = 229,
    LINK_NFLOG = 239,
    LINK_COOKED_2 = 276,
};

enum {
    TYPE_ERSPAN_3 = 0x22eb,
    TYPE_ETHERNET = 0x6558,
    TYPE_MPLS = 0x8847,
    TYPE_MPLS_MULTICAST = 0x8848,
    TYPE_PPPOE = 0x8864,
    TYPE_OUTER_VLAN = 0x88a8,
    TYPE_ERSPAN = 0x88be,
    TYPE_OLD_OUTER_VLAN = 0x9100,
};

enum {
    PORT_GRE = 4754,
    PORT_VXLAN = 4789,
    PORT_VXLAN_GPE = 4790,
    PORT_GENEVE = 6081,
    PORT_MPLS = 6635,
    PORT_LINUX_VXLAN = 8472,
};

enum {
    GRE_CHECKSUM = 0x8000,
    GRE_ROUTING = 0x4000,
    GRE_KEY = 0x2000,
    GRE_SEQUENCE = 0x1000,
    GRE_VERSION = 0x0007,
    VXLAN_HAS_VNI = 0x08,
    VXLAN_HAS_PROTOCOL = 0x04,
    NFLOG_PAYLOAD = 9,
    PPP_IPV4 = 0x21,
    PPP_IPV6 = 0x57,
    PROTOCOL_MPLS = 137,
};

#define IP ((struct layer){LAYER_IP, 0})
#define ETHERNET ((struct layer){LAYER_LINK, LINK_ETHERNET})
#define ETHERTYPE(type) ((struct layer){LAYER_ETHERTYPE, type})
#define UNKNOWN ((struct layer){LAYER_UNKNOWN, 0})
#define BROKEN ((struct layer){LAYER_BROKEN, 0})

static struct layer skip_fixed(struct cursor *cursor, size_t length, struct layer next)
{
    return cursor_take(cursor, length) ? next : BROKEN;
}

static struct layer skip_typed(struct cursor *cursor, size_t length, size_t type_at)
{
    const uint8_t *header = cursor_take(cursor, length);
    return header ? ETHERTYPE(big16(header + type_at)) : BROKEN;
}

// NFLOG attributes are in the file's byte order.
static struct layer skip_nflog(struct cursor *cursor)
{
    if (!cursor_take(cursor, 4))
        return BROKEN;
    for (const uint8_t *header; (header = cursor_take(cursor, 4));) {
        uint16_t fields[2];
        memcpy(fields, header, sizeof(fields));
        size_t length = cursor->is_swapped ? bswap_16(fields[0]) : fields[0];
        if (length < sizeof(fields))
            return BROKEN;
        length -= sizeof(fields);
        if ((cursor->is_swapped ? bswap_16(fields[1]) : fields[1]) == NFLOG_PAYLOAD) {
            cursor->whole = length;
            cursor->captured = MIN(cursor->captured, length);
            return IP;
        }
        if (!cursor_take(cursor, roundup(length, sizeof(fields))))
            break;
    }
    return BROKEN;
}

struct layer layer_skip_link(struct cursor *cursor, uint16_t link)
{
    switch (link) {
    case LINK_ETHERNET:
        return skip_typed(cursor, 14, 12);
    case LINK_COOKED:
        return skip_typed(cursor, 16, 14);
    case LINK_COOKED_2:
        return skip_typed(cursor, 20, 0);
    case LINK_NULL:
    case LINK_LOOP:
        // The family's number differs between systems, so IP's own version decides.
        return skip_fixed(cursor, 4, IP);
    case LINK_NFLOG:
        return skip_nflog(cursor);
    case LINK_OLD_RAW:
    case LINK_RAW:
    case LINK_IPV4:
    case LINK_IPV6:
        return IP;
    default:
        return UNKNOWN;
    }
}

// MPLS does not say what follows the last label. Guess from the next four bits, as routers do.
static struct layer skip_mpls(struct cursor *cursor)
{
    const uint8_t *label = cursor_take(cursor, 4);
    if (!label || cursor->captured == 0)
        return BROKEN;
    if (!(label[2] & 1))
        return ETHERTYPE(TYPE_MPLS);
    unsigned version = cursor->at[0] >> 4;
    if (version == 0) // a pseudowire's control word
        return skip_fixed(cursor, 4, ETHERNET);
    return version == 4 || version == 6 ? IP : UNKNOWN;
}

static struct layer skip_pppoe(struct cursor *cursor)
{
    const uint8_t *header = cursor_take(cursor, 7);
    // PPP may leave out a first byte of 0. Only the last byte of a protocol's number is odd.
    if (!header || (!(header[6] & 1) && !cursor_take(cursor, 1)))
        return BROKEN;
    uint16_t protocol = header[6] & 1 ? header[6] : big16(header + 6);
    return protocol == PPP_IPV4 || protocol == PPP_IPV6 ? IP : UNKNOWN;
}

static struct layer skip_snap(struct cursor *cursor)
{
    const uint8_t *header = cursor_take(cursor, 8);
    // The OUIs 0 and 0xf8 (802.1H) use Ethernet's protocol numbers.
    if (!header || memcmp(header, "\xaa\xaa\3\0\0", 5) != 0 || (header[5] && header[5] != 0xf8))
        return UNKNOWN;
    return ETHERTYPE(big16(header + 6));
}

static struct layer skip_erspan_3(struct cursor *cursor)
{
    const uint8_t *header = cursor_take(cursor, 12);
    if (!header)
        return BROKEN;
    unsigned frame_type = header[10] >> 2 & 31;
    if (frame_type != 0 && frame_type != 2)
        return UNKNOWN;
    bool has_subheader = header[11] & 1;
    return skip_fixed(cursor, has_subheader ? 8 : 0, frame_type == 0 ? ETHERNET : IP);
}

struct layer layer_skip_ethertype(struct cursor *cursor, uint16_t type)
{
    switch (type) {
    case ETHERTYPE_IP:
    case ETHERTYPE_IPV6:
        return IP;
    case ETHERTYPE_VLAN:
    case TYPE_OUTER_VLAN:
    case TYPE_OLD_OUTER_VLAN:
        return skip_typed(cursor, 4, 2);
    case TYPE_ETHERNET:
        return ETHERNET;
    case TYPE_MPLS:
    case TYPE_MPLS_MULTICAST:
        return skip_mpls(cursor);
    case TYPE_PPPOE:
        return skip_pppoe(cursor);
    case TYPE_ERSPAN:
        return skip_fixed(cursor, 8, ETHERNET);
    case TYPE_ERSPAN_3:
        return skip_erspan_3(cursor);
    default:
        return type <= ETHERMTU ? skip_snap(cursor) : UNKNOWN;
    }
}

static struct layer skip_gre(struct cursor *cursor)
{
    const uint8_t *header = cursor_take(cursor, 4);
    if (!header)
        return BROKEN;
    uint16_t flags = big16(header);
    if (flags & (GRE_ROUTING | GRE_VERSION))
        return UNKNOWN;
    if (flags & GRE_CHECKSUM && !cursor_take(cursor, 4))
        return BROKEN;
    const uint8_t *key = cursor_take(cursor, flags & GRE_KEY ? 4 : 0);
    if (!key)
        return BROKEN;
    if (flags & GRE_KEY)
        cursor->tunnel = big32(key);
    uint16_t type = big16(header + 2);
    if (flags & GRE_SEQUENCE)
        return skip_fixed(cursor, 4, ETHERTYPE(type));
    // ERSPAN's type I has neither a sequence number nor a header of its own.
    return type == TYPE_ERSPAN ? ETHERNET : ETHERTYPE(type);
}

static struct layer skip_vxlan(struct cursor *cursor, bool is_gpe)
{
    const uint8_t *header = cursor_take(cursor, 8);
    if (!header || !(header[0] & VXLAN_HAS_VNI))
        return UNKNOWN;
    cursor->tunnel = big32(header + 4) >> 8;
    if (!is_gpe || !(header[0] & VXLAN_HAS_PROTOCOL) || header[3] == 3)
        return ETHERNET;
    return header[3] == 1 || header[3] == 2 ? IP : UNKNOWN;
}

static struct layer skip_geneve(struct cursor *cursor)
{
    const uint8_t *header = cursor_take(cursor, 8);
    if (!header || header[0] >> 6 != 0)
        return UNKNOWN;
    cursor->tunnel = big32(header + 4) >> 8;
    return skip_fixed(cursor, (size_t)header[0] * 4, ETHERTYPE(big16(header + 2)));
}

// Both ends of a tunnel send to the well-known port, so the destination port identifies it.
static struct layer skip_udp(struct cursor *cursor)
{
    const uint8_t *header = cursor_take(cursor, 8);
    switch (header ? big16(header + 2) : 0) {
    case PORT_VXLAN:
    case PORT_LINUX_VXLAN:
        return skip_vxlan(cursor, false);
    case PORT_VXLAN_GPE:
        return skip_vxlan(cursor, true);
    case PORT_GENEVE:
        return skip_geneve(cursor);
    case PORT_GRE:
        return skip_gre(cursor);
    case PORT_MPLS:
        return ETHERTYPE(TYPE_MPLS);
    default:
        return UNKNOWN;
    }
}

struct layer layer_skip_tunnel(struct cursor *cursor, uint16_t protocol)
{
    switch (protocol) {
    case IPPROTO_IPIP:
    case IPPROTO_IPV6:
        return IP;
    case IPPROTO_GRE:
        return skip_gre(cursor);
    case IPPROTO_UDP:
        return skip_udp(cursor);
    case PROTOCOL_MPLS:
        return ETHERTYPE(TYPE_MPLS);
    default:
        return UNKNOWN;
    }
}
