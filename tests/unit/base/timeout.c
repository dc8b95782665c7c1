#include "unit.h"

#include "spliced/base/timeout.h"

static struct pause_log pauses;
static struct ev_loop *loop;

static int set_up(UNUSED void **state)
{
    loop = ev_loop_new(0);
    pause_log_init(&pauses, loop);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    ev_loop_destroy(loop);
    return 0;
}

// The real clock advances during a test, so the tests use hours to make that negligible.
static void assert_about(nanoseconds actual, nanoseconds expected)
{
    assert_in_range(actual, expected - 10 * MINUTE, expected + 10 * MINUTE);
}

UNIT_TEST(only_the_part_of_a_pause_within_the_wait_puts_it_off)
{
    nanoseconds now = clock_now();
    pause_log_add(loop, now - 9 * HOUR, now - 8 * HOUR);
    pause_log_add(loop, now - 6 * HOUR, now - 4 * HOUR);
    pause_log_add(loop, now - 3 * HOUR, now - HOUR);
    assert_about(running_time_since(loop, now - 5 * HOUR), 2 * HOUR);
    assert_about(timeout_left(loop, now - 5 * HOUR, now - 2 * HOUR), HOUR);
    assert_true(timeout_left(loop, now, DURATION_OFF) == DURATION_OFF);
}

UNIT_TEST(a_late_timeout_gets_one_grace)
{
    nanoseconds now = clock_now();
    nanoseconds grace = timeout_left(loop, now - 2 * SECOND, now - SECOND);
    assert_in_range(grace, 1, SECOND);
    ev_sleep(to_seconds(2 * grace));
    assert_int_equal(timeout_left(loop, now - 2 * SECOND, now - SECOND), 0);
}

UNIT_TEST(many_pauses_keep_their_sum_and_the_latest_stays_exact)
{
    nanoseconds now = clock_now();
    for (nanoseconds ago = 4000 * HOUR; ago > 0; ago -= 4 * HOUR)
        pause_log_add(loop, now - ago, now - ago + HOUR);
    assert_about(running_time_since(loop, now - 4000 * HOUR), 3000 * HOUR);
    assert_about(running_time_since(loop, now - 4 * HOUR), 3 * HOUR);
    assert_about(running_time_since(loop, now - 3 * HOUR), 3 * HOUR);
}

#define WITH_LOOP(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LOOP(only_the_part_of_a_pause_within_the_wait_puts_it_off),
        WITH_LOOP(a_late_timeout_gets_one_grace),
        WITH_LOOP(many_pauses_keep_their_sum_and_the_latest_stays_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
