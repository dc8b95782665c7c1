// Writes UDP flows as a mirror does, and reads them back.
#include "unit.h"

#include <inttypes.h>

#include "ctl/capture/udp_tracker.h"
#include "spliced/wire/capture/pcapng.h"

static const char payload[CAPTURE_DATAGRAM_LONGEST];

// All have the same two ends, and the server has VXLAN's port.
static struct capture_flow join(struct text *file, enum capture_flow_kind kind, uint64_t id)
{
    struct capture_flow flow = {
        .kind = kind,
        .id = id,
        .listener = "front",
        .server = "back",
        .client = {.ip = {[10] = 0xff, 0xff, 1}, .family = AF_INET, .port = 9},
        .local = {.ip = {[10] = 0xff, 0xff, 2}, .family = AF_INET},
        .server_port = 6081,
        .is_taken = {true, true}};
    if (file->length == 0)
        capture_pcapng.add_header(file);
    capture_join(&capture_pcapng, file, &flow, 0, 0);
    return flow;
}

// Each lost datagram had 100 bytes. CAPTURE_DATA shows only those.
static void add(struct text *file, struct capture_flow *flow, enum capture_event_kind kind,
                enum side sender, size_t length, uint64_t lost)
{
    capture_add(&capture_pcapng, file, flow,
                &(struct capture_event){.kind = kind,
                                        .sender = sender,
                                        .offset = flow->offsets[sender] + 100 * lost,
                                        .number = flow->datagrams[sender] + lost,
                                        .bytes = payload,
                                        .length = length,
                                        .reason = "done"});
}

// Notes an event as, for example, 0c5: flow 0, client, 5 bytes.
static void note(void *context, const struct flow_event *event)
{
    const struct flow *flow = event->flow;
    if (event->kind == FLOW_DATA || event->kind == FLOW_GAP)
        text_printf(context, "%" PRIu64 "%c%s%" PRIu64 " ", flow->number,
                    side_word(event->sender)[0], event->kind == FLOW_GAP ? "-" : "", event->length);
    if (event->kind == FLOW_END)
        text_printf(context, "[%" PRIu64 " id=%" PRIu64 " %s %s lost=%" PRIu64 "] ", flow->number,
                    flow->id, flow->server ? flow->server : "-",
                    flow->ending == FLOW_FORGOTTEN ? "forgotten"
                    : flow->reason                 ? flow->reason
                                                   : "open",
                    flow->datagrams[SIDE_CLIENT].dropped + flow->datagrams[SIDE_SERVER].dropped);
}

static void expect(const struct text *file, bool has_event_blocks, const char *expected)
{
    AUTO_TEXT struct text seen = {0};
    struct udp_tracker tracker;
    udp_tracker_init(&tracker, 2, note, &seen);
    struct block_parser parser = {0};
    for (size_t at = 0; at < file->length;) {
        struct packet packet;
        struct failure failure;
        struct dissection found;
        ssize_t size = block_parse(&parser, (struct bytes){file->data + at, file->length - at},
                                   &packet, &failure);
        assert_true(size > 0);
        at += (size_t)size;
        if (!packet.frame.data || (packet.is_event && !has_event_blocks))
            continue;
        assert_int_equal(segment_parse(&packet, &found), SEGMENT_UDP);
        assert_int_equal(udp_tracker_add(&tracker, &packet, &found.segment, -1), 0);
    }
    udp_tracker_finish(&tracker);
    assert_string_equal(text_string(&seen), expected);
}

UNIT_TEST(sessions_with_the_same_ends_are_told_apart_even_without_event_blocks)
{
    AUTO_TEXT struct text file = {0};
    struct capture_flow one = join(&file, CAPTURE_SESSION, 7);
    struct capture_flow other = join(&file, CAPTURE_SESSION, 8);
    add(&file, &one, CAPTURE_DATAGRAM, SIDE_CLIENT, 0, 0);
    add(&file, &other, CAPTURE_DATAGRAM, SIDE_CLIENT, 65507, 0);
    add(&file, &other, CAPTURE_DATAGRAM, SIDE_SERVER, 65527, 0);
    add(&file, &one, CAPTURE_DATAGRAM, SIDE_SERVER, 5, 2);
    add(&file, &one, CAPTURE_DATA, SIDE_CLIENT, 0, 1);
    add(&file, &one, CAPTURE_CLOSE, SIDE_CLIENT, 0, 0);
    expect(&file, true,
           "0c0 1c65507 1s65527 0s-200 0s5 0c-100 [0 id=7 back done lost=3] "
           "[1 id=8 back open lost=0] ");
    expect(&file, false,
           "0c0 1c65507 1s65527 0s-200 0s5 [1 id=8 back open lost=0] "
           "[0 id=7 back open lost=2] ");
}

UNIT_TEST(an_id_that_comes_again_is_a_new_flow)
{
    AUTO_TEXT struct text file = {0};
    for (int i = 0; i < 2; i++) {
        struct capture_flow flow = join(&file, CAPTURE_SESSION, 7);
        add(&file, &flow, CAPTURE_DATAGRAM, SIDE_CLIENT, 3, 0);
    }
    for (int has_event_blocks = 0; has_event_blocks < 2; has_event_blocks++)
        expect(&file, has_event_blocks,
               "0c3 [0 id=7 back open lost=0] 1c3 [1 id=7 back open lost=0] ");
}

UNIT_TEST(one_way_datagrams_between_two_ends_are_one_flow)
{
    AUTO_TEXT struct text file = {0};
    for (uint64_t i = 0; i < 3; i++) {
        struct capture_flow flow = join(&file, CAPTURE_ONE_WAY, i);
        add(&file, &flow, i == 1 ? CAPTURE_DATA : CAPTURE_DATAGRAM, SIDE_CLIENT, i == 1 ? 0 : 4,
            i == 1);
    }
    expect(&file, true, "0c4 0c-100 0c4 [0 id=0 back open lost=1] ");
    struct capture_flow flow = join(&file, CAPTURE_ONE_WAY, 0);
    flow.server = "another";
    add(&file, &flow, CAPTURE_DATAGRAM, SIDE_CLIENT, 1, 0);
    expect(&file, true, "0c4 0c-100 0c4 0c1 [0 id=0 - open lost=1] ");
}

UNIT_TEST(the_flow_that_was_idle_longest_is_forgotten)
{
    AUTO_TEXT struct text file = {0};
    struct capture_flow busy = join(&file, CAPTURE_SESSION, 1);
    join(&file, CAPTURE_SESSION, 2);
    add(&file, &busy, CAPTURE_DATAGRAM, SIDE_CLIENT, 1, 0);
    join(&file, CAPTURE_SESSION, 3);
    expect(&file, true,
           "0c1 [1 id=2 back forgotten lost=0] [0 id=1 back open lost=0] "
           "[2 id=3 back open lost=0] ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sessions_with_the_same_ends_are_told_apart_even_without_event_blocks),
        cmocka_unit_test(an_id_that_comes_again_is_a_new_flow),
        cmocka_unit_test(one_way_datagrams_between_two_ends_are_one_flow),
        cmocka_unit_test(the_flow_that_was_idle_longest_is_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
