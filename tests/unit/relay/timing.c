#include "spliced/relay/stream/timing.h"

#include "unit.h"

static nanoseconds kept_of(nanoseconds awaited)
{
    struct relay relay = {0};
    struct diagnosis diagnosis = {.response.awaited = awaited};
    bool is_answer_due;
    relay_restore_timing(&relay, &diagnosis, false);
    relay_save_timing(&relay, &diagnosis, &is_answer_due);
    return diagnosis.response.awaited;
}

UNIT_TEST(a_wait_for_an_answer_is_kept_for_up_to_15_hours)
{
    const nanoseconds waits[] = {
        0, 10 * MILLISECOND, 99990 * MILLISECOND, 100 * SECOND, 720 * SECOND, 54000 * SECOND};
    for (size_t i = 0; i < ARRAY_LENGTH(waits); i++)
        assert_int_equal(kept_of(waits[i]), waits[i]);
    assert_true(kept_of(1000000 * SECOND) > 54000 * SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_for_an_answer_is_kept_for_up_to_15_hours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
