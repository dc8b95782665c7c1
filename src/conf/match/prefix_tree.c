// A binary tree with paths compressed, so it has fewer than two nodes for each network.
#include "conf/match/prefix_tree.h"

#define ADDRESS_BITS 128U

struct prefix_node {
    struct prefix_node *children[2];
    uint32_t rule;
    struct cidr network; // bits past the prefix length are ignored
};

static unsigned bit_at(const uint8_t ip[16], unsigned index)
{
    return (unsigned)ip[index / 8] >> (7 - index % 8) & 1U;
}

static unsigned common_bits(const uint8_t one[16], const uint8_t other[16], unsigned max)
{
    for (unsigned i = 0; i < 16; i++)
        if (one[i] != other[i])
            return MIN(i * 8 + (unsigned)__builtin_clz((unsigned)(one[i] ^ other[i])) - 24, max);
    return max;
}

void prefix_tree_add(struct prefix_tree *tree, struct arena *arena, const struct cidr *network,
                     uint32_t rule)
{
    struct prefix_node **link = cidr_family(network) == AF_INET ? &tree->v4 : &tree->v6;
    for (;;) {
        struct prefix_node *node = *link;
        unsigned shared = network->bits;
        if (node)
            shared = common_bits(node->network.ip, network->ip, MIN(shared, node->network.bits));
        if (!node || shared < node->network.bits) {
            struct prefix_node *fork = arena_take(arena, sizeof(*fork));
            if (!fork)
                return;
            *fork = (struct prefix_node){.rule = NO_RULE, .network = *network};
            fork->network.bits = (uint8_t)shared;
            if (node)
                fork->children[bit_at(node->network.ip, shared)] = node;
            *link = node = fork;
        }
        if (shared == network->bits) {
            node->rule = MIN(node->rule, rule);
            return;
        }
        link = &node->children[bit_at(network->ip, shared)];
    }
}

uint32_t prefix_tree_find(const struct prefix_tree *tree, const struct endpoint *endpoint)
{
    uint32_t first = NO_RULE;
    const struct prefix_node *node = endpoint->family == AF_INET ? tree->v4 : NULL;
    if (endpoint->family == AF_INET6)
        node = tree->v6;
    while (node) {
        unsigned bits = node->network.bits;
        if (common_bits(node->network.ip, endpoint->ip, bits) < bits)
            break;
        first = MIN(first, node->rule);
        node = bits < ADDRESS_BITS ? node->children[bit_at(endpoint->ip, bits)] : NULL;
    }
    return first;
}
