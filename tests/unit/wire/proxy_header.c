#include "spliced/wire/proxy_header.h"

#include <errno.h>

#include "unit.h"

#define LITERAL(string) ((struct bytes){string, sizeof(string) - 1})
#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define V4_BLOCK "\1\2\3\4\5\6\7\10\0\11\1\0"

// Parses a copy of the exact size, so that the sanitizer sees any read past the end.
static ssize_t parse(struct bytes input, struct proxy_header *header)
{
    char *copy = malloc(MAX(input.length, 1));
    assert_non_null(copy);
    memcpy(copy, input.data, input.length);
    const char *problem = NULL;
    ssize_t length = proxy_header_parse((struct bytes){copy, input.length}, header, &problem);
    free(copy);
    assert_true(length >= 0 || problem);
    return length;
}

UNIT_TEST(crc32c_gives_the_published_values)
{
    assert_int_equal(crc32c(0, "123456789", 9), 0xe3069283);
    assert_int_equal(crc32c(crc32c(0, "1234", 4), "56789", 5), 0xe3069283);
    assert_int_equal(crc32c(0, (char[32]){0}, 32), 0x8a9136aa);
}

UNIT_TEST(a_header_is_known_at_its_last_byte_and_no_sooner)
{
    const struct bytes inputs[] = {
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 9 256\r\n\n"),
        LITERAL("PROXY TCP6 ::FFFF:102:304 ::ffff:5.6.7.8 9 256\r\n\n"),
        LITERAL(V2 "\x21\x11\0\14" V4_BLOCK "\n"),
        LITERAL(V2 "\x21\x11\0\20" V4_BLOCK "\xe0\0\1x\n"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(inputs); i++) {
        struct proxy_header header;
        size_t whole = inputs[i].length - 1;
        for (size_t length = 0; length <= inputs[i].length; length++)
            assert_int_equal(parse((struct bytes){inputs[i].data, length}, &header),
                             length < whole ? 0 : whole);
        assert_string_equal(endpoint_text(&header.source).text, "1.2.3.4:9");
        assert_string_equal(endpoint_text(&header.destination).text, "5.6.7.8:256");
    }
}

UNIT_TEST(what_the_specification_forbids_is_refused)
{
    const struct bytes inputs[] = {
        LITERAL("proxy "),
        LITERAL("PROXY \n"),
        LITERAL("PROXY \r\n"),
        LITERAL("PROXY UDP4 1.2.3.4 5.6.7.8 1 2\r\n"),
        LITERAL("PROXY TCP4 ::1 ::1 1 2\r\n"),
        LITERAL("PROXY TCP6 1.2.3.4 5.6.7.8 1 2\r\n"),
        LITERAL("PROXY TCP4 01.2.3.4 5.6.7.8 1 2\r\n"),
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 01 2\r\n"),
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 +1 2\r\n"),
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 1 65536\r\n"),
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 1 \r\n"),
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 1 2 \r\n"),
        LITERAL("PROXY TCP4 1.2.3.4  5.6.7.8 1 2\r\n"),
        LITERAL("PROXY TCP4 1.2.3.4 5.6.7.8 1 2\0\r\n"),
        LITERAL(V2 "\x11\x11\0\14" V4_BLOCK),
        LITERAL(V2 "\x22\x11\0\14" V4_BLOCK),
        LITERAL(V2 "\x21\x41\0\14" V4_BLOCK),
        LITERAL(V2 "\x21\x13\0\14" V4_BLOCK),
        LITERAL(V2 "\x21\x21\0\14" V4_BLOCK),
        LITERAL(V2 "\x21\x31\0\14" V4_BLOCK),
        LITERAL(V2 "\x21\x11\0\16" V4_BLOCK "\xe0\0"),
        LITERAL(V2 "\x21\x11\0\17" V4_BLOCK "\3\0\0"),
    };
    struct proxy_header header;
    for (size_t i = 0; i < ARRAY_LENGTH(inputs); i++)
        if (parse(inputs[i], &header) != -EPROTO)
            fail_msg("input %zu was not refused", i);
}

UNIT_TEST(under_a_checksum_no_changed_bit_gives_another_address)
{
    struct proxy_header header;
    assert_int_equal(parse(LITERAL(V2 "\x21\x11\0\14" V4_BLOCK), &header), 28);
    header.tlvs = LITERAL("\3\0\4stal");
    AUTO_TEXT struct text out = {0};
    proxy_header_add_v2(&out, &header);
    struct bytes written = {out.data, out.length};
    assert_int_equal(parse(written, &header), 35);
    for (size_t bit = 0; bit < 8 * out.length; bit++) {
        ((uint8_t *)out.data)[bit / 8] ^= (uint8_t)(1 << bit % 8);
        if (parse(written, &header) > 0 && header.source.family != AF_UNSPEC)
            assert_string_equal(endpoint_text(&header.source).text, "1.2.3.4:9");
        ((uint8_t *)out.data)[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc32c_gives_the_published_values),
        cmocka_unit_test(a_header_is_known_at_its_last_byte_and_no_sooner),
        cmocka_unit_test(what_the_specification_forbids_is_refused),
        cmocka_unit_test(under_a_checksum_no_changed_bit_gives_another_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
