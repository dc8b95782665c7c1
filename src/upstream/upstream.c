#include "spliced/upstream/upstream.h"

#include "spliced/base/clock.h"

#define DAEMON_PATIENCE (2 * SECOND)

static void destroy_server(struct registry_entry *entry)
{
    server_free(CONTAINER_OF(entry, struct server, entry));
}

struct upstream *upstream_new(struct upstream_set *set)
{
    struct upstream *upstream = calloc(1, sizeof(*upstream));
    if (!upstream)
        return NULL;
    upstream->set = set;
    upstream->best_rank = NO_RANK;
    upstream->balancer.random = (uint64_t)clock_wall();
    registry_init(&upstream->servers, destroy_server);
    pthread_mutex_init(&upstream->lock, NULL);
    list_init(&upstream->waiting);
    upstream->balancer.lineup = lineup_new(0, 0);
    if (upstream->balancer.lineup)
        return upstream;
    upstream_free(upstream);
    return NULL;
}

void upstream_free(struct upstream *upstream)
{
    list_remove(&upstream->review);
    tls_client_drop(upstream->traffic_tls);
    lineup_free(upstream->balancer.lineup);
    list_for_each (struct server, server, &upstream->servers.entries, entry.node)
        server_pin(server, false);
    registry_free(&upstream->servers);
    pthread_mutex_destroy(&upstream->lock);
    free(upstream);
}

struct endpoint upstream_source(const struct server *server, size_t nth)
{
    const struct lineup *lineup = upstream_lineup(server->upstream);
    size_t suitable = 0;
    for (size_t i = 0; i < lineup->source_count; i++)
        suitable += lineup->sources[i].family == server->address.any.sa_family;
    size_t skip = suitable ? nth % suitable : 0;
    for (size_t i = 0; i < lineup->source_count; i++)
        if (lineup->sources[i].family == server->address.any.sa_family && skip-- == 0)
            return lineup->sources[i];
    return (struct endpoint){.family = AF_UNSPEC};
}

// Under the lock, as are the next three.
static void fill_claim(struct claim *claim, struct server *server)
{
    const struct upstream *upstream = server->upstream;
    claim->server = server;
    claim->rules = upstream->rules;
    tls_client_drop(claim->tls);
    claim->tls = tls_client_hold(upstream->traffic_tls);
    claim->server_evictions = server->evictions;
    claim->source = upstream_source(server, server->next_source++);
}

static bool grant(struct upstream *upstream, struct claim *claim)
{
    struct server *server = balancer_choose(&upstream->balancer, &claim->wish);
    if (server)
        fill_claim(claim, server_hold(server));
    return server;
}

// Returns false if the claim must wait.
static bool answer(struct upstream *upstream, struct claim *claim)
{
    if (upstream_lineup(upstream)->active_count == 0)
        return !upstream->expects_servers;
    return !upstream->is_settling && grant(upstream, claim);
}

// In order of arrival. While any wait nothing is free, so a newcomer cannot overtake them.
static void answer_waiting(struct upstream *upstream)
{
    while (!list_is_empty(&upstream->waiting)) {
        struct claim *claim = CONTAINER_OF(upstream->waiting.next, struct claim, node);
        if (!answer(upstream, claim))
            return;
        list_remove(&claim->node);
        upstream->waiting_count--;
        mailbox_post(claim->mailbox, &claim->answered);
    }
}

void upstream_begin_change(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
}

void upstream_end_change(struct upstream *upstream)
{
    answer_waiting(upstream);
    pthread_mutex_unlock(&upstream->lock);
}

bool upstream_claim(struct upstream *upstream, struct claim *claim)
{
    pthread_mutex_lock(&upstream->lock);
    claim->rules = upstream->rules;
    claim->queue_timeout = upstream->queue_timeout;
    // What a copy knows of health, orders and room is out of date.
    bool asks_daemon = upstream->is_copy && !wish_is_retry(&claim->wish);
    if (asks_daemon)
        claim->queue_timeout = MAX(claim->queue_timeout, DAEMON_PATIENCE);
    bool is_answered = (!asks_daemon && answer(upstream, claim)) || claim->never_waits;
    if (!is_answered) {
        list_append(&upstream->waiting, &claim->node);
        upstream->waiting_count++;
    }
    pthread_mutex_unlock(&upstream->lock);
    return is_answered;
}

void upstream_claim_again(struct server *server, struct claim *claim)
{
    struct upstream *upstream = server->upstream;
    pthread_mutex_lock(&upstream->lock);
    balancer_count(&upstream->balancer, server_hold(server));
    if (claim)
        fill_claim(claim, server);
    pthread_mutex_unlock(&upstream->lock);
}

void upstream_withdraw(struct upstream *upstream, struct claim *claim, bool settles)
{
    pthread_mutex_lock(&upstream->lock);
    if (list_is_linked(&claim->node)) {
        list_remove(&claim->node);
        upstream->waiting_count--;
        if (settles && upstream->is_settling && grant(upstream, claim))
            claim->server->is_chosen = upstream_lineup(upstream)->balance == BALANCE_SINGLE;
    }
    pthread_mutex_unlock(&upstream->lock);
    mailbox_cancel(claim->mailbox, &claim->answered);
}

void upstream_release(struct server *server)
{
    if (!server)
        return;
    struct upstream *upstream = server->upstream;
    pthread_mutex_lock(&upstream->lock);
    balancer_release(&upstream->balancer, server);
    if (!upstream->is_copy)
        answer_waiting(upstream);
    pthread_mutex_unlock(&upstream->lock);
    server_drop(server);
}
