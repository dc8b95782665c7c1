#include "spliced/proxy/limits/client_table.h"

#include "unit.h"

#define HELD __attribute__((cleanup(client_table_free)))

// Each number is in a /64 of its own.
static struct endpoint client(uint32_t number)
{
    struct endpoint endpoint = {.family = AF_INET6, .ip = {0x20, 1}};
    memcpy(endpoint.ip + 4, &number, sizeof(number));
    return endpoint;
}

static enum close_reason visit(struct client_table *table, struct endpoint from,
                               struct client_limits limits, nanoseconds now)
{
    enum close_reason refusal = client_table_enter(table, &from, limits, now);
    if (refusal == CLOSE_NONE)
        client_table_leave(table, &from, now);
    return refusal;
}

UNIT_TEST(the_rate_allows_a_burst_and_then_keeps_its_pace)
{
    HELD struct client_table table;
    client_table_init(&table);
    struct client_limits limits = {.rate = 10};
    for (nanoseconds start = SECOND; start < 3 * MINUTE; start += MINUTE) {
        for (int i = 0; i < 20; i++)
            assert_int_equal(visit(&table, client(1), limits, start),
                             i < 10 ? CLOSE_NONE : CLOSE_RATE_LIMIT);
        // Refused attempts cost nothing.
        for (int i = 1; i <= 2000; i++)
            assert_int_equal(visit(&table, client(1), limits, start + i * MILLISECOND),
                             i % 100 ? CLOSE_RATE_LIMIT : CLOSE_NONE);
    }
}

UNIT_TEST(the_table_is_bounded_and_never_forgets_an_open_connection)
{
    HELD struct client_table table;
    client_table_init(&table);
    struct client_limits limits = {.connections = 1, .rate = 1};
    struct endpoint holder = client(0);
    assert_int_equal(client_table_enter(&table, &holder, limits, SECOND), CLOSE_NONE);
    const uint32_t last = 3 * CLIENT_TABLE_MAX_IDLE;
    for (uint32_t number = 1; number <= last; number++) {
        assert_int_equal(visit(&table, client(number), limits, SECOND), CLOSE_NONE);
        assert_in_range(table.count, 1, CLIENT_TABLE_MAX_IDLE + 1);
    }
    assert_in_range(table.entries.bucket_count, 1, 2 * CLIENT_TABLE_MAX_IDLE);
    assert_int_equal(visit(&table, client(last + 1 - CLIENT_TABLE_MAX_IDLE), limits, SECOND),
                     CLOSE_RATE_LIMIT);
    struct endpoint neighbour = holder;
    neighbour.ip[8] = 0xff;
    assert_int_equal(visit(&table, neighbour, limits, MINUTE), CLOSE_CLIENT_LIMIT);
    client_table_leave(&table, &holder, MINUTE);

    // Those who have paid off are forgotten as others come and go.
    for (int i = 0; i < CLIENT_TABLE_MAX_IDLE; i++)
        assert_int_equal(visit(&table, holder, (struct client_limits){0}, MINUTE), CLOSE_NONE);
    assert_int_equal(table.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rate_allows_a_burst_and_then_keeps_its_pace),
        cmocka_unit_test(the_table_is_bounded_and_never_forgets_an_open_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
