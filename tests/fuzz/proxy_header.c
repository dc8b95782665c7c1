// Checks that a PROXY header parses the same however it is split, and after we have forwarded it.
#include "spliced/wire/proxy_header.h"

#include <errno.h>

#include "fuzz.h"

#define TLV_CRC32C 3
#define TLV_NOOP 4

void fuzz_prepare(void)
{
}

static bool is_ip(const struct endpoint *endpoint)
{
    return endpoint->family == AF_INET || endpoint->family == AF_INET6;
}

static void require_same_endpoints(const struct proxy_header *one, const struct proxy_header *other)
{
    const struct endpoint *pairs[][2] = {{&one->source, &other->source},
                                         {&one->destination, &other->destination}};
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        require(pairs[i][0]->family == pairs[i][1]->family);
        require(pairs[i][0]->port == pairs[i][1]->port);
        require(memcmp(pairs[i][0]->ip, pairs[i][1]->ip, sizeof(pairs[i][0]->ip)) == 0);
    }
}

// Adds every TLV except padding and the checksum, which are not forwarded unchanged.
static void add_forwarded_tlvs(struct text *out, struct bytes tlvs)
{
    for (size_t at = 0; at < tlvs.length;) {
        const uint8_t *tlv = (const uint8_t *)tlvs.data + at;
        require(tlvs.length - at >= 3);
        size_t length = 3 + (size_t)(tlv[1] << 8 | tlv[2]);
        require(length <= tlvs.length - at);
        if (tlv[0] != TLV_CRC32C && tlv[0] != TLV_NOOP)
            text_add_bytes(out, tlv, length);
        at += length;
    }
}

static struct proxy_header parse_ours(const struct text *sent)
{
    struct proxy_header header;
    const char *problem = NULL;
    require(proxy_header_parse(bytes_of(sent), &header, &problem) == (ssize_t)sent->length);
    return header;
}

static void forward_as_v1(const struct proxy_header *header)
{
    AUTO_TEXT struct text sent = {0};
    proxy_header_add_v1(&sent, header);
    struct proxy_header again = parse_ours(&sent);
    require_same_endpoints(&again, is_ip(&header->source) ? header : &(struct proxy_header){0});
}

static void forward_as_v2(const struct proxy_header *header)
{
    AUTO_TEXT struct text sent = {0};
    proxy_header_add_v2(&sent, header);
    struct proxy_header again = parse_ours(&sent);
    require(again.is_local == header->is_local);
    require_same_endpoints(&again, header);
    require(bytes_are_equal(again.unix_paths, header->unix_paths));
    AUTO_TEXT struct text before = {0};
    AUTO_TEXT struct text after = {0};
    add_forwarded_tlvs(&before, header->tlvs);
    add_forwarded_tlvs(&after, again.tlvs);
    require(bytes_are_equal(bytes_of(&before), bytes_of(&after)));

    // Our own TLVs must fit in, or be left out, without spoiling the length or the checksum.
    struct proxy_header named = *header;
    named.authority = (struct bytes){"example.com", strlen("example.com")};
    named.alpn = (struct bytes){"h2", strlen("h2")};
    text_clear(&sent);
    proxy_header_add_v2(&sent, &named);
    again = parse_ours(&sent);
    require_same_endpoints(&again, header);

    // Ours comes first, and is the only TLV about TLS.
    named.chosen_tlvs = PROXY_TLVS_SSL | PROXY_TLVS_PASSED;
    named.tls = &(struct proxy_tls){.version = "TLSv1.3"};
    text_clear(&sent);
    proxy_header_add_v2(&sent, &named);
    again = parse_ours(&sent);
    require(header->is_local || again.tlvs.length);
    for (size_t at = 0; at < again.tlvs.length;) {
        const uint8_t *tlv = (const uint8_t *)again.tlvs.data + at;
        require((tlv[0] >> 4 == 2) == (at == 0));
        at += 3 + (size_t)(tlv[1] << 8 | tlv[2]);
    }
}

static ssize_t parse_prefix(struct bytes input, size_t length)
{
    AUTO_FREE char *start = exact_copy(input.data, length);
    struct proxy_header header;
    const char *problem = NULL;
    return proxy_header_parse((struct bytes){start, length}, &header, &problem);
}

void fuzz_one(struct bytes input)
{
    struct proxy_header header;
    const char *problem = NULL;
    ssize_t length = proxy_header_parse(input, &header, &problem);
    require((length >= 0 || length == -EPROTO) && length <= (ssize_t)input.length);
    require((length < 0) == (problem != NULL));
    if (length == 0 && input.length)
        require(input.length < (input.data[0] == 'P' ? PROXY_V1_LONGEST : PROXY_V2_LONGEST));

    bool is_decided = false;
    for (size_t cut = 0; cut < input.length; cut = next_cut(input, cut)) {
        ssize_t early = parse_prefix(input, cut);
        is_decided |= early != 0;
        require(early == (is_decided ? length : 0));
    }
    if (length <= 0)
        return;
    require(parse_prefix(input, (size_t)length) == length);
    require(parse_prefix(input, (size_t)length - 1) == 0);
    struct bytes whole = {input.data, (size_t)length};
    require(bytes_lie_within(header.tlvs, whole) && bytes_lie_within(header.unix_paths, whole));
    forward_as_v1(&header);
    forward_as_v2(&header);
}
