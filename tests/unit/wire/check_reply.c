#include "unit.h"

#include <errno.h>

#include "spliced/wire/check_reply.h"

static struct bytes bytes_of(const char *string)
{
    return (struct bytes){string, strlen(string)};
}

UNIT_TEST(a_status_is_known_only_when_it_is_whole)
{
    const char *reply = "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hint\nLink: x\n\nHTTP/1.0 503";
    for (size_t length = 0; length < strlen(reply); length++)
        assert_int_equal(check_reply_http_status((struct bytes){reply, length}), 0);
    assert_int_equal(check_reply_http_status(bytes_of(reply)), 503);
    assert_int_equal(check_reply_http_status(bytes_of("HTTP/1.1 101 Switch")), 101);
}

UNIT_TEST(other_protocols_are_refused_at_once)
{
    const char *const replies[] = {"S",           "220 mail",     "HTTP/1.1 099",
                                   "HTTP/1.1 2x", "HTTP/1.1 600", "HTTP/1.1 100\r\n\r\nx"};
    for (size_t i = 0; i < ARRAY_LENGTH(replies); i++)
        assert_int_equal(check_reply_http_status(bytes_of(replies[i])), -EPROTO);
}

// Once a prefix of the reply has a verdict, every longer prefix must have the same one.
static void expect_match(const char *reply, const char *expected, const char *fail,
                         enum reply_match verdict, size_t decided_at)
{
    for (size_t length = 0; length <= strlen(reply); length++) {
        size_t offset = 0;
        enum reply_match match = check_reply_match((struct bytes){reply, length}, &offset,
                                                   bytes_of(expected), bytes_of(fail));
        assert_int_equal(match, length < decided_at ? MATCH_NONE : verdict);
        assert_int_equal(offset, match == MATCH_EXPECTED ? decided_at : 0);
    }
}

UNIT_TEST(the_verdict_does_not_depend_on_how_the_reply_is_split)
{
    expect_match("a master, no slave", "master", "slave", MATCH_EXPECTED, 8);
    expect_match("a slave of master", "master", "slave", MATCH_FAIL, 7);
    expect_match("not ok", "ok", "not ok", MATCH_FAIL, 6);
    expect_match("aaab", "aab", "", MATCH_EXPECTED, 4);
}

UNIT_TEST(a_search_starts_after_the_last_match)
{
    struct bytes reply = bytes_of("-ERR +OK +OK");
    size_t offset = 0;
    assert_int_equal(check_reply_match(reply, &offset, bytes_of("+OK"), bytes_of("")),
                     MATCH_EXPECTED);
    assert_int_equal(check_reply_match(reply, &offset, bytes_of("+OK"), bytes_of("-ERR")),
                     MATCH_EXPECTED);
    assert_int_equal(check_reply_match(reply, &offset, bytes_of("+OK"), bytes_of("")), MATCH_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_status_is_known_only_when_it_is_whole),
        cmocka_unit_test(other_protocols_are_refused_at_once),
        cmocka_unit_test(the_verdict_does_not_depend_on_how_the_reply_is_split),
        cmocka_unit_test(a_search_starts_after_the_last_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
