// How a connection gets a server:
// - server_source.c builds the upstream's server set from the conf and from DNS answers (dns/).
// - health/ decides which members are usable. It runs on the main thread.
// - A worker starts a dial (connect/dial.c), which calls upstream_request_server.
// - balance/ chooses among the usable members of the best rank.
// - If all of those are full, or a DNS answer or a first check is awaited, the request is queued.
//   Whichever thread later frees a server answers the request through the worker's mailbox.
// - When the connection ends, it calls upstream_release.
//
// One mutex for each upstream guards the balancer and the queue. Upstreams and servers live in
// registries, so they survive reloads. saved.c carries them through an upgrade.
#include "spliced/upstream/upstream.h"

#include <errno.h>

#include "spliced/base/clock.h"
#include "spliced/upstream/health/health.h"

// The minimum time that a finisher waits for the daemon to choose a server.
#define DAEMON_TIMEOUT (2 * SECOND)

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
    health_init_upstream(upstream);
    upstream->balancer.server_set = server_set_new(0, 0);
    if (upstream->balancer.server_set)
        return upstream;
    upstream_free(upstream);
    return NULL;
}

void upstream_free(struct upstream *upstream)
{
    list_remove(&upstream->update_node);
    ev_timer_stop(upstream->set->mailbox->loop, &upstream->slow_start_timer);
    tls_client_drop(upstream->traffic_tls);
    server_set_free(upstream->balancer.server_set);
    list_for_each (struct server, server, &upstream->servers.entries, entry.node)
        server_pin(server, false);
    registry_free(&upstream->servers);
    pthread_mutex_destroy(&upstream->lock);
    free(upstream);
}

struct endpoint upstream_source(const struct server *server, size_t nth)
{
    const struct server_set *server_set = upstream_server_set(server->upstream);
    size_t suitable = 0;
    for (size_t i = 0; i < server_set->source_count; i++)
        suitable += server_set->sources[i].family == server->address.any.sa_family;
    size_t skip = suitable ? nth % suitable : 0;
    for (size_t i = 0; i < server_set->source_count; i++)
        if (server_set->sources[i].family == server->address.any.sa_family && skip-- == 0)
            return server_set->sources[i];
    return (struct endpoint){.family = AF_UNSPEC};
}

// This and the next three functions run under the lock.
static void fill_request(struct server_request *request, struct server *server)
{
    const struct upstream *upstream = server->upstream;
    request->server = server;
    request->rules = upstream->rules;
    tls_client_drop(request->tls);
    request->tls = tls_client_hold(upstream->traffic_tls);
    request->server_evictions = server->evictions;
    request->source = upstream_source(server, server->next_source++);
}

static struct server *grant(struct upstream *upstream, struct server_request *request)
{
    struct server *server = balancer_choose(&upstream->balancer, &request->key);
    if (server)
        fill_request(request, server_hold(server));
    return server;
}

// Returns 0, with or without a server, or -EAGAIN if the request must wait.
static int answer(struct upstream *upstream, struct server_request *request)
{
    if (upstream_server_set(upstream)->active_count == 0)
        return upstream->expects_servers ? -EAGAIN : 0;
    return !upstream->awaits_better_server && grant(upstream, request) ? 0 : -EAGAIN;
}

// Serves the queue in order of arrival. No server is free while requests wait, so a new request
// cannot overtake them.
static void answer_waiting(struct upstream *upstream)
{
    while (!list_is_empty(&upstream->waiting)) {
        struct server_request *request =
            CONTAINER_OF(upstream->waiting.next, struct server_request, node);
        if (answer(upstream, request) < 0)
            return;
        list_remove(&request->node);
        upstream->waiting_count--;
        mailbox_post(request->mailbox, &request->answered);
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

int upstream_request_server(struct upstream *upstream, struct server_request *request)
{
    pthread_mutex_lock(&upstream->lock);
    request->rules = upstream->rules;
    request->queue_timeout = upstream->queue_timeout;
    // A finisher's copy has stale health, admin states and connection counts.
    bool asks_daemon = upstream->is_copy && !balance_key_is_retry(&request->key);
    if (asks_daemon)
        request->queue_timeout = MAX(request->queue_timeout, DAEMON_TIMEOUT);
    request->would_wait = asks_daemon || answer(upstream, request) < 0;
    bool is_answered = !request->would_wait || request->never_waits;
    if (!is_answered) {
        list_append(&upstream->waiting, &request->node);
        upstream->waiting_count++;
    }
    pthread_mutex_unlock(&upstream->lock);
    return is_answered ? 0 : -EINPROGRESS;
}

bool upstream_has_rules(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    bool has_rules = upstream->rules.version != 0;
    pthread_mutex_unlock(&upstream->lock);
    return has_rules;
}

void upstream_restore_request(struct server *server, struct server_request *request)
{
    struct upstream *upstream = server->upstream;
    pthread_mutex_lock(&upstream->lock);
    balancer_count(&upstream->balancer, server_hold(server));
    if (request)
        fill_request(request, server);
    pthread_mutex_unlock(&upstream->lock);
}

void upstream_cancel_request(struct upstream *upstream, struct server_request *request,
                             bool takes_best_now)
{
    pthread_mutex_lock(&upstream->lock);
    if (list_is_linked(&request->node)) {
        list_remove(&request->node);
        upstream->waiting_count--;
        if (takes_best_now && upstream->awaits_better_server && grant(upstream, request))
            request->server->is_chosen = upstream_server_set(upstream)->balance == BALANCE_SINGLE;
    }
    pthread_mutex_unlock(&upstream->lock);
    mailbox_cancel(request->mailbox, &request->answered);
}

bool server_request_was_tried(const struct server_request *request)
{
    for (size_t i = 0; i < MAX_TRIED_SERVERS; i++)
        if (request->key.tried[i] == request->server)
            return true;
    return false;
}

static void release_server(struct server_request *request)
{
    upstream_release(request->server);
    request->server = NULL;
}

void upstream_request_another(struct server_request *request)
{
    struct upstream *upstream = request->server->upstream;
    size_t count = 0;
    while (count < MAX_TRIED_SERVERS && request->key.tried[count])
        count++;
    if (count < MAX_TRIED_SERVERS)
        request->key.tried[count] = server_hold(request->server);
    release_server(request);
    request->never_waits = true;
    if (count < MAX_TRIED_SERVERS)
        upstream_request_server(upstream, request);
    if (request->server && server_request_was_tried(request))
        release_server(request);
}

void server_request_free(struct server_request *request)
{
    release_server(request);
    for (size_t i = 0; i < MAX_TRIED_SERVERS; i++) {
        server_drop(request->key.tried[i]);
        request->key.tried[i] = NULL;
    }
    tls_client_drop(request->tls);
    request->tls = NULL;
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
