#include "unit.h"

#include <math.h>
#include <stdio.h>

#include "spliced/base/map.h"
#include "spliced/upstream/balance/balancer.h"
#include "upstream/balance/maglev.h"

#define MAX_SERVERS 1000
#define CLIENTS 50000

static char names[MAX_SERVERS][32];

static const char *name_of(size_t number)
{
    snprintf(names[number], sizeof(names[number]), "10.0.%zu.%zu:80", number / 250, number % 250);
    return names[number];
}

// `weights` may be NULL, for 1 each.
static struct balancer balancer_of(enum balance balance, size_t count, const unsigned *weights)
{
    struct balancer balancer = {.server_set = server_set_new(count, 0)};
    struct server_set *server_set = balancer.server_set;
    static struct maglev_entry entries[MAX_SERVERS];
    assert_non_null(server_set);
    server_set->balance = balance;
    for (size_t i = 0; i < count; i++) {
        struct server *server = allocate_aligned(sizeof(*server));
        assert_non_null(server);
        server->address_text = name_of(i);
        server->weight = weights ? weights[i] : 1;
        server->position = i;
        server->is_usable = true;
        server_set->members[server_set->member_count++] = server;
        entries[i] = (struct maglev_entry){server->address_text, server->weight, (uint16_t)i};
    }
    if (balance == BALANCE_HASH_CLIENT)
        server_set->maglev = maglev_build(entries, count);
    balancer_refresh(&balancer);
    return balancer;
}

static void balancer_free(struct balancer *balancer)
{
    struct server_set *server_set = balancer->server_set;
    while (server_set->member_count > 0)
        free(server_set->members[--server_set->member_count]);
    server_set_free(server_set);
}

#define AUTO_BALANCER __attribute__((cleanup(balancer_free))) struct balancer

// Opens and closes one connection. Returns the position of its server.
static size_t visit(struct balancer *balancer, uint64_t client)
{
    struct server *server = balancer_choose(balancer, &(struct balance_key){.hash = client});
    assert_non_null(server);
    balancer_release(balancer, server);
    return server->position;
}

static uint64_t draw(uint64_t number)
{
    return hash_bytes(&number, sizeof(number), 0);
}

UNIT_TEST(round_robin_stays_close_to_each_share_at_every_step)
{
    const unsigned weights[] = {1, 7, 3, 100, 1, 65535};
    for (size_t count = 1; count <= ARRAY_LENGTH(weights); count++) {
        AUTO_BALANCER balancer = balancer_of(BALANCE_ROUND_ROBIN, count, weights);
        // The virtual time wraps around during the test.
        balancer.virtual_time = UINT64_MAX - 5;
        for (size_t i = 0; i < count; i++)
            balancer.server_set->members[i]->virtual_deadline = 0;
        balancer_refresh(&balancer);
        double total = (double)balancer.server_set->weight_sums[count - 1];
        double counts[ARRAY_LENGTH(weights)] = {0};
        for (unsigned step = 1; step < 140000; step++) {
            size_t chosen = visit(&balancer, 0);
            assert_true(fabs(++counts[chosen] - step * (weights[chosen] / total)) < 3);
            if (step % 1000 == 0)
                balancer_refresh(&balancer);
        }
    }
}

UNIT_TEST(a_server_that_returns_gets_no_burst)
{
    AUTO_BALANCER balancer = balancer_of(BALANCE_ROUND_ROBIN, 2, NULL);
    struct server *absent = balancer.server_set->members[0];
    absent->is_usable = false;
    balancer_refresh(&balancer);
    for (int i = 0; i < 100; i++)
        assert_int_equal(visit(&balancer, 0), 1);
    absent->is_usable = true;
    balancer_refresh(&balancer);
    size_t others = 0;
    for (int i = 0; i < 10; i++)
        others += visit(&balancer, 0);
    assert_int_equal(others, 5);
}

