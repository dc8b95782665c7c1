#include "unit.h"

#include "spliced/wire/diagnosis.h"

static void assert_verdict(const struct diagnosis *diagnosis, const char *party, const char *words)
{
    AUTO_TEXT struct text out = {0};
    diagnosis_explain(diagnosis, &out);
    assert_string_equal(waits_for_word(diagnosis_verdict(diagnosis)), party);
    if (!strstr(text_string(&out), words))
        fail_msg("\"%s\" lacks \"%s\"", text_string(&out), words);
}

UNIT_TEST(a_slow_answer_matters_only_in_a_short_life)
{
    struct diagnosis diagnosis = {.age = 2 * SECOND, .response = {1, SECOND, SECOND, 0}};
    assert_verdict(&diagnosis, "server", "one answer took 1.0 s");
    diagnosis.age = diagnosis.idle = HOUR;
    assert_verdict(&diagnosis, "nobody", "Nobody");
    assert_verdict(&(struct diagnosis){0}, "nobody", "Nobody");
}

UNIT_TEST(a_distant_server_is_not_a_slow_one)
{
    struct diagnosis diagnosis = {
        .age = 10 * SECOND,
        .response = {100, 9 * SECOND, 95 * MILLISECOND, 0},
        .legs[SIDE_SERVER] = {true, 80000, 80000},
    };
    assert_verdict(&diagnosis, "server-network", "A round trip takes 80 ms");
    diagnosis.legs[SIDE_SERVER].min_rtt_microseconds = 1000;
    assert_verdict(&diagnosis, "server", "100 answers took 90 ms on average");
}

UNIT_TEST(a_little_loss_does_not_excuse_a_slow_server)
{
    struct diagnosis diagnosis = {
        .age = 21 * SECOND,
        .response = {10, 20 * SECOND, 2 * SECOND, 0},
        .legs[SIDE_SERVER] = {true, 500, 500, 10, 1, 1000, 50, 600 * MILLISECOND, 0},
    };
    assert_verdict(&diagnosis, "server", "50 of 1000 packets received came out of order");
}

UNIT_TEST(the_kernel_tells_a_full_link_from_a_slow_reader)
{
    struct diagnosis diagnosis = {.age = 10 * SECOND, .blocked[SIDE_CLIENT] = 9 * SECOND};
    assert_verdict(&diagnosis, "client", "slow to read");
    diagnosis.legs[SIDE_CLIENT] = (struct leg_facts){.is_known = true, .sending = 10 * SECOND};
    assert_verdict(&diagnosis, "client-network", "no more bytes for 9.0 s");
    diagnosis.legs[SIDE_CLIENT].window_full = 9 * SECOND;
    assert_verdict(&diagnosis, "client", "about 9.0 s of the connection's 10 s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_answer_matters_only_in_a_short_life),
        cmocka_unit_test(a_distant_server_is_not_a_slow_one),
        cmocka_unit_test(a_little_loss_does_not_excuse_a_slow_server),
        cmocka_unit_test(the_kernel_tells_a_full_link_from_a_slow_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
