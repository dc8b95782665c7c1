#include "spliced/proxy/observe/ended_clients.h"

#include "unit.h"

static struct ended_clients table;

static struct client_route client(uint32_t number)
{
    struct client_route route = {.family = AF_INET6};
    memcpy(route.ip, &number, sizeof(number));
    return route;
}

static void visit(uint32_t number, uint64_t bytes, nanoseconds now)
{
    struct client_route route = client(number);
    ended_clients_add(&table, &route, (uint64_t[]){bytes, 0}, now);
}

static uint64_t bytes_of(uint32_t number)
{
    struct client_route route = client(number);
    for (size_t set = 0; set < ENDED_CLIENTS_SETS; set++)
        for (size_t way = 0; way < ENDED_CLIENTS_WAYS; way++)
            if (memcmp(&table.sets[set][way].route, &route, sizeof(route)) == 0)
                return table.sets[set][way].bytes[0];
    return 0;
}

UNIT_TEST(a_busy_client_outlasts_a_flood_of_addresses)
{
    memset(&table, 0, sizeof(table));
    visit(0, 1000000, SECOND);
    for (uint32_t i = 1; i <= 200000; i++)
        visit(i, 100, SECOND);
    assert_true(bytes_of(0) == 1000000);
}

UNIT_TEST(a_client_with_small_connections_gets_into_a_full_table)
{
    memset(&table, 0, sizeof(table));
    for (uint32_t i = 1; i <= 20000; i++)
        visit(i, 1000000000, SECOND);
    for (uint32_t i = 1; i <= 200000; i++) {
        visit(20000 + i, 100, 60 * MINUTE);
        if (i % 500 == 0)
            visit(0, 100, 60 * MINUTE);
    }
    assert_true(bytes_of(0) >= 39000 && bytes_of(0) <= 40000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_busy_client_outlasts_a_flood_of_addresses),
        cmocka_unit_test(a_client_with_small_connections_gets_into_a_full_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
