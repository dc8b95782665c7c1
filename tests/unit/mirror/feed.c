#include "rig.h"

#include <pthread.h>

#include "mirror/sink.h"

UNIT_TEST(copied_and_spliced_bytes_keep_their_order)
{
    rig_start(MIRROR_FILE, MIRROR_RAW);
    rig_whole_flow(1, sizeof(rig.stream));
    assert_int_equal(rig_finish().bytes, sizeof(rig.stream));
    rig_load("");
    expect_stream(sizeof(rig.stream));
}

UNIT_TEST(the_ring_takes_what_the_staging_pipe_will_not)
{
    rig_start_with_reader(MIRROR_RAW);
    rig_whole_flow(1, sizeof(rig.stream));
    assert_int_equal(rig_finish().dropped_bytes, 0);
    expect_stream(sizeof(rig.stream));
}

UNIT_TEST(a_large_relay_pipe_is_mirrored_whole)
{
    size_t length = 256 * KIB - 5;
    if (pipe_ends_grow(&rig.relay, length, PIPE_BUFFER) < length)
        skip();
    rig.selection.first = length + 100 * KIB;
    rig_start(MIRROR_FILE, MIRROR_RAW);
    struct mirror_flow *flow = rig_flow(1);
    for (size_t i = 0; i < 3; i++)
        rig_splice(flow, i * length, length);
    rig_end(flow);
    assert_int_equal(rig_finish().dropped_bytes, 0);
    rig_load("");
    expect_stream(length + 100 * KIB);
}

UNIT_TEST(a_small_scratch_pipe_leaves_a_gap_and_the_relay_pipe_untouched)
{
    // The relay's pipe also holds a trailer, which the mirror is not told of. If the mirror took
    // bytes out and put them back, they would end up behind the trailer.
    static uint8_t relayed[4 * MIB];
    const size_t scratch_size = rig.relay.capacity; // both pipes start at the default size
    const size_t length = 3 * scratch_size;
    const size_t with_trailer = length + 100;
    if (pipe_ends_grow(&rig.relay, with_trailer, PIPE_BUFFER) < with_trailer)
        skip();
    struct failure failure;
    rig.conf.format = MIRROR_HEX;
    assert_int_equal(mirror_sink_open(&rig.conf, 1, &rig.sink, &failure), 0);
    struct mirror_flow *flow = rig_flow(1);
    assert_int_equal(write(rig.relay.write_fd, rig.stream, with_trailer), with_trailer);
    // Understating the capacity keeps the scratch pipe small, as a used-up quota would.
    mirror_flow_spliced(flow, SIDE_CLIENT, 0, rig.relay.read_fd, scratch_size, length);
    assert_int_equal(read(rig.relay.read_fd, relayed, sizeof(relayed)), with_trailer);
    assert_int_equal(memcmp(relayed, rig.stream, with_trailer), 0);
    assert_int_equal(rig.sink->drop_cause, DROP_SMALL_PIPE);
    assert_int_equal(rig.sink->queues[0].overflowed_at, 0);

    rig_splice(flow, length, 10);
    rig_end(flow);
    mirror_sink_commit(rig.sink, &rig.conf);
    struct mirror_totals totals = rig_finish();
    assert_int_equal(totals.bytes, scratch_size + 10);
    assert_int_equal(totals.dropped_bytes, length - scratch_size);
    rig_load("");
    assert_int_equal(count_seen("Z gap ", "offset="), scratch_size);
    assert_int_equal(count_seen("Z gap ", "length="), length - scratch_size);
}

UNIT_TEST(every_lost_byte_is_counted_and_shown_even_at_a_flows_ends)
{
    rig.conf.buffer = 256 * KIB;
    rig_start_with_reader(MIRROR_HEX);
    rig_whole_flow(1, sizeof(rig.stream));
    rig_whole_flow(2, sizeof(rig.stream));
    struct mirror_totals totals = rig_finish();
    assert_true(totals.dropped_bytes > sizeof(rig.stream));
    assert_int_equal(totals.bytes + totals.dropped_bytes, 2 * sizeof(rig.stream));
    assert_int_equal(count_seen("Z data ", "length="), totals.bytes);
    assert_int_equal(count_seen("Z gap ", "length="), totals.dropped_bytes);
    assert_int_equal(count_seen("Z open ", NULL), 2);
    assert_int_equal(count_seen("Z finish ", NULL), 4);
    assert_int_equal(count_seen("reason=done reset=none", "client_bytes="), 2 * sizeof(rig.stream));
}

