#include "spliced/wire/proxy_header.h"

#include <arpa/inet.h>
#include <errno.h>

#include "spliced/base/units.h"

#define V2_FIXED 16
#define V2_LOCAL 0x20
#define V2_PROXY 0x21
#define V2_STREAM 1
#define V2_DATAGRAM 2
#define TLV_HEAD 3
#define UNIX_BLOCK 216

enum {
    V2_UNSPEC,
    V2_INET,
    V2_INET6,
    V2_UNIX
};
enum {
    TLV_ALPN = 1,
    TLV_AUTHORITY,
    TLV_CRC32C,
    TLV_NOOP,
    TLV_SSL = 0x20,
    TLV_SSL_VERSION,
    TLV_SSL_COMMON_NAME,
    TLV_SSL_LAST = 0x2f,
};
enum {
    CLIENT_USED_TLS = 1,
    CLIENT_CERTIFICATE_IN_CONNECTION = 2,
    CLIENT_CERTIFICATE_IN_SESSION = 4,
};

static const char v1_start[] = "PROXY ";
static const char v2_start[] = "\r\n\r\n\0\r\nQUIT\n";
static const size_t block_sizes[] = {0, 12, 36, UNIX_BLOCK};

uint32_t crc32c(uint32_t crc, const void *bytes, size_t length)
{
    crc = ~crc;
    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    return ~crc;
}

static ssize_t reject(const char **problem, const char *why)
{
    *problem = why;
    return -EPROTO;
}

static uint16_t read_u16(const char *at)
{
    return (uint16_t)big_endian((struct bytes){at, 2});
}

static struct endpoint endpoint_from(int family, const void *ip, uint16_t port)
{
    struct address address = address_wildcard(family, port);
    if (family == AF_INET)
        memcpy(&address.v4.sin_addr, ip, 4);
    else
        memcpy(&address.v6.sin6_addr, ip, 16);
    return endpoint_of(&address);
}

static int parse_v1_endpoint(int family, const char *ip, const char *port,
                             struct endpoint *endpoint)
{
    uint8_t bytes[16];
    uint64_t number;
    if (inet_pton(family, ip, bytes) != 1 || number_parse(port, UINT16_MAX, &number) < 0 ||
        (port[0] == '0' && port[1]))
        return -EINVAL;
    *endpoint = endpoint_from(family, bytes, (uint16_t)number);
    return 0;
}

static ssize_t parse_v1(struct bytes input, struct proxy_header *header, const char **problem)
{
    const char *newline = memchr(input.data, '\n', MIN(input.length, PROXY_V1_LONGEST));
    if (!newline)
        return input.length < PROXY_V1_LONGEST ? 0 : reject(problem, "it is over 107 bytes long");
    if (newline[-1] != '\r')
        return reject(problem, "its line does not end in CR LF");
    ssize_t length = newline + 1 - input.data;
    char line[PROXY_V1_LONGEST] = {0};
    size_t line_length = (size_t)length - strlen(v1_start) - 2;
    memcpy(line, input.data + strlen(v1_start), line_length);
    if (strncmp(line, "UNKNOWN", strlen("UNKNOWN")) == 0)
        return length;

    char *rest = strlen(line) == line_length ? line : NULL;
    const char *words[5];
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i] = strsep(&rest, " ");
    if (!words[4] || rest || (strcmp(words[0], "TCP4") != 0 && strcmp(words[0], "TCP6") != 0))
        return reject(problem, "it is not TCP4 or TCP6 with two addresses and two ports");
    int family = words[0][3] == '4' ? AF_INET : AF_INET6;
    if (parse_v1_endpoint(family, words[1], words[3], &header->source) < 0 ||
        parse_v1_endpoint(family, words[2], words[4], &header->destination) < 0)
        return reject(problem, "an address or a port is malformed");
    return length;
}

