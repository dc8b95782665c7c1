#include "script.h"

#define CONFIRM(type, length, name, count)                                                         \
    type "3\r\n$" #length "\r\n" name "\r\n$1\r\na\r\n:" #count "\r\n"
#define MESSAGE(type) type "3\r\n$7\r\nmessage\r\n$1\r\na\r\n$2\r\nhi\r\n"
#define GET "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"

UNIT_TEST(pipelined_commands_get_their_own_answers)
{
    expect_requests(
        APP_REDIS,
        PACKETS(">*3\r\n$3\r\nset\r\n$0\r\n\r\n$4\r\na \"b\r\n\r\nclient list\n", ">" GET, ">" GET,
                ">echo \"\\x41 b\" 'c'\r\nPING\r\n",
                "<+OK\r\n|1\r\n+a\r\n*1\r\n:1\r\n%1\r\n#t\r\n~2\r\n_\r\n,1.5\r\n$-1\r\n",
                "<|1\r\n+a\r\n+b\r\n!11\r\nWRONGTYPE x\r\n=5\r\ntxt:a\r\n"),
        "set \"\" \"a \\\"b\" [SET] ok\nclient list [CLIENT LIST] ok\nGET k [GET] ok\n"
        "GET k [GET] failed WRONGTYPE x\necho \"A b\" c [ECHO] ok\n"
        "PING [PING] unanswered\n");
}

UNIT_TEST(an_error_inside_exec_fails_it)
{
    expect_requests(
        APP_REDIS, PACKETS(">MULTI\nINCR k\nEXEC\n", "<+OK\r\n+QUEUED\r\n*1\r\n-ERR no number\r\n"),
        "MULTI [MULTI] ok\nINCR k [INCR] ok\nEXEC [EXEC] failed ERR no number\n");
}

UNIT_TEST(pushes_answer_nothing)
{
    expect_requests(APP_REDIS,
                    PACKETS(">SUBSCRIBE a b\nGET k\nUNSUBSCRIBE\nLRANGE l 0 2\n",
                            "<" CONFIRM("*", 9, "subscribe", 1) CONFIRM("*", 9, "subscribe", 2),
                            "<" MESSAGE("*") "-ERR no\r\n" CONFIRM("*", 11, "unsubscribe", 1),
                            "<" CONFIRM("*", 11, "unsubscribe", 0) MESSAGE("*")),
                    "SUBSCRIBE a b [SUBSCRIBE] ok\nGET k [GET] failed ERR no\n"
                    "UNSUBSCRIBE [UNSUBSCRIBE] ok\nLRANGE l 0 2 [LRANGE] ok\n");
    expect_requests(
        APP_REDIS,
        PACKETS(">SUBSCRIBE a\nLRANGE l 0 2\nGET k\n",
                "<" CONFIRM(">", 9, "subscribe", 1) MESSAGE("*") MESSAGE(">") "-ERR\r\n"),
        "SUBSCRIBE a [SUBSCRIBE] ok\nLRANGE l 0 2 [LRANGE] ok\nGET k [GET] failed ERR\n");
}

UNIT_TEST(a_client_can_turn_answers_off)
{
    expect_requests(APP_REDIS,
                    PACKETS(">CLIENT REPLY SKIP\nA\nCLIENT REPLY OFF\nB\nCLIENT REPLY ON\nC\n",
                            "<+OK\r\n-ERR\r\n"),
                    "CLIENT REPLY SKIP [CLIENT REPLY] no answer\nA [A] no answer\n"
                    "CLIENT REPLY OFF [CLIENT REPLY] no answer\nB [B] no answer\n"
                    "CLIENT REPLY ON [CLIENT REPLY] ok\nC [C] failed ERR\n");
}

UNIT_TEST(monitor_and_replication_end_the_decoding)
{
    assert_int_equal(expect_requests(APP_REDIS, PACKETS(">MONITOR\n", "<+OK\r\n+1 \"AUTH\"\r\n"),
                                     "MONITOR [MONITOR] ok\n"),
                     OPAQUE_SWITCHED);
    assert_int_equal(
        expect_requests(APP_REDIS, PACKETS(">SYNC\n", "<\n$5\r\nREDIS"), "SYNC [SYNC] ok\n"),
        OPAQUE_SWITCHED);
}

