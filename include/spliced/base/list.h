// An intrusive, circular, doubly linked list. A zeroed node counts as unlinked.
#pragma once

#include "spliced/base/basics.h"

struct list {
    struct list *next, *previous;
};

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
    return node->next != NULL;
}

static inline size_t list_length(const struct list *head)
{
    size_t count = 0;
    for (const struct list *at = head->next; at != head; at = at->next)
        count++;
    return count;
}

static inline void list_append(struct list *head, struct list *node)
{
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

static inline void list_remove(struct list *node)
{
    if (!list_is_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    node->next = node->previous = NULL;
}

// Declares `item`. The body may remove or free it, but no other item, and must not `break`.
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration.
#define list_for_each(type, item, head, member)                                                    \
    for (struct list *item##_at = (head)->next, *item##_next = item##_at->next;                    \
         item##_at != (head); item##_at = item##_next, item##_next = item##_at->next)              \
        for (type *item = CONTAINER_OF(item##_at, type, member); item; item = NULL)
// NOLINTEND(bugprone-macro-parentheses)
