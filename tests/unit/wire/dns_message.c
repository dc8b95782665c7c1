#include "unit.h"

#include <errno.h>

#include "spliced/wire/dns_message.h"

#define BYTES(literal) ((struct bytes){(literal), sizeof(literal) - 1})
#define ONE_QUESTION "\0\1\0\0\0\0\0\0"
#define NO_QUESTION "\0\0\0\0\0\0\0\0"
// The type is 65, which is also the letter A.
#define QUESTION "\1x\4test\0\0A\0\1"

static int rcode_of(struct bytes datagram)
{
    struct dns_query_message query;
    assert_int_equal(dns_message_make_query(&query, 0x1234, "x.test", 65), 0);
    return dns_message_rcode(&query, datagram);
}

static void expect_query(const char *name, struct bytes expected)
{
    struct dns_query_message query;
    assert_int_equal(dns_message_make_query(&query, 0x1234, name, 65), 0);
    assert_int_equal(query.length, expected.length);
    assert_memory_equal(query.data, expected.data, expected.length);
}

UNIT_TEST(a_query_asks_one_question_with_recursion)
{
    expect_query("x.test", BYTES("\x12\x34\1\0" ONE_QUESTION QUESTION));
    expect_query("x.test.", BYTES("\x12\x34\1\0" ONE_QUESTION QUESTION));
    expect_query(".", BYTES("\x12\x34\1\0" ONE_QUESTION "\0\0A\0\1"));
}

UNIT_TEST(the_longest_name_fills_the_query)
{
    char name[255] = "";
    for (size_t i = 0; i < 253; i++)
        name[i] = i % 64 == 63 ? '.' : 'x';
    struct dns_query_message query;
    assert_int_equal(dns_message_make_query(&query, 0, name, 1), 0);
    assert_int_equal(query.length, DNS_QUERY_LONGEST);
    name[253] = 'x';
    assert_int_equal(dns_message_make_query(&query, 0, name, 1), -EINVAL);
}

UNIT_TEST(an_answer_gives_its_rcode)
{
    assert_int_equal(rcode_of(BYTES("\x12\x34\x81\x80" ONE_QUESTION QUESTION "more")), 0);
    assert_int_equal(rcode_of(BYTES("\x12\x34\x83\x80" ONE_QUESTION QUESTION)), 0); // truncated
    assert_int_equal(rcode_of(BYTES("\x12\x34\x81\x83" ONE_QUESTION "\1X\4TeST\0\0A\0\1")), 3);
    assert_int_equal(rcode_of(BYTES("\x12\x34\x81\x05" NO_QUESTION)), 5);
    assert_string_equal(dns_rcode_name(5), "REFUSED");
    assert_null(dns_rcode_name(11));
}

UNIT_TEST(anything_else_is_no_answer)
{
    const struct bytes strays[] = {
        BYTES("\x12\x35\x81\x80" ONE_QUESTION QUESTION),
        BYTES("\x12\x35\x81\x05" NO_QUESTION),
        BYTES("\x12\x34\x01\x00" ONE_QUESTION QUESTION), // the query, echoed
        BYTES("\x12\x34\xa1\x80" ONE_QUESTION QUESTION), // another opcode
        BYTES("\x12\x34\x81\x80" NO_QUESTION QUESTION),
        BYTES("\x12\x34\x81\x80" ONE_QUESTION "\1y\4test\0\0A\0\1"),
        BYTES("\x12\x34\x81\x80" ONE_QUESTION "\1x\4test\0\0a\0\1"),
        BYTES("\x12\x34\x81\x80" ONE_QUESTION "\1x\4test\0\0A\0\3"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(strays); i++)
        assert_int_equal(rcode_of(strays[i]), -ENOMSG);
    struct bytes whole = BYTES("\x12\x34\x81\x80" ONE_QUESTION QUESTION);
    for (size_t length = 0; length < whole.length; length++)
        assert_int_equal(rcode_of((struct bytes){whole.data, length}), -ENOMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_query_asks_one_question_with_recursion),
        cmocka_unit_test(the_longest_name_fills_the_query),
        cmocka_unit_test(an_answer_gives_its_rcode),
        cmocka_unit_test(anything_else_is_no_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
