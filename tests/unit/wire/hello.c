#include "spliced/wire/hello.h"

#include <errno.h>

#include "spliced/wire/server_name.h"

#include "unit.h"

static const char message[] = "\1\0\0\x47\3\3"
                              "0123456789abcdef0123456789abcdef"
                              "\0\0\2\x13\1\1\0\0\x1c"
                              "\0\0\0\x0b\0\x09\0\0\6A.test"
                              "\0\x10\0\x09\0\7\2h2\3foo";
#define MESSAGE_LENGTH (sizeof(message) - 1)

static struct bytes bytes_of(const char *string)
{
    return (struct bytes){string, strlen(string)};
}

static void add_records(struct text *out, size_t size)
{
    for (size_t at = 0; at < MESSAGE_LENGTH; at += size) {
        uint8_t length = (uint8_t)MIN(size, MESSAGE_LENGTH - at);
        text_add_bytes(out, (uint8_t[]){22, 3, 1, 0, length}, 5);
        text_add_bytes(out, message + at, length);
    }
}

UNIT_TEST(a_hello_is_read_from_records_and_segments_of_every_size)
{
    for (size_t record = 1; record <= MESSAGE_LENGTH; record++) {
        AUTO_TEXT struct text sent = {0};
        add_records(&sent, record);
        for (size_t segment = 1; segment <= sent.length; segment++) {
            struct hello hello = {0};
            for (size_t at = segment; at < sent.length; at += segment)
                assert_int_equal(hello_read(&hello, (struct bytes){sent.data, at}), HELLO_PARTIAL);
            assert_int_equal(hello_read(&hello, (struct bytes){sent.data, sent.length}),
                             HELLO_KNOWN);
            assert_int_equal(hello.protocol, PROTOCOL_TLS);
            assert_string_equal(server_name_normalize(hello.server_name).text, "a.test");
            assert_true(alpn_list_has(hello.alpn_list, bytes_of("foo")));
            assert_false(alpn_list_has(hello.alpn_list, bytes_of("h")));
            hello_free(&hello);
        }
    }
}

static void assert_inside(struct bytes part, const struct text *whole)
{
    assert_true(!part.length || (part.data >= whole->data &&
                                 part.data + part.length <= whole->data + whole->length));
}

UNIT_TEST(a_corrupt_byte_never_points_outside_the_message)
{
    AUTO_TEXT struct text sent = {0};
    add_records(&sent, 40);
    for (size_t at = 0; at < sent.length; at++) {
        // The 256th increment restores the byte.
        for (int change = 0; change < 256; change++) {
            ((uint8_t *)sent.data)[at]++;
            struct hello hello = {0};
            hello_read(&hello, (struct bytes){sent.data, sent.length});
            assert_inside(hello.server_name, &hello.message);
            assert_inside(hello.alpn_list, &hello.message);
            hello_free(&hello);
        }
    }
}

UNIT_TEST(an_invalid_host_name_counts_as_none)
{
    const char *names[] = {".", "a..", ".a", "a..b", "a b", "a\n", "*.a", "\xc3\xa9"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_string_equal(server_name_normalize(bytes_of(names[i])).text, "");
    assert_string_equal(server_name_normalize(bytes_of("_A-1.B.")).text, "_a-1.b");

    char word[HOST_NAME_LONGEST + 4] = "*.";
    struct server_name_text pattern;
    memset(word + 2, 'a', HOST_NAME_LONGEST);
    assert_int_equal(server_name_pattern_parse(word, &pattern), 0);
    assert_string_equal(pattern.text, word);
    word[HOST_NAME_LONGEST + 2] = 'a';
    assert_int_equal(server_name_pattern_parse(word, &pattern), -EINVAL);
}

UNIT_TEST(a_star_stands_for_one_label_or_more)
{
    assert_true(server_name_matches("*.c", "a.b.c"));
    assert_false(server_name_matches("*.b.c", "b.c"));
    assert_false(server_name_matches("*.b.c", "ab.c"));
    struct server_name_text name = {"a.bb.c"};
    assert_true(server_name_widen(&name));
    assert_string_equal(name.text, "*.bb.c");
    assert_true(server_name_widen(&name));
    assert_string_equal(name.text, "*.c");
    assert_false(server_name_widen(&name));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_is_read_from_records_and_segments_of_every_size),
        cmocka_unit_test(a_corrupt_byte_never_points_outside_the_message),
        cmocka_unit_test(an_invalid_host_name_counts_as_none),
        cmocka_unit_test(a_star_stands_for_one_label_or_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
