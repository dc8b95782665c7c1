#include "unit.h"

#include "spliced/wire/tail.h"

#define SIZE 256

static uint8_t byte_at(enum side sender, uint64_t offset)
{
    return (uint8_t)((offset * 7 + sender) % 127);
}

// Each direction's entries must cover its stream exactly, and data must be at its true offset.
static void check(struct tail tail, const uint64_t totals[2])
{
    json_t *reply = tail_describe(json_object(), tail, 0, totals);
    json_t *entries = json_object_get(reply, "conversation");
    uint64_t offsets[2] = {0};
    size_t kept[2] = {0};
    double time = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        enum side sender = strcmp(json_string_value(json_object_get(entry, "sender")), "client")
                               ? SIDE_SERVER
                               : SIDE_CLIENT;
        json_t *data = json_object_get(entry, "data");
        for (size_t at = 0; at < json_string_length(data); at++)
            assert_int_equal(json_string_value(data)[at], byte_at(sender, offsets[sender]++));
        kept[sender] += json_string_length(data);
        offsets[sender] += (uint64_t)json_integer_value(json_object_get(entry, "missing_bytes"));
        json_t *seconds = json_object_get(entry, "seconds");
        assert_true(json_is_null(seconds) || json_number_value(seconds) >= time);
        time = MAX(time, json_number_value(seconds));
    }
    assert_memory_equal(offsets, totals, sizeof(offsets));
    assert_true(kept[0] <= SIZE && kept[1] <= SIZE);
    json_decref(reply);
}

UNIT_TEST(any_mix_of_reads_and_gaps_reads_back_true)
{
    AUTO_FREE char *rings = malloc(tail_memory(SIZE));
    static const struct tail_state empty;
    struct tail_state stored = empty;
    struct tail tail = {&stored, rings, SIZE};
    uint64_t totals[2] = {0};
    unsigned seed = 1;
    for (nanoseconds step = 0; step < 3000; step++) {
        enum side sender = (enum side)(rand_r(&seed) % 2);
        size_t length = (size_t)(rand_r(&seed) % (step % 50 ? 40 : 2 * SIZE));
        uint8_t bytes[2 * SIZE];
        for (size_t i = 0; i < length; i++)
            bytes[i] = byte_at(sender, totals[sender] + i);
        int choice = rand_r(&seed) % 8;
        if (choice > 0)
            tail_add(tail, sender, choice > 3 ? TAIL_DATA : TAIL_SPLICED, step * MILLISECOND,
                     totals[sender], bytes, length);
        totals[sender] += length;
        check(tail, totals);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_mix_of_reads_and_gaps_reads_back_true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