static void assert_is_best(const struct server_set *server_set, const struct server *chosen)
{
    for (size_t i = 0; i < server_set->member_count; i++) {
        const struct server *other = server_set->members[i];
        if (other == chosen || !other->is_usable || other->connections == other->max_connections)
            continue;
        assert_non_null(chosen);
        if (server_set->balance == BALANCE_FIRST)
            assert_true(chosen->position < i);
        if (server_set->balance == BALANCE_LEAST_CONNECTIONS)
            assert_true((chosen->connections - 1) * other->weight <=
                        other->connections * chosen->weight);
    }
    assert_true(!chosen || (chosen->is_usable && chosen->connections <= chosen->max_connections));
}

UNIT_TEST(choices_match_a_full_search_through_any_history)
{
    const unsigned weights[] = {1, 2, 3, 1, 5, 1, 2, 9, 1, 1, 4};
    const enum balance methods[] = {BALANCE_ROUND_ROBIN, BALANCE_LEAST_CONNECTIONS, BALANCE_RANDOM,
                                    BALANCE_FIRST, BALANCE_HASH_CLIENT};
    for (size_t method = 0; method < ARRAY_LENGTH(methods); method++) {
        AUTO_BALANCER balancer = balancer_of(methods[method], ARRAY_LENGTH(weights), weights);
        for (size_t i = 0; i < ARRAY_LENGTH(weights); i++)
            balancer.server_set->members[i]->max_connections = 6;
        for (uint64_t step = 0; step < 20000; step++) {
            uint64_t hash = draw(step);
            struct server *server =
                balancer.server_set->members[(hash >> 32) % ARRAY_LENGTH(weights)];
            if (hash % 100 < 3) {
                server->is_usable = !server->is_usable;
                balancer_refresh(&balancer);
            } else if (hash % 100 < 40) {
                assert_is_best(balancer.server_set,
                               balancer_choose(&balancer, &(struct balance_key){.hash = hash}));
            } else if (server->connections > 0) {
                balancer_release(&balancer, server);
            }
        }
    }
}

UNIT_TEST(random_and_hash_follow_weights)
{
    const unsigned weights[] = {1, 6, 3};
    for (int hashes = 0; hashes < 2; hashes++) {
        AUTO_BALANCER balancer =
            balancer_of(hashes ? BALANCE_HASH_CLIENT : BALANCE_RANDOM, 3, weights);
        double counts[3] = {0};
        for (uint64_t client = 0; client < CLIENTS; client++)
            counts[visit(&balancer, draw(client))]++;
        for (size_t i = 0; i < 3; i++)
            assert_true(fabs(counts[i] / CLIENTS - weights[i] / 10.0) < 0.01);
    }
}

UNIT_TEST(removing_a_server_moves_few_other_clients)
{
    const size_t counts[] = {3, 10, 100, MAX_SERVERS};
    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        AUTO_BALANCER before = balancer_of(BALANCE_HASH_CLIENT, counts[i], NULL);
        AUTO_BALANCER after = balancer_of(BALANCE_HASH_CLIENT, counts[i] - 1, NULL);
        unsigned strays = 0;
        for (uint64_t client = 0; client < CLIENTS; client++) {
            size_t old = visit(&before, draw(client));
            strays += old != counts[i] - 1 && old != visit(&after, draw(client));
        }
        print_message("# one of %zu removed: %.2f%% of clients move needlessly\n", counts[i],
                      100.0 * strays / CLIENTS);
        assert_in_range(strays, 0, CLIENTS / 100);
    }
}

// Nodes of different releases must agree, so these numbers may never change.
UNIT_TEST(the_hash_is_fixed)
{
    unsigned weights[40];
    for (unsigned i = 0; i < ARRAY_LENGTH(weights); i++)
        weights[i] = 1 + i % 3;
    AUTO_BALANCER balancer = balancer_of(BALANCE_HASH_CLIENT, ARRAY_LENGTH(weights), weights);
    const uint64_t golden[] = {0x3afb65df13774e3a, 0x454edcccfd120c8b};
    for (size_t round = 0; round < ARRAY_LENGTH(golden); round++) {
        uint64_t digest = 0;
        for (uint64_t client = 0; client < 2000; client++)
            digest = digest * 31 + visit(&balancer, client * 0x9e3779b97f4a7c15U);
        assert_int_equal(digest, golden[round]);
        // With so few servers left, most clients use up their probes and reach rendezvous hashing.
        for (size_t i = 3; i < ARRAY_LENGTH(weights); i++)
            balancer.server_set->members[i]->is_usable = false;
        balancer_refresh(&balancer);
    }
}

