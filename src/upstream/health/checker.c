#include "spliced/upstream/health/checker.h"

#include "spliced/base/timer.h"

#define MAX_PROGRAMS 64
#define MIN_SOCKETS 8
// A DNS name may resolve to any number of servers, so the budget assumes this many.
#define SERVERS_PER_NAME 256
// At most this many checks start in one loop iteration, so that answers are read in between.
#define START_BATCH 32

// Moves the queue to the end of `within_share` or `past_share`, or unlinks it if nothing waits.
static void requeue(struct check_budget *budget, struct check_queue *queue)
{
    list_remove(&queue->node);
    if (!list_is_empty(&queue->waiting))
        list_append(queue->share_in_use < budget->share ? &budget->within_share
                                                        : &budget->past_share,
                    &queue->node);
}

static bool can_grant(const struct check_budget *budget)
{
    return budget->running < budget->limit &&
           (!list_is_empty(&budget->within_share) ||
            (!list_is_empty(&budget->past_share) && budget->borrowed < budget->borrow_limit));
}

static void grant(struct check_budget *budget)
{
    bool borrows = list_is_empty(&budget->within_share);
    struct list *first = borrows ? budget->past_share.next : budget->within_share.next;
    struct check_queue *queue = CONTAINER_OF(first, struct check_queue, node);
    struct check_slot *slot = CONTAINER_OF(queue->waiting.next, struct check_slot, node);
    list_remove(&slot->node);
    slot->state = borrows ? SLOT_BORROWED : SLOT_FROM_SHARE;
    budget->running++;
    budget->borrowed += borrows;
    queue->share_in_use += !borrows;
    requeue(budget, queue);
    slot->on_granted(slot);
}

static void start_soon(struct checker *checker)
{
    if (!ev_is_active(&checker->start_more) && (can_grant(&checker->budgets[CHECK_SOCKETS]) ||
                                                can_grant(&checker->budgets[CHECK_PROGRAMS])))
        timer_restart(checker->loop, &checker->start_more, 0);
}

static void on_start_more(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct checker *checker = CONTAINER_OF(timer, struct checker, start_more);
    ev_now_update(loop);
    for (size_t i = 0; i < CHECK_RESOURCE_COUNT; i++)
        for (int count = 0; count < START_BATCH && can_grant(&checker->budgets[i]); count++)
            grant(&checker->budgets[i]);
    start_soon(checker);
}

void check_slot_request(struct check_slot *slot)
{
    struct check_queue *queue = slot->queue;
    if (!list_is_linked(&queue->waiting))
        list_init(&queue->waiting);
    list_append(&queue->waiting, &slot->node);
    slot->state = SLOT_AWAITED;
    if (!list_is_linked(&queue->node))
        requeue(slot->budget, queue);
    start_soon(slot->checker);
}

void check_slot_release(struct check_slot *slot)
{
    if (slot->state == SLOT_UNWANTED)
        return;
    list_remove(&slot->node);
    slot->budget->running -= slot->state != SLOT_AWAITED;
    slot->budget->borrowed -= slot->state == SLOT_BORROWED;
    slot->queue->share_in_use -= slot->state == SLOT_FROM_SHARE;
    if (slot->state != SLOT_BORROWED)
        requeue(slot->budget, slot->queue);
    slot->state = SLOT_UNWANTED;
    start_soon(slot->checker);
}

void checker_init(struct checker *checker, struct ev_loop *loop)
{
    *checker = (struct checker){.loop = loop};
    for (size_t i = 0; i < CHECK_RESOURCE_COUNT; i++) {
        list_init(&checker->budgets[i].within_share);
        list_init(&checker->budgets[i].past_share);
    }
    ev_init(&checker->start_more, on_start_more);
}

void checker_free(struct checker *checker)
{
    ev_timer_stop(checker->loop, &checker->start_more);
}

static size_t count_wanted(const struct upstream_conf *upstream, enum check_resource resource)
{
    size_t checks = 0;
    for (size_t i = 0; i < upstream->check_count; i++)
        checks += check_resource(&upstream->checks[i]) == resource;
    size_t servers = 0;
    for (size_t i = 0; i < upstream->server_count; i++) {
        enum address_kind kind = upstream->servers[i].address.kind;
        servers += kind == ADDRESS_IP || kind == ADDRESS_UNIX ? 1 : SERVERS_PER_NAME;
    }
    return checks * servers;
}

// At most half of the slots are reserved, and no upstream reserves more than it can use.
static void divide(struct check_budget *budget, const struct conf *conf,
                   enum check_resource resource, unsigned max)
{
    size_t wanted = 0;
    size_t users = 0;
    for (size_t i = 0; i < conf->upstream_count; i++) {
        size_t own = count_wanted(&conf->upstreams[i], resource);
        wanted += own;
        users += own > 0;
    }
    budget->limit = (unsigned)MIN(wanted, max);
    budget->share = (unsigned)MAX(budget->limit / 2 / MAX(users, 1), 1);
    size_t reserved = 0;
    for (size_t i = 0; i < conf->upstream_count; i++)
        reserved += MIN(count_wanted(&conf->upstreams[i], resource), budget->share);
    budget->borrow_limit = budget->limit - (unsigned)MIN(reserved, budget->limit / 2);
}

unsigned checker_set_limit(struct checker *checker, const struct conf *conf,
                           unsigned descriptor_limit)
{
    struct check_budget *sockets = &checker->budgets[CHECK_SOCKETS];
    struct check_budget *programs = &checker->budgets[CHECK_PROGRAMS];
    unsigned max = MAX(descriptor_limit / 8, MIN_SOCKETS);
    divide(sockets, conf, CHECK_SOCKETS, max);
    divide(programs, conf, CHECK_PROGRAMS, MIN(max, MAX_PROGRAMS));
    // The share may have changed, so sort the queues again.
    for (size_t i = 0; i < CHECK_RESOURCE_COUNT; i++) {
        struct check_budget *budget = &checker->budgets[i];
        for (size_t left = list_length(&budget->past_share); left > 0; left--)
            requeue(budget, CONTAINER_OF(budget->past_share.next, struct check_queue, node));
    }
    start_soon(checker);
    return sockets->limit + programs->limit;
}
