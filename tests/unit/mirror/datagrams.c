#include "rig.h"

static const struct mirror_identity session = {.kind = CAPTURE_SESSION,
                                               .id = 7,
                                               .listener = "front",
                                               .server = "back",
                                               .client = {.family = AF_INET, .port = 4000},
                                               .local = {.family = AF_INET, .port = 53},
                                               .server_port = 53};

static struct mirror_flow *open_flow(enum capture_flow_kind kind)
{
    struct mirror_identity identity = session;
    identity.kind = kind;
    struct mirror_flow *flow = mirror_flow_open(rig.sink, rig.feeder, &rig.selection, &identity);
    assert_non_null(flow);
    return flow;
}

static void send_datagram(struct mirror_flow *flow, size_t length)
{
    mirror_flow_datagram(flow, SIDE_CLIENT, rig.stream, length);
}

static void end(struct mirror_flow *flow)
{
    mirror_flow_close(flow, "idle-timeout", CAPTURE_RESET_PROXY);
}

// Until the commit, the writer takes nothing.
static void open_stalled(enum mirror_format format)
{
    struct failure failure;
    rig.conf.format = format;
    rig.conf.buffer = 64 * KIB;
    assert_int_equal(mirror_sink_open(&rig.conf, 1, &rig.sink, &failure), 0);
}

UNIT_TEST(datagrams_of_any_size_stay_whole)
{
    static const size_t lengths[] = {0, 1, 40000, 40000, 65507, 0, 65527, 3};
    rig_start(MIRROR_FILE, MIRROR_HEX);
    struct mirror_flow *flow = open_flow(CAPTURE_SESSION);
    for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++)
        send_datagram(flow, lengths[i]);
    end(flow);
    assert_int_equal(rig_finish().dropped_bytes, 0);
    rig_load("");
    assert_int_equal(count_seen("Z data ", NULL), ARRAY_LENGTH(lengths));
    assert_int_equal(count_seen(" length=0\n", NULL), 2);
    assert_int_equal(count_seen(" length=40000\n  00000000 ", NULL), 2);
    assert_int_equal(count_seen(" offset=145508 length=65527\n", NULL), 1);
    assert_int_equal(count_seen(" transport=udp\n", NULL), 1);
    assert_int_equal(count_seen("reason=idle-timeout client_bytes=211038 server_bytes=0\n", NULL),
                     1);
}

UNIT_TEST(a_full_buffer_loses_whole_datagrams_and_shows_how_many)
{
    open_stalled(MIRROR_HEX);
    struct mirror_flow *flow = open_flow(CAPTURE_SESSION);
    for (int i = 0; i < 5; i++)
        send_datagram(flow, 40000);
    send_datagram(flow, 10);
    end(flow);
    mirror_sink_commit(rig.sink, &rig.conf);
    struct mirror_totals totals = rig_finish();
    assert_int_equal(totals.bytes, 2 * 40000 + 10);
    assert_int_equal(totals.dropped_bytes, 3 * 40000);
    rig_load("");
    assert_int_equal(count_seen("Z data ", NULL), 3);
    assert_int_equal(
        count_seen("gap id=7 sender=client offset=80000 length=120000 datagrams=3\n", NULL), 1);
}

UNIT_TEST(lost_empty_datagrams_are_a_gap_too)
{
    open_stalled(MIRROR_TEXT);
    struct mirror_flow *flow = open_flow(CAPTURE_SESSION);
    for (int i = 0; i < 5000; i++)
        send_datagram(flow, 0);
    end(flow);
    mirror_sink_commit(rig.sink, &rig.conf);
    rig_finish();
    rig_load("");
    assert_int_equal(count_seen("Z gap ", NULL), 1);
    assert_int_equal(count_seen("Z data ", NULL) + count_seen("Z gap ", "datagrams="), 5000);
}

UNIT_TEST(first_takes_each_datagram_that_starts_within_it)
{
    rig.selection.first = 11;
    rig_start(MIRROR_FILE, MIRROR_RAW);
    struct mirror_flow *flow = open_flow(CAPTURE_SESSION);
    for (size_t at = 0; at < 50; at += 10)
        mirror_flow_datagram(flow, SIDE_CLIENT, rig.stream + at, 10);
    end(flow);
    assert_int_equal(rig_finish().dropped_bytes, 0);
    rig_load("");
    expect_stream(20);
}

UNIT_TEST(a_datagram_over_max_size_gets_a_file_of_its_own)
{
    rig.conf.max_size = 4 * KIB;
    rig_start(MIRROR_FILE, MIRROR_PCAPNG);
    struct mirror_flow *flow = open_flow(CAPTURE_SESSION);
    send_datagram(flow, 10);
    send_datagram(flow, 9000);
    end(flow);
    assert_int_equal(rig_finish().bytes, 9010);
    rig_load(".000002");
    expect_whole_blocks();
    assert_int_equal(count_seen("spliced open id=7 ", "client_offset="), 10);
    assert_int_equal(count_seen("offset=10 length=9000 listener=front server=back", NULL), 1);
    assert_non_null(memmem(rig.seen.data, rig.seen.length, rig.stream, 9000));
}

UNIT_TEST(a_new_reader_sees_what_it_missed)
{
    rig_start(MIRROR_PIPE, MIRROR_TEXT);
    struct mirror_flow *flow = open_flow(CAPTURE_SESSION);
    send_datagram(flow, 10);
    send_datagram(flow, 0);
    WAIT_UNTIL(mirror_sink_totals(rig.sink).dropped_bytes == 10);
    rig_open_reader("");
    WAIT_UNTIL(rig_read() > 0);
    send_datagram(flow, 5);
    end(flow);
    rig_finish();
    assert_int_equal(count_seen("Z open ", NULL), 1);
    assert_int_equal(count_seen("Z gap ", "length="), 10);
    assert_int_equal(count_seen("Z gap ", "datagrams=") + count_seen("Z data ", NULL), 3);
}

UNIT_TEST(a_one_way_datagram_is_one_event)
{
    open_stalled(MIRROR_HEX);
    for (int i = 0; i < 3; i++) {
        struct mirror_flow *flow = open_flow(CAPTURE_ONE_WAY);
        send_datagram(flow, 40000);
        end(flow);
    }
    mirror_sink_commit(rig.sink, &rig.conf);
    rig_finish();
    rig_load("");
    assert_int_equal(count_seen("\n2", NULL), 3);
    assert_int_equal(
        count_seen("Z data listener=front server=back client=0.0.0.0:4000 ", "length="), 80000);
    assert_int_equal(count_seen("Z gap listener=front ", "datagrams="), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(datagrams_of_any_size_stay_whole),
        RIG_TEST(a_full_buffer_loses_whole_datagrams_and_shows_how_many),
        RIG_TEST(lost_empty_datagrams_are_a_gap_too),
        RIG_TEST(first_takes_each_datagram_that_starts_within_it),
        RIG_TEST(a_datagram_over_max_size_gets_a_file_of_its_own),
        RIG_TEST(a_new_reader_sees_what_it_missed),
        RIG_TEST(a_one_way_datagram_is_one_event),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
