#include "spliced/tls/quic.h"

#include <openssl/err.h>
#include <pthread.h>

#include "spliced/wire/quic_hello.h"

#include "quic_client.h"
#include "unit.h"

#define LITERAL(string) ((struct bytes){string, sizeof(string) - 1})
#define AUTO_READER __attribute__((cleanup(free_reader)))

static const struct client_packet plain = {.id = "first-id"};

static void free_reader(struct quic_reader **reader)
{
    quic_reader_free(*reader);
}

static struct bytes bytes_of(const struct text *text)
{
    return (struct bytes){text->data, text->length};
}

// A ClientHello of `size` bytes. Its name and its ALPN list come last.
static struct text make_hello(const char *name, size_t size)
{
    struct text out = {0};
    size_t name_length = strlen(name);
    size_t padding = size - 69 - name_length;
    add_number(&out, 1 << 24 | (size - 4), 4);
    text_add_bytes(&out, "\3\3rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr\0\0\2\x13\1\1\0", 41);
    add_number(&out, size - 47, 2);
    add_number(&out, 21 << 16 | padding, 4);
    for (size_t i = 0; i < padding; i++)
        add_number(&out, i % 251, 1);
    add_number(&out, name_length + 5, 4);
    add_number(&out, name_length + 3, 2);
    add_number(&out, name_length, 3);
    text_add(&out, name);
    text_add_bytes(&out, "\0\x10\0\5\0\3\2h3", 9);
    assert_int_equal(out.length, size);
    return out;
}

static void add_crypto(struct text *frames, uint64_t offset, const char *data, size_t length)
{
    add_varint(frames, 6);
    add_varint(frames, offset);
    add_varint(frames, length);
    text_add_bytes(frames, data, length);
}

static void add_part(struct text *datagram, struct client_packet packet, const struct text *hello,
                     size_t start, size_t end)
{
    AUTO_TEXT struct text frames = {0};
    add_crypto(&frames, start, hello->data + start, end - start);
    add_packet(datagram, packet, bytes_of(&frames));
}

static enum hello_progress send_frames(struct quic_reader *reader, struct client_packet packet,
                                       struct bytes frames)
{
    AUTO_TEXT struct text datagram = {0};
    add_packet(&datagram, packet, frames);
    return quic_reader_add(reader, bytes_of(&datagram));
}

static enum hello_progress send_part(struct quic_reader *reader, struct client_packet packet,
                                     const struct text *hello, size_t start, size_t end)
{
    AUTO_TEXT struct text datagram = {0};
    add_part(&datagram, packet, hello, start, end);
    return quic_reader_add(reader, bytes_of(&datagram));
}

static void assert_read(const struct quic_reader *reader, const struct text *sent, const char *name)
{
    const struct hello *hello = quic_reader_hello(reader);
    assert_int_equal(hello->protocol, PROTOCOL_TLS);
    assert_int_equal(hello->server_name.length, strlen(name));
    assert_memory_equal(hello->server_name.data, name, strlen(name));
    assert_true(alpn_list_has(hello->alpn_list, LITERAL("h3")));
    assert_memory_equal(hello->message.data, sent->data, sent->length);
}

static void assert_not_quic(struct bytes datagram)
{
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    assert_int_equal(quic_reader_add(reader, datagram), HELLO_KNOWN);
    assert_int_equal(quic_reader_hello(reader)->protocol, PROTOCOL_OTHER);
    assert_int_equal(quic_reader_hello(reader)->server_name.length, 0);
    assert_int_equal(ERR_peek_error(), 0);
}

// Appendix A.1 of RFC 9001 and of RFC 9369.
UNIT_TEST(the_test_client_derives_the_keys_of_the_rfcs)
{
    const char *id = "\x83\x94\xc8\xf0\x3e\x51\x57\x08";
    struct client_keys keys = client_keys_for(false, id);
    assert_memory_equal(keys.key, "\x1f\x36\x96\x13\xdd\x76\xd5\x46", 8);
    assert_memory_equal(keys.iv, "\xfa\x04\x4b\x2f\x42\xa3\xfd\x3b", 8);
    assert_memory_equal(keys.hp, "\x9f\x50\x44\x9e\x04\xa0\xe8\x10", 8);
    keys = client_keys_for(true, id);
    assert_memory_equal(keys.key, "\x8b\x1a\x0b\xc1\x21\x28\x42\x90", 8);
    assert_memory_equal(keys.iv, "\x91\xf7\x3e\x23\x51\xd8\xfa\x91", 8);
    assert_memory_equal(keys.hp, "\x45\xb9\x5e\x15\x23\x5d\x6f\x45", 8);
}