UNIT_TEST(after_an_overflow_streams_are_staged_but_not_copied)
{
    const size_t piece = 32 * KIB;
    struct failure failure;
    rig.conf.format = MIRROR_RAW;
    rig.conf.buffer = 128 * KIB;
    // Until the commit, the writer takes nothing.
    assert_int_equal(mirror_sink_open(&rig.conf, 1, &rig.sink, &failure), 0);
    struct worker_queue *queue = &rig.sink->queues[0];
    struct mirror_flow *flow = rig_flow(1);
    size_t sent = 0;
    for (; !queue->overflowed_at && sent < 2 * MIB; sent += piece)
        rig_splice(flow, sent, piece);
    uint64_t lost = mirror_sink_totals(rig.sink).dropped_bytes;
    assert_in_range(lost, 1, piece);

    rig.sink->budget.limit = MIB;
    queue->overflowed_at = clock_wall();
    rig_splice(flow, sent, piece);
    rig_splice(flow, sent + piece, 100);
    assert_int_equal(mirror_sink_totals(rig.sink).dropped_bytes, lost + piece);
    queue->overflowed_at -= SECOND;
    rig_splice(flow, sent + piece + 100, piece);
    rig_end(flow);
    mirror_sink_commit(rig.sink, &rig.conf);
    assert_int_equal(rig_finish().bytes, sent - lost + piece + 100);
}

UNIT_TEST(after_an_overflow_what_the_staging_pipe_takes_is_whole)
{
    struct failure failure;
    rig.conf.format = MIRROR_RAW;
    assert_int_equal(mirror_sink_open(&rig.conf, 1, &rig.sink, &failure), 0);
    struct mirror_flow *flow = rig_flow(1);
    for (size_t sent = 0; sent < 2 * MIB; sent += 40 * KIB) {
        rig.sink->queues[0].overflowed_at = clock_wall();
        rig_splice(flow, sent, 40 * KIB);
    }
    rig_end(flow);
    mirror_sink_commit(rig.sink, &rig.conf);
    size_t written = (size_t)rig_finish().bytes;
    assert_in_range(written, 1, MIB);
    rig_load("");
    expect_stream(written);
}

UNIT_TEST(closed_flows_do_not_pile_up_behind_a_stalled_reader)
{
    const size_t flows = 50000;
    rig.conf.buffer = 256 * KIB;
    rig_start_with_reader(MIRROR_TEXT);
    for (size_t id = 0; id < flows; id++)
        rig_whole_flow(id, 10);
    struct mirror_totals totals = rig_finish();
    assert_int_equal(totals.bytes + totals.dropped_bytes, flows * 10);
    assert_in_range(count_seen("Z open ", NULL), 1000, flows / 4);
    assert_int_equal(count_seen("Z open ", NULL), count_seen("Z close ", NULL));
}

static void *feed_from_second_worker(void *feeder)
{
    struct mirror_identity identity = {.id = 2, .listener = "", .server = "", .offsets = {9, 0}};
    identity.client.family = identity.local.family = AF_UNIX;
    struct mirror_flow *flow = mirror_flow_open(rig.sink, feeder, &rig.selection, &identity);
    for (size_t offset = 0; offset < MIB; offset += 64)
        mirror_flow_copied(flow, SIDE_SERVER, offset, rig.stream + offset, 64, clock_wall());
    mirror_flow_close(flow, "timeout", CAPTURE_RESET_NONE);
    return NULL;
}

UNIT_TEST(workers_feed_side_by_side)
{
    struct mirror_feeder *feeder;
    pthread_t thread;
    rig_start(MIRROR_FILE, MIRROR_TEXT);
    assert_int_equal(mirror_feeder_open(1, ev_default_loop(0), &feeder), 0);
    assert_int_equal(pthread_create(&thread, NULL, feed_from_second_worker, feeder), 0);
    rig_whole_flow(1, MIB);
    pthread_join(thread, NULL);
    mirror_feeder_close(feeder);
    WAIT_UNTIL(mirror_sink_totals(rig.sink).bytes == 2 * MIB);
    rig_finish();
    rig_load("");
    assert_int_equal(count_seen("Z gap ", NULL), 0);
    assert_int_equal(count_seen("Z open id=2 ", "client_offset="), 9);
    assert_int_equal(count_seen("Z close id=2 reason=timeout reset=proxy", "server_bytes="), MIB);
}

UNIT_TEST(a_sample_is_near_its_share)
{
    struct endpoint client = {.family = AF_UNIX};
    unsigned taken = 0;
    rig.selection.sample = SAMPLE_ALL / 100;
    for (uint64_t id = 0; id < 100000; id++)
        taken += mirror_selects(&rig.selection, id, &client);
    assert_in_range(taken, 900, 1100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(copied_and_spliced_bytes_keep_their_order),
        RIG_TEST(the_ring_takes_what_the_staging_pipe_will_not),
        RIG_TEST(a_large_relay_pipe_is_mirrored_whole),
        RIG_TEST(a_small_scratch_pipe_leaves_a_gap_and_the_relay_pipe_untouched),
        RIG_TEST(every_lost_byte_is_counted_and_shown_even_at_a_flows_ends),
        RIG_TEST(after_an_overflow_streams_are_staged_but_not_copied),
        RIG_TEST(after_an_overflow_what_the_staging_pipe_takes_is_whole),
        RIG_TEST(closed_flows_do_not_pile_up_behind_a_stalled_reader),
        RIG_TEST(workers_feed_side_by_side),
        RIG_TEST(a_sample_is_near_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