UNIT_TEST(secrets_are_hidden)
{
    const char *const commands[] = {
        ">auth hunter2\n",
        ">AUTH me hunter2\n",
        ">HELLO 3 AUTH me hunter2\n",
        ">HELLO hunter2\n",
        ">MIGRATE h 1 k 0 5 AUTH2 me hunter2\n",
        ">ACL SETUSER me on >hunter2\n",
        ">CONFIG SET port 1 requirepass hunter2\n",
        ">config set masterauth hunter2\n",
        ">SENTINEL SET m auth-pass hunter2\n",
        ">\"AUTH hunter2\"\n",
        ">CONFIG \"SET requirepass hunter2\"\n",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        AUTO_TEXT struct text seen = {0};
        play(APP_REDIS, true,
             PACKETS(commands[i], "<-ERR bad 'hunter2'\r\n", ">MULTI\n", commands[i], ">EXEC\n",
                     "<+OK\r\n+QUEUED\r\n*1\r\n-ERR bad 'hunter2'\r\n"),
             3, &seen);
        assert_non_null(strstr(seen.data, "EXEC [EXEC] failed ERR (hidden)"));
        assert_null(strstr(seen.data, "hunter2"));
    }
    expect_requests(APP_REDIS, PACKETS(">AUHT hunter2\n", "<-ERR unknown command, 'hunter2'\r\n"),
                    "AUHT (hidden) [(unknown command)] failed ERR unknown command\n");
}

UNIT_TEST(a_mistyped_command_hides_its_password_without_an_answer)
{
    const char *const cases[][2] = {
        {">AUHT hunter2\n", "AUHT (hidden) [AUHT] unanswered\n"},
        {">ath me hunter2\n", "ath (hidden) [ATH] unanswered\n"},
        {">AUTHH hunter2\n", "AUTHH (hidden) [AUTHH] unanswered\n"},
        {">SUTH hunter2\n", "SUTH (hidden) [SUTH] unanswered\n"},
        {">CONFIG SET requirepass=hunter2\n", "CONFIG SET (hidden) [CONFIG SET] unanswered\n"},
        {">CONFIG requirepass hunter2\n",
         "CONFIG requirepass (hidden) [CONFIG REQUIREPASS] unanswered\n"},
        {">TTL key\n", "TTL key [TTL] unanswered\n"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        expect_requests(APP_REDIS, PACKETS(cases[i][0]), cases[i][1]);
}

UNIT_TEST(a_gap_in_a_value_loses_nothing)
{
    expect_requests(
        APP_REDIS,
        PACKETS(">*2\r\n$4\r\nECHO\r\n$6\r\nab", "}cd", ">ef\r\n", "<$6\r\na", "{bcdef\r\n"),
        "ECHO ab... [ECHO] ok\n");
}

UNIT_TEST(a_join_skips_to_a_command_and_pairs_after_two_turns)
{
    struct conversation_summary summary = expect_recognised(
        false, PACKETS(">2\r\n", ">" GET, "<:1\r\n", ">" GET, "<:1\r\n", ">" GET, "<:1\r\n"),
        "GET k [GET] unpaired\nGET k [GET] unpaired\nGET k [GET] ok\n");
    assert_int_equal(summary.skipped[SIDE_CLIENT], 3);
}

UNIT_TEST(inline_commands_are_told_from_other_protocols)
{
    expect_recognised(true, PACKETS(">set k 1\r\n", "<+OK\r\n"), "set k 1 [SET] ok\n");
    expect_recognised(true, PACKETS(">set k 0 0 1\r\nx\r\n", "<STORED\r\n"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pipelined_commands_get_their_own_answers),
        cmocka_unit_test(an_error_inside_exec_fails_it),
        cmocka_unit_test(pushes_answer_nothing),
        cmocka_unit_test(a_client_can_turn_answers_off),
        cmocka_unit_test(monitor_and_replication_end_the_decoding),
        cmocka_unit_test(secrets_are_hidden),
        cmocka_unit_test(a_mistyped_command_hides_its_password_without_an_answer),
        cmocka_unit_test(a_gap_in_a_value_loses_nothing),
        cmocka_unit_test(a_join_skips_to_a_command_and_pairs_after_two_turns),
        cmocka_unit_test(inline_commands_are_told_from_other_protocols),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