UNIT_TEST(every_form_of_header_is_read_in_both_versions)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 300);
    struct client_packet forms[] = {
        plain,
        {.id = ""},
        {.id = "twenty-bytes-long-id"},
        {.id = "retry-id", .token_length = 300},
        {.id = "first-id", .clears_fixed_bit = true},
        {.id = "first-id", .number = 0xfe, .number_length = 1},
        {.id = "first-id", .number = 0xfedc, .number_length = 2},
        {.id = "first-id", .number = 0xfedcba, .number_length = 3},
        {.id = "first-id", .number = 0xfedcba98},
    };
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(forms); i++) {
        AUTO_READER struct quic_reader *reader = quic_reader_new();
        AUTO_TEXT struct text datagram = {0};
        forms[i / 2].is_version_2 = i % 2;
        add_part(&datagram, forms[i / 2], &hello, 0, hello.length);
        assert_true(quic_is_initial(bytes_of(&datagram)));
        assert_int_equal(quic_reader_add(reader, bytes_of(&datagram)), HELLO_KNOWN);
        assert_int_equal(quic_reader_add(reader, bytes_of(&datagram)), HELLO_KNOWN);
        assert_read(reader, &hello, "a.test");
    }
}

UNIT_TEST(frames_may_be_shuffled_overlap_and_repeat)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 2000);
    for (unsigned round = 0, seed = 1; round < 100; round++) {
        AUTO_READER struct quic_reader *reader = quic_reader_new();
        bool is_sent[2000] = {0};
        for (bool is_whole = false; !is_whole;) {
            AUTO_TEXT struct text frames = {0};
            for (int i = 0; i < 6; i++) {
                int at = rand_r(&seed) % 2200 - 200;
                int end = at + rand_r(&seed) % 400;
                size_t start = (size_t)MAX(at, 0);
                size_t length = (size_t)MIN(MAX(end, 0), 2000) - start;
                add_crypto(&frames, start, hello.data + start, length);
                add_filler(&frames, (char)(i % 2), (size_t)i); // PADDING or PING
                memset(is_sent + start, true, length);
            }
            is_whole = !memchr(is_sent, false, sizeof(is_sent));
            assert_int_equal(send_frames(reader, plain, bytes_of(&frames)),
                             is_whole ? HELLO_KNOWN : HELLO_PARTIAL);
        }
        assert_read(reader, &hello, "a.test");
    }
}

UNIT_TEST(the_bytes_that_came_first_count)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 300);
    AUTO_TEXT struct text other = make_hello("b.test", 300);
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    assert_int_equal(send_part(reader, plain, &hello, 200, 300), HELLO_PARTIAL);
    assert_int_equal(send_part(reader, plain, &other, 0, 300), HELLO_KNOWN);
    assert_read(reader, &hello, "a.test");
}

UNIT_TEST(other_frames_are_skipped)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 300);
    const struct bytes others[] = {
        LITERAL("\0\0\1\0"),
        LITERAL("\2\x49\x09\x09\0\x09"),
        LITERAL("\2\x3f\x09\2\x09\x09\x09\x09\x09"),
        LITERAL("\3\x3f\x09\1\x09\x09\x09\x09\x09\x80\x09\x09\x09"),
        LITERAL("\x1c\x41\x28\x09\3why"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++) {
        AUTO_READER struct quic_reader *reader = quic_reader_new();
        assert_int_equal(send_frames(reader, plain, others[i]), HELLO_PARTIAL);
        AUTO_TEXT struct text frames = {0};
        text_add_bytes(&frames, others[i].data, others[i].length);
        add_crypto(&frames, 0, hello.data, hello.length);
        assert_int_equal(send_frames(reader, plain, bytes_of(&frames)), HELLO_KNOWN);
        assert_read(reader, &hello, "a.test");
    }
}

