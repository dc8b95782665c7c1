#include "rig.h"

#include <signal.h>
#include <sys/ioctl.h>

#include "mirror/destination.h"

static size_t unread(void)
{
    int count = 0;
    assert_int_equal(ioctl(rig.reader, FIONREAD, &count), 0);
    return (size_t)count;
}

static void wait_until_counted(uint64_t total)
{
    WAIT_UNTIL(mirror_sink_totals(rig.sink).bytes + mirror_sink_totals(rig.sink).dropped_bytes ==
               total);
}

UNIT_TEST(a_late_reader_sees_what_it_missed_as_a_gap)
{
    rig_start(MIRROR_PIPE, MIRROR_TEXT);
    struct mirror_flow *flow = rig_flow(1);
    rig_send(flow, MIB);
    WAIT_UNTIL(mirror_sink_totals(rig.sink).dropped_bytes == MIB);
    rig_open_reader("");
    WAIT_UNTIL(rig_read() > 0);
    rig_splice(flow, MIB, 100);
    rig_end(flow);
    assert_int_equal(rig_finish().bytes, 100);
    assert_int_equal(count_seen("Z gap id=1 sender=client offset=0", "length="), MIB);
}

UNIT_TEST(the_next_reader_gets_nothing_of_a_block_that_the_last_one_left)
{
    rig_start_with_reader(MIRROR_PCAPNG);
    struct mirror_flow *flow = rig_flow(1);
    rig_send(flow, 2 * MIB);
    char start[1001];
    WAIT_UNTIL(unread() > sizeof(start));
    assert_int_equal(read(rig.reader, start, sizeof(start)), sizeof(start));
    close_fd(&rig.reader);
    wait_until_counted(2 * MIB);

    rig_open_reader("");
    WAIT_UNTIL(rig_read() > 0);
    rig_copy(flow, 2 * MIB, 100);
    rig_end(flow);
    rig_finish();
    expect_whole_blocks();
    assert_int_equal(count_seen("spliced open id=1 ", NULL), 1);
    assert_int_equal(count_seen("spliced close id=1 ", NULL), 1);
}

// Runs without a writer thread, so that the next reader can come before the next attach.
UNIT_TEST(what_a_reader_left_is_gone_as_soon_as_its_leaving_is_known)
{
    struct destination fifo = DESTINATION_NONE;
    struct failure failure;
    signal(SIGPIPE, SIG_IGN);
    rig.conf.kind = MIRROR_PIPE;
    assert_int_equal(destination_open(&fifo, &rig.conf, -1, &failure), 0);
    assert_int_equal(write(rig.relay.write_fd, "more", 4), 4);
    rig_open_reader("");
    enum {
        BY_LOOKING,
        BY_WRITING,
        BY_SPLICING
    };
    for (int way = BY_LOOKING; way <= BY_SPLICING; way++) {
        assert_int_equal(fifo.kind->attach(&fifo), 0);
        assert_int_equal(fifo.kind->write(&fifo, "left", 4), 4);
        close_fd(&rig.reader);
        if (way == BY_LOOKING)
            assert_false(fifo.kind->is_intact(&fifo));
        else if (way == BY_WRITING)
            assert_int_equal(fifo.kind->write(&fifo, "more", 4), -EPIPE);
        else
            assert_int_equal(fifo.kind->splice(&fifo, rig.relay.read_fd, 4), -EPIPE);
        rig_open_reader("");
        assert_int_equal(unread(), 0);
    }
    destination_close(&fifo);
    signal(SIGPIPE, SIG_DFL);
}

UNIT_TEST(a_reader_replaced_between_two_captures_gets_nothing_of_the_first)
{
    struct destination fifo = DESTINATION_NONE;
    struct failure failure;
    rig.conf.kind = MIRROR_PIPE;
    assert_int_equal(destination_open(&fifo, &rig.conf, -1, &failure), 0);
    rig_open_reader("");
    assert_int_equal(fifo.kind->attach(&fifo), 0);
    assert_int_equal(fifo.kind->write(&fifo, "left", 4), 4);
    rig_open_reader("");
    assert_int_equal(fifo.kind->attach(&fifo), 0);
    assert_int_equal(unread(), 0);
    destination_close(&fifo);
}

UNIT_TEST(a_reader_replaced_with_no_pause_is_noticed)
{
    rig_start_with_reader(MIRROR_PCAPNG);
    struct mirror_flow *flow = rig_flow(1);
    rig_copy(flow, 0, 4 * KIB);
    wait_until_counted(4 * KIB);
    int last = take_fd(&rig.reader);
    rig_open_reader("");
    close(last);
    WAIT_UNTIL(unread() > 0 && unread() < KIB);
    rig_end(flow);
    rig_finish();
    expect_whole_blocks();
    assert_int_equal(count_seen("spliced open id=1 ", "client_offset="), 4 * KIB);
}

UNIT_TEST(a_reader_that_stalls_for_good_delays_no_exit_and_finds_whole_blocks)
{
    rig_start_with_reader(MIRROR_PCAPNG);
    rig_whole_flow(1, 2 * MIB);
    WAIT_UNTIL(unread() > KIB);
    rig_close_by(clock_now() + 50 * MILLISECOND);
    assert_in_range(rig_read(), KIB, 2 * MIB);
    expect_whole_blocks();
    char byte;
    assert_int_equal(read(rig.reader, &byte, 1), 0);
}

UNIT_TEST(only_one_sink_writes_to_a_reader)
{
    rig_start_with_reader(MIRROR_TEXT);
    WAIT_UNTIL(rig_read() > 0);
    struct mirror_sink *first = rig.sink;
    rig_start(MIRROR_PIPE, MIRROR_TEXT);
    rig_whole_flow(1, 100);
    assert_int_equal(rig_finish().dropped_bytes, 100);
    assert_int_equal(count_seen("\n", NULL), 1);
    rig.sink = first;
}

UNIT_TEST(a_file_is_not_taken_for_a_fifo)
{
    struct failure failure;
    rig_start(MIRROR_FILE, MIRROR_TEXT);
    rig_finish();
    rig.conf.kind = MIRROR_PIPE;
    assert_int_equal(mirror_sink_open(&rig.conf, 1, &rig.sink, &failure), -EEXIST);
    assert_non_null(strstr(failure.message, "not a FIFO"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_late_reader_sees_what_it_missed_as_a_gap),
        RIG_TEST(the_next_reader_gets_nothing_of_a_block_that_the_last_one_left),
        RIG_TEST(what_a_reader_left_is_gone_as_soon_as_its_leaving_is_known),
        RIG_TEST(a_reader_replaced_between_two_captures_gets_nothing_of_the_first),
        RIG_TEST(a_reader_replaced_with_no_pause_is_noticed),
        RIG_TEST(a_reader_that_stalls_for_good_delays_no_exit_and_finds_whole_blocks),
        RIG_TEST(only_one_sink_writes_to_a_reader),
        RIG_TEST(a_file_is_not_taken_for_a_fifo),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