// Removes and returns the first TLV, with its type and length. Empty if there is no complete TLV.
static struct bytes next_tlv(struct bytes *tlvs)
{
    size_t length = tlvs->length < TLV_HEAD ? 0 : TLV_HEAD + (size_t)read_u16(tlvs->data + 1);
    if (length == 0 || length > tlvs->length)
        return (struct bytes){0};
    struct bytes tlv = {tlvs->data, length};
    *tlvs = (struct bytes){tlvs->data + length, tlvs->length - length};
    return tlv;
}

// The checksum covers the whole header, with the checksum field set to zero.
static bool is_checksum_correct(struct bytes whole, const char *field)
{
    size_t before = (size_t)(field - whole.data);
    uint32_t crc = crc32c(crc32c(0, whole.data, before), "\0\0\0\0", 4);
    crc = crc32c(crc, field + 4, whole.length - before - 4);
    return crc == ((uint32_t)read_u16(field) << 16 | read_u16(field + 2));
}

static bool are_complete(struct bytes tlvs)
{
    while (next_tlv(&tlvs).length)
        continue;
    return tlvs.length == 0;
}

static bool has_wrong_checksum(struct bytes whole, struct bytes tlvs)
{
    bool has_checksum = false;
    for (struct bytes tlv; (tlv = next_tlv(&tlvs)).length;) {
        if (tlv.data[0] != TLV_CRC32C)
            continue;
        if (has_checksum || tlv.length != TLV_HEAD + 4 ||
            !is_checksum_correct(whole, tlv.data + TLV_HEAD))
            return true;
        has_checksum = true;
    }
    return false;
}

static ssize_t parse_v2(struct bytes input, struct proxy_header *header, const char **problem)
{
    if (input.length < V2_FIXED)
        return 0;
    uint8_t command = (uint8_t)input.data[12];
    unsigned family = (uint8_t)input.data[13] >> 4;
    unsigned transport = input.data[13] & 15;
    size_t length = V2_FIXED + (size_t)read_u16(input.data + 14);
    if (command != V2_LOCAL && command != V2_PROXY)
        return reject(problem, "its version or command is unknown");
    header->is_local = command == V2_LOCAL;
    if (!header->is_local && (family > V2_UNIX || transport > V2_DATAGRAM))
        return reject(problem, "its address family or transport is unknown");
    if (!header->is_local && length < V2_FIXED + block_sizes[family])
        return reject(problem, "it is too short for its addresses");
    if (input.length < length)
        return 0;
    // The rest of a LOCAL header has no defined format, and must be skipped.
    if (header->is_local)
        return (ssize_t)length;

    const char *block = input.data + V2_FIXED;
    struct bytes tlvs = {block + block_sizes[family], length - V2_FIXED - block_sizes[family]};
    // With no address family, these bytes may be addresses in an unknown format.
    if (!are_complete(tlvs))
        return family == V2_UNSPEC ? (ssize_t)length : reject(problem, "a TLV runs past its end");
    if (has_wrong_checksum((struct bytes){input.data, length}, tlvs))
        return reject(problem, "its CRC32C is wrong");
    header->tlvs = tlvs;
    bool has_addresses = transport == V2_STREAM || (header->is_datagram && transport);
    if (!header->is_datagram && has_addresses && family == V2_UNIX) {
        header->source.family = header->destination.family = AF_UNIX;
        header->unix_paths = (struct bytes){block, UNIX_BLOCK};
    } else if (has_addresses && (family == V2_INET || family == V2_INET6)) {
        int ip_family = family == V2_INET ? AF_INET : AF_INET6;
        size_t size = family == V2_INET ? 4 : 16;
        header->source = endpoint_from(ip_family, block, read_u16(block + 2 * size));
        header->destination =
            endpoint_from(ip_family, block + size, read_u16(block + 2 * size + 2));
    }
    return (ssize_t)length;
}

ssize_t proxy_header_parse(struct bytes input, struct proxy_header *header, const char **problem)
{
    *header = (struct proxy_header){0};
    if (input.length == 0)
        return 0;
    if (memcmp(input.data, v1_start, MIN(input.length, sizeof(v1_start) - 1)) == 0)
        return parse_v1(input, header, problem);
    if (memcmp(input.data, v2_start, MIN(input.length, sizeof(v2_start) - 1)) == 0)
        return parse_v2(input, header, problem);
    return reject(problem, "the connection does not begin with one");
}

