// Cases that would take too long with real traffic. The system tests check the rest with tshark and
// tcpdump.
#include "unit.h"

#include <netinet/tcp.h>
#include <string.h>

#include "spliced/wire/capture/pcapng.h"

// The packet block's own fields, Ethernet, and IPv4.
#define TCP_AT (28 + 14 + 20)

static struct capture_flow unix_flow(uint64_t number)
{
    struct capture_flow flow = {
        .listener = "l", .server = "s", .client.family = AF_UNIX, .local.family = AF_UNIX};
    pcapng_choose_addresses(&flow, number);
    return flow;
}

static struct tcphdr next_segment(const struct text *out, size_t *at)
{
    uint32_t length;
    struct tcphdr tcp;
    memcpy(&length, out->data + *at + 4, sizeof(length));
    assert_in_range(length, TCP_AT + sizeof(tcp), MIN(out->length - *at, PCAPNG_BLOCK_LONGEST));
    assert_int_equal(length % 4, 0);
    assert_memory_equal(out->data + *at + length - 4, &length, sizeof(length));
    memcpy(&tcp, out->data + *at + TCP_AT, sizeof(tcp));
    *at += length;
    return tcp;
}

UNIT_TEST(a_gap_beyond_the_sequence_space_goes_in_steps)
{
    AUTO_TEXT struct text out = {0};
    struct capture_flow flow = unix_flow(0);
    struct capture_event event = {.kind = CAPTURE_DATA, .offset = (9ULL << 30) + 5};
    capture_join(&capture_pcapng, &out, &flow, 0, 0);
    capture_add(&capture_pcapng, &out, &flow, &event);

    size_t at = 0;
    struct tcphdr syn = next_segment(&out, &at);
    uint32_t sequence = ntohl(syn.th_seq) + 1;
    uint64_t total = 0;
    while (at < out.length) {
        struct tcphdr tcp = next_segment(&out, &at);
        if (tcp.th_sport != syn.th_sport)
            continue;
        uint32_t step = ntohl(tcp.th_seq) - sequence;
        assert_in_range(step, 0, 1U << 30);
        sequence += step;
        total += step;
    }
    assert_int_equal(total, event.offset);
}

UNIT_TEST(each_join_has_new_sequence_numbers)
{
    uint32_t initial[2];
    for (unsigned seed = 0; seed < 2; seed++) {
        AUTO_TEXT struct text out = {0};
        struct capture_flow flow = unix_flow(0);
        size_t at = 0;
        capture_join(&capture_pcapng, &out, &flow, 0, seed);
        initial[seed] = next_segment(&out, &at).th_seq;
    }
    assert_int_not_equal(initial[0], initial[1]);
}

UNIT_TEST(unix_clients_get_loopback_addresses_of_their_own)
{
    static const uint64_t numbers[] = {0, 65536, 0xfffffc, 0xfffffd, UINT64_MAX - 1};
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        struct capture_flow flow = unix_flow(numbers[i]);
        struct capture_flow next = unix_flow(numbers[i] + 1);
        assert_int_equal(flow.client.ip[12], 127);
        assert_memory_not_equal(flow.client.ip, flow.local.ip, sizeof(flow.client.ip));
        assert_memory_not_equal(flow.client.ip, next.client.ip, sizeof(flow.client.ip));
        assert_int_not_equal(flow.server_port, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gap_beyond_the_sequence_space_goes_in_steps),
        cmocka_unit_test(each_join_has_new_sequence_numbers),
        cmocka_unit_test(unix_clients_get_loopback_addresses_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