UNIT_TEST(early_data_may_come_before_and_between_coalesced_initials)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 300);
    for (int version = 1; version <= 2; version++) {
        struct client_packet initial = {.id = "first-id", .is_version_2 = version == 2};
        struct client_packet early = {.id = "first-id", .is_version_2 = version == 2, .type = 1};
        AUTO_READER struct quic_reader *reader = quic_reader_new();
        AUTO_TEXT struct text datagram = {0};
        add_packet(&datagram, early, LITERAL("GET /"));
        assert_true(quic_is_initial(bytes_of(&datagram)));
        assert_int_equal(quic_reader_add(reader, bytes_of(&datagram)), HELLO_PARTIAL);
        add_part(&datagram, initial, &hello, 100, 300);
        add_packet(&datagram, early, LITERAL("more"));
        add_part(&datagram, initial, &hello, 0, 100);
        add_filler(&datagram, 0, 500); // as Firefox pads its datagrams
        assert_int_equal(quic_reader_add(reader, bytes_of(&datagram)), HELLO_KNOWN);
        assert_read(reader, &hello, "a.test");
    }
}

UNIT_TEST(a_later_initial_may_have_the_servers_id)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 300);
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    struct client_packet later = {.id = "server-id", .key_id = plain.id, .number = 1};
    assert_int_equal(send_part(reader, plain, &hello, 0, 100), HELLO_PARTIAL);
    assert_int_equal(send_part(reader, later, &hello, 100, 300), HELLO_KNOWN);
    assert_read(reader, &hello, "a.test");
}

UNIT_TEST(the_hellos_of_two_connections_are_not_mixed)
{
    AUTO_TEXT struct text abandoned = make_hello("a.test", 300);
    AUTO_TEXT struct text hello = make_hello("b.test", 300);
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    struct client_packet second = {.id = "second-id"};
    assert_int_equal(send_part(reader, plain, &abandoned, 100, 300), HELLO_PARTIAL);
    assert_int_equal(send_part(reader, second, &hello, 0, 100), HELLO_PARTIAL);
    assert_int_equal(send_part(reader, second, &hello, 100, 300), HELLO_KNOWN);
    assert_read(reader, &hello, "b.test");
}

static void assert_bad(struct quic_reader *begun, struct bytes datagram)
{
    assert_not_quic(datagram);
    assert_int_equal(quic_reader_add(begun, datagram), HELLO_PARTIAL);
}

UNIT_TEST(a_bad_datagram_is_not_quic_when_first_and_is_ignored_later)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 100);
    AUTO_TEXT struct text other = make_hello("b.test", 100);
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    assert_int_equal(send_part(reader, plain, &hello, 0, 50), HELLO_PARTIAL);

    AUTO_TEXT struct text datagram = {0};
    add_part(&datagram, plain, &other, 0, 100);
    for (size_t i = 0; i < datagram.length; i++) {
        assert_false(quic_is_initial((struct bytes){datagram.data, i}));
        assert_bad(reader, (struct bytes){datagram.data, i});
        datagram.data[i] ^= (char)0x80;
        assert_bad(reader, bytes_of(&datagram));
        datagram.data[i] ^= (char)0x80;
    }

    const struct client_packet headers[] = {
        {.id = "first-id", .type = 2},
        {.id = "first-id", .type = 3},
        {.id = "first-id", .type = 3, .is_version_2 = true},
        {.id = "first-id", .key_id = "unknown"},
        {.id = "an-id-of-twenty-one-b"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(headers); i++) {
        text_clear(&datagram);
        add_part(&datagram, headers[i], &other, 0, 100);
        assert_bad(reader, bytes_of(&datagram));
    }
    assert_bad(reader, LITERAL("\xc0\0\0\0\1\0\0\0\x13too short to sample"));

    const struct bytes endings[] = {
        LITERAL("\x08"),       LITERAL("\x1d\0\0"),
        LITERAL("\x40"),       LITERAL("\6\0\2\1"),
        LITERAL("\x1c\0\0\1"), LITERAL("\2\0\0\xff\xff\xff\xff\xff\xff\xff\xff"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(endings); i++) {
        AUTO_TEXT struct text frames = {0};
        add_crypto(&frames, 0, other.data, other.length);
        text_add_bytes(&frames, endings[i].data, endings[i].length);
        text_clear(&datagram);
        add_packet(&datagram, plain, bytes_of(&frames));
        assert_bad(reader, bytes_of(&datagram));
    }

    assert_int_equal(send_part(reader, plain, &hello, 50, 100), HELLO_KNOWN);
    assert_read(reader, &hello, "a.test");
}

UNIT_TEST(another_message_is_not_a_hello)
{
    AUTO_TEXT struct text datagram = {0};
    add_packet(&datagram, plain, LITERAL("\6\0\4\2\0\0\0"));
    assert_not_quic(bytes_of(&datagram));
}

UNIT_TEST(a_hello_may_have_16_kib)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 16 * KIB);
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    for (size_t end = hello.length; end > 0; end -= KIB)
        assert_int_equal(send_part(reader, plain, &hello, end - KIB, end),
                         end == KIB ? HELLO_KNOWN : HELLO_PARTIAL);
    assert_read(reader, &hello, "a.test");
    assert_in_range(quic_reader_size(reader), 16 * KIB, 33 * KIB);

    AUTO_TEXT struct text longer = make_hello("a.test", 16 * KIB + 1);
    AUTO_READER struct quic_reader *refusing = quic_reader_new();
    assert_int_equal(send_part(refusing, plain, &longer, 0, 4), HELLO_TOO_LONG);
}