ssize_t proxy_header_parse_datagram(struct bytes datagram, struct proxy_header *header,
                                    const char **problem)
{
    *header = (struct proxy_header){.is_datagram = true};
    if (datagram.length < V2_FIXED || memcmp(datagram.data, v2_start, sizeof(v2_start) - 1) != 0)
        return reject(problem, "the datagram does not begin with one of version 2");
    ssize_t length = parse_v2(datagram, header, problem);
    return length ? length : reject(problem, "it is longer than its datagram");
}

static bool is_ip(const struct endpoint *endpoint)
{
    return endpoint->family == AF_INET || endpoint->family == AF_INET6;
}

// A header has one address family. If only one address is IPv4, it is sent as IPv4-mapped IPv6.
static unsigned family_to_send(const struct proxy_header *header)
{
    if (!is_ip(&header->source) || !is_ip(&header->destination))
        return header->source.family == AF_UNIX ? V2_UNIX : V2_UNSPEC;
    bool is_v4 = header->source.family == AF_INET && header->destination.family == AF_INET;
    return is_v4 ? V2_INET : V2_INET6;
}

void proxy_header_add_v1(struct text *out, const struct proxy_header *header)
{
    unsigned family = family_to_send(header);
    if (family != V2_INET && family != V2_INET6) {
        text_add(out, "PROXY UNKNOWN\r\n");
        return;
    }
    struct endpoint source = header->source;
    struct endpoint destination = header->destination;
    source.family = destination.family = family == V2_INET ? AF_INET : AF_INET6;
    text_printf(out, "PROXY TCP%c %s %s %u %u\r\n", family == V2_INET ? '4' : '6',
                endpoint_ip_text(&source).text, endpoint_ip_text(&destination).text, source.port,
                destination.port);
}

static void add_u16(struct text *out, size_t number)
{
    text_add_bytes(out, (uint8_t[]){(uint8_t)(number >> 8), (uint8_t)number}, 2);
}

static void add_addresses(struct text *out, const struct proxy_header *header, unsigned family)
{
    static const char unnamed[UNIX_BLOCK];
    if (family == V2_UNIX) {
        text_add_bytes(out, header->unix_paths.length ? header->unix_paths.data : unnamed,
                       UNIX_BLOCK);
    } else if (family != V2_UNSPEC) {
        size_t size = family == V2_INET ? 4 : 16;
        text_add_bytes(out, header->source.ip + 16 - size, size);
        text_add_bytes(out, header->destination.ip + 16 - size, size);
        add_u16(out, header->source.port);
        add_u16(out, header->destination.port);
    }
}

// Returns -EMSGSIZE, and adds nothing, if the TLV would extend the header past `end`.
static int add_tlv(struct text *out, size_t end, char type, struct bytes value)
{
    if (out->length + TLV_HEAD + value.length > end)
        return -EMSGSIZE;
    text_add_bytes(out, &type, 1);
    add_u16(out, value.length);
    text_add_bytes(out, value.data, value.length);
    return 0;
}

static void add_ssl_tlv(struct text *out, size_t end, const struct proxy_tls *tls)
{
    uint8_t flags = CLIENT_USED_TLS;
    if (tls->is_verified)
        flags |= CLIENT_CERTIFICATE_IN_SESSION |
                 (tls->was_resumed ? 0 : CLIENT_CERTIFICATE_IN_CONNECTION);
    AUTO_TEXT struct text value = {0};
    // The four bytes after the flags are zero only for a verified certificate.
    text_add_bytes(&value, (uint8_t[]){flags, 0, 0, 0, !tls->is_verified}, 5);
    add_tlv(&value, SIZE_MAX, TLV_SSL_VERSION, (struct bytes){tls->version, strlen(tls->version)});
    if (tls->common_name[0])
        add_tlv(&value, SIZE_MAX, TLV_SSL_COMMON_NAME,
                (struct bytes){tls->common_name, strlen(tls->common_name)});
    add_tlv(out, end, TLV_SSL, (struct bytes){value.data, value.length});
    out->failed |= value.failed;
}

