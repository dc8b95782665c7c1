// The gate, and how `bandwidth` uses it.
#include "relay/stream/gate.h"

#include "relay/stream/bandwidth.h"
#include "relay/stream/extra_state.h"
#include "unit.h"

#define NOW (100 * SECOND)

UNIT_TEST(a_zeroed_gate_is_open)
{
    struct gate gate = {0};
    assert_true(gate_allows_read(&gate));
    assert_true(gate_allows_write(&gate));
}

UNIT_TEST(bandwidth_stops_reads_and_the_kernel_path_stops_writes_too)
{
    struct gate gate = {0};
    gate_close(&gate, GATE_BANDWIDTH, NOW);
    assert_false(gate_allows_read(&gate));
    assert_true(gate_allows_write(&gate));

    gate = (struct gate){0};
    gate_close(&gate, GATE_KERNEL, NOW);
    assert_false(gate_allows_read(&gate));
    assert_false(gate_allows_write(&gate));
}

UNIT_TEST(a_gate_opens_at_its_time_and_not_before)
{
    struct gate gate = {0};
    gate_close(&gate, GATE_KERNEL, NOW);
    gate_open_if_due(&gate, NOW - 1);
    assert_false(gate_allows_read(&gate));
    gate_open_if_due(&gate, NOW);
    assert_true(gate_allows_read(&gate));
    assert_true(gate_allows_write(&gate));
}

UNIT_TEST(a_reason_shortens_only_its_own_pause)
{
    struct gate gate = {0};
    gate_close(&gate, GATE_KERNEL, NOW + 2);
    gate_close(&gate, GATE_KERNEL, NOW + 1);
    assert_int_equal(gate_paused_until(&gate), NOW + 1);
    gate_close(&gate, GATE_BANDWIDTH, NOW);
    assert_int_equal(gate_paused_until(&gate), NOW + 1);
    assert_int_equal(gate.reasons, GATE_KERNEL | GATE_BANDWIDTH);
}

UNIT_TEST(the_saved_time_is_the_end_of_the_pause_or_zero)
{
    struct gate gate = {0};
    gate_close(&gate, GATE_BANDWIDTH, NOW);
    assert_int_equal(gate_paused_until(&gate), NOW);
    gate_open_if_due(&gate, NOW);
    assert_int_equal(gate_paused_until(&gate), 0);
}

UNIT_TEST(a_restored_gate_is_closed_only_for_a_future_time_and_for_a_minute_at_most)
{
    assert_int_equal(gate_restore(GATE_KERNEL, 0, NOW).reasons, 0);
    assert_int_equal(gate_restore(GATE_KERNEL, NOW, NOW).reasons, 0);
    assert_int_equal(gate_restore(GATE_KERNEL, NOW + 1, NOW).reasons, GATE_KERNEL);
    assert_int_equal(gate_restore(GATE_BANDWIDTH, NOW + 1, NOW).until, NOW + 1);
    assert_int_equal(gate_restore(GATE_BANDWIDTH, NOW + DAY, NOW).until, NOW + MINUTE);
}

UNIT_TEST(bandwidth_adds_up_reads_made_while_the_gate_is_open)
{
    struct relay_extra extra = {0};
    struct relay relay = {.conf = &(struct relay_conf){.bandwidth = 1000}, .extra = &extra};
    // A byte costs 1 ms, and an idle direction has 20 ms of credit.
    bandwidth_note_read(&relay, SIDE_CLIENT, 15, NOW);
    assert_true(relay_may_read(&relay, SIDE_CLIENT));
    bandwidth_note_read(&relay, SIDE_CLIENT, 15, NOW);
    assert_false(relay_may_read(&relay, SIDE_CLIENT));
    assert_int_equal(gate_paused_until(&extra.gates[SIDE_CLIENT]), NOW + 10 * MILLISECOND);
    assert_true(relay_may_read(&relay, SIDE_SERVER));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zeroed_gate_is_open),
        cmocka_unit_test(bandwidth_stops_reads_and_the_kernel_path_stops_writes_too),
        cmocka_unit_test(a_gate_opens_at_its_time_and_not_before),
        cmocka_unit_test(a_reason_shortens_only_its_own_pause),
        cmocka_unit_test(the_saved_time_is_the_end_of_the_pause_or_zero),
        cmocka_unit_test(a_restored_gate_is_closed_only_for_a_future_time_and_for_a_minute_at_most),
        cmocka_unit_test(bandwidth_adds_up_reads_made_while_the_gate_is_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
