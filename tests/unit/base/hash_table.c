#include "spliced/base/hash_table.h"

#include "spliced/base/map.h"
#include "unit.h"

#define ITEM_COUNT 300

struct item {
    unsigned key;
    struct hash_node node;
};

static uint64_t hash_of(struct hash_node *node, uint64_t seed)
{
    return hash_bytes(&CONTAINER_OF(node, struct item, node)->key, sizeof(unsigned), seed);
}

static bool has_key(struct hash_node *node, const void *key)
{
    return CONTAINER_OF(node, struct item, node)->key == *(const unsigned *)key;
}

static struct hash_node **find(const struct hash_table *table, unsigned key)
{
    return hash_table_find(table, hash_bytes(&key, sizeof(key), table->seed), has_key, &key);
}

static struct item items[ITEM_COUNT];

static struct hash_table filled_table(size_t buckets)
{
    struct hash_table table = {0};
    assert_int_equal(hash_table_resize(&table, buckets, NULL), 0);
    for (unsigned key = 0; key < ITEM_COUNT; key++) {
        items[key].key = key;
        assert_null(*find(&table, key));
        hash_link_set(find(&table, key), &items[key].node);
    }
    return table;
}

UNIT_TEST(removing_a_node_keeps_the_rest_of_its_bucket)
{
    struct hash_table table = filled_table(1);
    for (unsigned key = 0; key <= ITEM_COUNT; key += 2)
        hash_link_remove(find(&table, key));
    for (unsigned key = 0; key < ITEM_COUNT; key++)
        assert_ptr_equal(*find(&table, key), key % 2 ? &items[key].node : NULL);
    hash_table_free(&table);
}

UNIT_TEST(a_node_replaces_one_with_the_same_key)
{
    struct hash_table table = filled_table(1);
    struct item newer = {.key = 7};
    hash_link_set(find(&table, 7), &newer.node);
    for (unsigned key = 0; key < ITEM_COUNT; key++)
        assert_ptr_equal(*find(&table, key), key == 7 ? &newer.node : &items[key].node);
    hash_link_remove(find(&table, 7));
    assert_null(*find(&table, 7));
    hash_table_free(&table);
}

UNIT_TEST(a_resize_changes_the_seed_and_keeps_every_node)
{
    struct hash_table table = filled_table(4);
    uint64_t old_seed = table.seed;
    assert_int_equal(hash_table_resize(&table, ITEM_COUNT, hash_of), 0);
    assert_int_equal(table.bucket_count, 512);
    assert_int_not_equal(table.seed, old_seed);
    for (unsigned key = 0; key < ITEM_COUNT; key++)
        assert_ptr_equal(*find(&table, key), &items[key].node);
    hash_table_free(&table);
    assert_null(table.buckets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(removing_a_node_keeps_the_rest_of_its_bucket),
        cmocka_unit_test(a_node_replaces_one_with_the_same_key),
        cmocka_unit_test(a_resize_changes_the_seed_and_keeps_every_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
