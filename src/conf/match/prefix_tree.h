// Finds the first rule, in written order, whose network contains an address. A lookup takes at most
// one step for each bit of the address, however many rules there are.
#pragma once

#include "conf/arena.h"
#include "spliced/base/address.h"

#define NO_RULE UINT32_MAX

// Starts zeroed.
struct prefix_tree {
    struct prefix_node *v4, *v6;
};

// Add rules in ascending order. If memory runs out, `arena->failed` is set.
void prefix_tree_add(struct prefix_tree *tree, struct arena *arena, const struct cidr *network,
                     uint32_t rule);

uint32_t prefix_tree_find(const struct prefix_tree *tree, const struct endpoint *endpoint);