// Returns the header without the TLVs that are not chosen.
static struct proxy_header keep_chosen(struct proxy_header header)
{
    if (header.chosen_tlvs == PROXY_TLVS_DEFAULT)
        header.chosen_tlvs = PROXY_TLVS_AUTHORITY | PROXY_TLVS_ALPN | PROXY_TLVS_PASSED;
    if (!(header.chosen_tlvs & PROXY_TLVS_AUTHORITY))
        header.authority.length = 0;
    if (!(header.chosen_tlvs & PROXY_TLVS_ALPN))
        header.alpn.length = 0;
    if (!(header.chosen_tlvs & PROXY_TLVS_SSL))
        header.tls = NULL;
    if (!(header.chosen_tlvs & PROXY_TLVS_PASSED))
        header.tlvs.length = 0;
    return header;
}

static bool is_passed_on(const struct proxy_header *header, char type)
{
    // The server takes these as our word, even for a client without TLS.
    if (type >= TLV_SSL && type <= TLV_SSL_LAST)
        return !(header->chosen_tlvs & PROXY_TLVS_SSL);
    return type != TLV_NOOP && !(type == TLV_ALPN && header->alpn.length) &&
           !(type == TLV_AUTHORITY && header->authority.length);
}

void proxy_header_add_v2(struct text *out, const struct proxy_header *header)
{
    size_t start = out->length;
    size_t end = start + PROXY_V2_LONGEST;
    unsigned family = header->is_local ? V2_UNSPEC : family_to_send(header);
    unsigned transport = header->is_datagram ? V2_DATAGRAM : V2_STREAM;
    text_add_bytes(out, v2_start, sizeof(v2_start) - 1);
    text_add_bytes(out,
                   (uint8_t[]){header->is_local ? V2_LOCAL : V2_PROXY,
                               (uint8_t)(family ? family << 4 | transport : 0), 0, 0},
                   4);
    add_addresses(out, header, family);

    struct proxy_header chosen = keep_chosen(*header);
    // First, so that the passed TLVs cannot use up its room.
    if (chosen.tls)
        add_ssl_tlv(out, end, chosen.tls);
    size_t checksum_at = 0;
    struct bytes tlvs = chosen.tlvs;
    for (struct bytes tlv; (tlv = next_tlv(&tlvs)).length;) {
        char type = tlv.data[0];
        if (type == TLV_CRC32C && add_tlv(out, end, type, (struct bytes){"\0\0\0\0", 4}) == 0)
            checksum_at = out->length - 4;
        else if (is_passed_on(&chosen, type))
            add_tlv(out, end, type, (struct bytes){tlv.data + TLV_HEAD, tlv.length - TLV_HEAD});
    }
    if (chosen.alpn.length)
        add_tlv(out, end, TLV_ALPN, chosen.alpn);
    if (chosen.authority.length)
        add_tlv(out, end, TLV_AUTHORITY, chosen.authority);
    if (out->failed)
        return;
    uint16_t length = htons((uint16_t)(out->length - start - V2_FIXED));
    memcpy(out->data + start + V2_FIXED - 2, &length, 2);
    if (checksum_at) {
        uint32_t crc = htonl(crc32c(0, out->data + start, out->length - start));
        memcpy(out->data + checksum_at, &crc, 4);
    }
}

struct bytes proxy_header_find_alpn(const struct proxy_header *header)
{
    struct bytes tlvs = header->tlvs;
    for (struct bytes tlv; (tlv = next_tlv(&tlvs)).length;)
        if (tlv.data[0] == TLV_ALPN)
            return (struct bytes){tlv.data + TLV_HEAD, tlv.length - TLV_HEAD};
    return (struct bytes){0};
}
