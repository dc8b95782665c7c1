// Finds the first rule, in written order, whose network holds an address. A look-up takes at most
// as many steps as an address has bits, however many rules there are.
#pragma once

#include "spliced/base/address.h"
#include "spliced/conf/arena.h"

#define NO_RULE UINT32_MAX

// Starts zeroed.
struct prefix_tree {
    struct prefix_node *v4, *v6;
};

// Rules must come in rising order. If memory runs out, the arena says so.
void prefix_tree_add(struct prefix_tree *tree, struct arena *arena, const struct cidr *network,
                     uint32_t rule);

uint32_t prefix_tree_find(const struct prefix_tree *tree, const struct endpoint *endpoint);
