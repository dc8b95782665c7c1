// An intrusive skew heap of pieces of a stream: the lowest offset first, and of equal ones the
// oldest. An operation takes amortized logarithmic time. A zeroed heap is empty.
#pragma once

#include "spliced/base/basics.h"

struct heap_node {
    struct heap_node *left, *right;
    int64_t offset;
    uint64_t serial;
};

struct heap {
    struct heap_node *first;
    uint64_t pushed;
};

static inline struct heap_node *heap_merge(struct heap_node *one, struct heap_node *other)
{
    struct heap_node *root;
    struct heap_node **link = &root;
    while (one && other) {
        bool is_first = one->offset != other->offset ? one->offset < other->offset
                                                     : one->serial < other->serial;
        struct heap_node *lower = is_first ? one : other;
        other = is_first ? other : one;
        one = lower->right;
        lower->right = lower->left;
        *link = lower;
        link = &lower->left;
    }
    *link = one ? one : other;
    return root;
}

static inline void heap_push(struct heap *heap, struct heap_node *node, int64_t offset)
{
    *node = (struct heap_node){.offset = offset, .serial = heap->pushed++};
    heap->first = heap_merge(heap->first, node);
}

// The heap must not be empty.
static inline struct heap_node *heap_pop(struct heap *heap)
{
    struct heap_node *first = heap->first;
    heap->first = heap_merge(first->left, first->right);
    return first;
}
