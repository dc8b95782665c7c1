#include "unit.h"

#include <string.h>

#include "spliced/wire/capture/dump.h"

#define TIME "1970-01-01T00:00:00.000Z "

static void expect_data(const struct capture_format *format, uint64_t from, uint64_t offset,
                        const char *bytes, const char *expected)
{
    AUTO_TEXT struct text out = {0};
    struct capture_flow flow = {.id = 7, .offsets = {0, from}};
    struct capture_event event = {.kind = CAPTURE_DATA,
                                  .sender = SIDE_SERVER,
                                  .offset = offset,
                                  .length = strlen(bytes),
                                  .bytes = bytes};
    capture_add(format, &out, &flow, &event);
    assert_string_equal(text_string(&out), expected);
    assert_int_equal(flow.offsets[SIDE_SERVER], offset + strlen(bytes));
}

UNIT_TEST(text_escapes_terminal_control_bytes)
{
    expect_data(&capture_text, 0, 0, "{\"a\"}\r\n\x1b[2J\x9b\\\n",
                TIME "data id=7 sender=server offset=0 length=14\n"
                     "  {\"a\"}\\r\\n\n"
                     "  \\x1b[2J\\x9b\\\\\\n\n");
}

UNIT_TEST(a_jump_in_offsets_shows_as_a_gap)
{
    expect_data(&capture_text, 3, 10, "x",
                TIME "gap id=7 sender=server offset=3 length=7\n" TIME
                     "data id=7 sender=server offset=10 length=1\n  x\n");
    expect_data(&capture_text, 3, 3, "", "");
}

UNIT_TEST(hex_rows_carry_stream_offsets)
{
    expect_data(&capture_hex, 0xfffffff0, 0xfffffff0, "0123456789abcdef\n\xff",
                TIME "data id=7 sender=server offset=4294967280 length=18\n"
                     "  fffffff0  30 31 32 33 34 35 36 37  38 39 61 62 63 64 65 66  "
                     "|0123456789abcdef|\n"
                     "  100000000  0a ff                                             |..|\n");
}

UNIT_TEST(raw_is_the_payload_alone)
{
    expect_data(&capture_raw, 3, 10, "a\nb", "a\nb");
}

UNIT_TEST(a_join_shows_current_offsets_and_escapes_names)
{
    AUTO_TEXT struct text out = {0};
    struct capture_flow flow = {.id = 7,
                                .listener = "a b",
                                .server = "c\n",
                                .client.family = AF_UNIX,
                                .local.family = AF_UNIX,
                                .offsets = {5, 6},
                                .is_taken = {true, false},
                                .is_finished = {true, false}};
    capture_join(&capture_text, &out, &flow, 0, 0);
    assert_string_equal(out.data,
                        TIME "open id=7 listener=a\\x20b server=c\\n client=unix local=unix "
                             "client_offset=5 server_offset=6 direction=client first=0\n" TIME
                             "finish id=7 sender=client offset=5\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_escapes_terminal_control_bytes),
        cmocka_unit_test(a_jump_in_offsets_shows_as_a_gap),
        cmocka_unit_test(hex_rows_carry_stream_offsets),
        cmocka_unit_test(raw_is_the_payload_alone),
        cmocka_unit_test(a_join_shows_current_offsets_and_escapes_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