UNIT_TEST(a_frame_at_a_far_offset_takes_little_memory)
{
    const uint64_t offsets[] = {16000,   16 * KIB - 1, 16 * KIB,
                                1 << 16, 1ULL << 32,   (1ULL << 62) - 1};
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
        AUTO_TEXT struct text frames = {0};
        add_crypto(&frames, offsets[i], "far away", 8);
        assert_int_equal(send_frames(reader, plain, bytes_of(&frames)), HELLO_PARTIAL);
    }
    assert_in_range(quic_reader_size(reader), 1, KIB);
}

UNIT_TEST(gaps_and_frames_are_limited)
{
    const size_t limits[] = {QUIC_HELLO_MAX_FRAMES, QUIC_HELLO_MAX_RANGES};
    for (size_t gap = 0; gap <= 1; gap++) {
        AUTO_READER struct quic_reader *reader = quic_reader_new();
        AUTO_TEXT struct text frames = {0};
        for (size_t i = 0; i < limits[gap]; i++)
            add_crypto(&frames, 10 + i * (1 + gap), "x", 1);
        assert_int_equal(send_frames(reader, plain, bytes_of(&frames)), HELLO_PARTIAL);
        assert_int_equal(send_frames(reader, plain, LITERAL("\6\5\1x")), HELLO_TOO_LONG);
    }
}

UNIT_TEST(only_four_initials_of_a_datagram_are_decrypted)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 100);
    AUTO_READER struct quic_reader *reader = quic_reader_new();
    AUTO_TEXT struct text datagram = {0};
    for (size_t at = 0; at < 100; at += 20)
        add_part(&datagram, plain, &hello, at, at + 20);
    assert_int_equal(quic_reader_add(reader, bytes_of(&datagram)), HELLO_PARTIAL);
    assert_int_equal(send_part(reader, plain, &hello, 80, 100), HELLO_KNOWN);
}

static void *read_often(void *datagram)
{
    bool is_right = true;
    for (int i = 0; i < 500 && is_right; i++) {
        AUTO_READER struct quic_reader *reader = quic_reader_new();
        quic_reader_add(reader, bytes_of(datagram));
        is_right = quic_reader_hello(reader)->protocol == PROTOCOL_TLS;
    }
    return is_right ? datagram : NULL;
}

UNIT_TEST(threads_share_the_algorithms)
{
    AUTO_TEXT struct text hello = make_hello("a.test", 300);
    AUTO_TEXT struct text datagram = {0};
    add_part(&datagram, plain, &hello, 0, hello.length);
    pthread_t threads[4];
    void *results[ARRAY_LENGTH(threads)];
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_often, &datagram), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        pthread_join(threads[i], &results[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        assert_non_null(results[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_the_algorithms), // first, so that they race to fetch them
        cmocka_unit_test(the_test_client_derives_the_keys_of_the_rfcs),
        cmocka_unit_test(every_form_of_header_is_read_in_both_versions),
        cmocka_unit_test(frames_may_be_shuffled_overlap_and_repeat),
        cmocka_unit_test(the_bytes_that_came_first_count),
        cmocka_unit_test(other_frames_are_skipped),
        cmocka_unit_test(early_data_may_come_before_and_between_coalesced_initials),
        cmocka_unit_test(a_later_initial_may_have_the_servers_id),
        cmocka_unit_test(the_hellos_of_two_connections_are_not_mixed),
        cmocka_unit_test(a_bad_datagram_is_not_quic_when_first_and_is_ignored_later),
        cmocka_unit_test(another_message_is_not_a_hello),
        cmocka_unit_test(a_hello_may_have_16_kib),
        cmocka_unit_test(a_frame_at_a_far_offset_takes_little_memory),
        cmocka_unit_test(gaps_and_frames_are_limited),
        cmocka_unit_test(only_four_initials_of_a_datagram_are_decrypted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