static void set_share(struct balancer *balancer, size_t position, unsigned percent)
{
    balancer->server_set->members[position]->withheld_percent = 100 - percent;
    balancer_refresh(balancer);
}

UNIT_TEST(slow_start_scales_the_share_under_every_method)
{
    const enum balance methods[] = {BALANCE_ROUND_ROBIN, BALANCE_LEAST_CONNECTIONS, BALANCE_RANDOM,
                                    BALANCE_FIRST, BALANCE_HASH_CLIENT};
    for (size_t method = 0; method < ARRAY_LENGTH(methods); method++) {
        for (unsigned percent = 0; percent <= 100; percent += 25) {
            AUTO_BALANCER balancer = balancer_of(methods[method], 10, NULL);
            set_share(&balancer, 0, percent);
            double brief = 0;
            for (uint64_t client = 0; client < 5000; client++)
                brief += visit(&balancer, draw(client)) == 0;
            for (uint64_t client = 0; client < 5000; client++)
                balancer_choose(&balancer, &(struct balance_key){.hash = draw(client)});
            double full = methods[method] == BALANCE_FIRST ? 5000 : 500;
            double lasting = balancer.server_set->members[0]->connections;
            assert_true(fabs(brief / full - percent / 100.0) < 0.12);
            assert_true(fabs(lasting / full - percent / 100.0) < 0.12);
        }
    }
}

UNIT_TEST(slow_start_moves_each_hashed_client_once)
{
    AUTO_BALANCER warm = balancer_of(BALANCE_HASH_CLIENT, 4, NULL);
    AUTO_BALANCER balancer = balancer_of(BALANCE_HASH_CLIENT, 4, NULL);
    for (uint64_t client = 0; client < 300; client++) {
        size_t last = 0;
        unsigned moves = 0;
        for (unsigned percent = 0; percent <= 100; percent++) {
            set_share(&balancer, 0, percent);
            set_share(&balancer, 1, percent);
            size_t chosen = visit(&balancer, draw(client));
            moves += percent > 0 && chosen != last;
            last = chosen;
        }
        assert_int_equal(last, visit(&warm, draw(client)));
        assert_int_equal(moves, last < 2);
    }
}

UNIT_TEST(a_hashed_client_has_one_backup_whether_servers_are_full_or_down)
{
    AUTO_BALANCER balancer = balancer_of(BALANCE_HASH_SNI, 4, NULL);
    struct server_set *server_set = balancer.server_set;
    server_set->backups_use = BACKUPS_ALL;
    server_set->backups_when = BACKUPS_WHEN_FULL;
    server_set->members[0]->connections = server_set->members[0]->max_connections = 1;
    for (size_t i = 1; i < 4; i++)
        server_set->members[i]->rank = BACKUP_RANK;
    unsigned seen = 0;
    for (uint64_t client = 0; client < 100; client++) {
        size_t chosen[2];
        for (size_t is_up = 0; is_up < 2; is_up++) {
            server_set->members[0]->is_usable = is_up;
            balancer_refresh(&balancer);
            chosen[is_up] = visit(&balancer, draw(client));
        }
        assert_int_equal(chosen[0], chosen[1]);
        seen |= 1U << chosen[0];
    }
    assert_int_equal(seen, 0xe);
    server_set->backups_use = BACKUPS_FIRST;
    for (uint64_t client = 0; client < 100; client++)
        assert_int_equal(visit(&balancer, draw(client)), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(round_robin_stays_close_to_each_share_at_every_step),
        cmocka_unit_test(a_server_that_returns_gets_no_burst),
        cmocka_unit_test(choices_match_a_full_search_through_any_history),
        cmocka_unit_test(random_and_hash_follow_weights),
        cmocka_unit_test(removing_a_server_moves_few_other_clients),
        cmocka_unit_test(the_hash_is_fixed),
        cmocka_unit_test(slow_start_scales_the_share_under_every_method),
        cmocka_unit_test(slow_start_moves_each_hashed_client_once),
        cmocka_unit_test(a_hashed_client_has_one_backup_whether_servers_are_full_or_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
