// A server's health is unchecked, up or down. Three things change it or override it:
// - Active checks. A monitor (monitor.c) runs probes, and calls health_set or health_take_down.
// - Passive checks. Workers report failed connects. After three in a row, a server without
//   conclusive active checks is sidelined: it is down for 10 seconds. The last usable server is
//   never sidelined.
// - The operator, who sets the admin state to up, draining or disabled.
//
// A change only marks the upstream. Before the loop next sleeps, one update (health_end_change)
// recomputes the active servers, answers queued requests, and evicts servers. To evict a server is
// to close its connections, as `on-down close` and `on-up close-backups` ask.
#include "spliced/upstream/health/health.h"

#include <stdio.h>

#include "spliced/base/socket.h"
#include "spliced/base/timer.h"
#include "spliced/upstream/server_log.h"
#include "upstream/balance/slow_start.h"

#define FAILURES_TO_SIDELINE 3
#define SIDELINE_TIME (10 * SECOND)

static struct ev_loop *loop_of(const struct upstream *upstream)
{
    return upstream->set->mailbox->loop;
}

static void log_state(const struct server *server, enum log_level level, const char *state,
                      const char *reason)
{
    bool is_named = strcmp(server->name, server->address_text) != 0;
    log_event(level,
              LOG_EVENT("server_state", SERVER_LOG_FIELDS(server), LOG_WORD("state", state),
                        LOG_TEXT("reason", reason)),
              "upstream %s: server %s%s%s%s is %s: %s", server->upstream->entry.key, server->name,
              is_named ? " (" : "", is_named ? server->address_text : "", is_named ? ")" : "",
              state, reason);
}

static bool closes_on_down(const struct upstream *upstream)
{
    return upstream->conf && upstream->conf->on_down == ON_DOWN_CLOSE;
}

// Updates are batched: each one visits all servers, and many may change in one loop iteration.
static void schedule_update(struct upstream *upstream)
{
    if (!list_is_linked(&upstream->update_node))
        list_append(&upstream->set->pending_updates, &upstream->update_node);
    ev_prepare_start(loop_of(upstream), &upstream->set->update_watcher);
}

void health_set_reason(struct server *server, const char *reason)
{
    snprintf(server->reason, sizeof(server->reason), "%s", reason);
}

static void change_health(struct server *server, enum server_state health, const char *reason)
{
    server->health = health;
    server->has_other_role &= health == SERVER_DOWN;
    if (server->admin_state == SERVER_UP)
        server_mark_state_change(server);
    server->health_changes++;
    server->failures_in_a_row = 0;
    server->is_check_overdue = false;
    server->is_being_evicted = false;
    log_state(server, health == SERVER_DOWN ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
              server_state_word(health), reason);
    schedule_update(server->upstream);
}

void health_set(struct server *server, enum server_state health, const char *reason)
{
    ev_timer_stop(loop_of(server->upstream), &server->sideline_timer);
    health_set_reason(server, reason);
    if (server->health != health)
        change_health(server, health, reason);
}

void health_take_down(struct server *server, const char *reason, bool may_close)
{
    bool has_evicted = server->health == SERVER_DOWN && !server->keeps_connections;
    health_set(server, SERVER_DOWN, reason);
    if (has_evicted)
        return;
    server->keeps_connections = !may_close;
    if (!may_close)
        return;
    if (closes_on_down(server->upstream))
        server->is_being_evicted = true;
    schedule_update(server->upstream);
}

void health_announce_cause(struct server *server)
{
    if (server->admin_state == SERVER_UP)
        server_mark_state_change(server);
    log_state(server, server->has_other_role ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
              server_state_word(SERVER_DOWN), server->reason);
}

void health_stop_expecting(struct server *server)
{
    if (!server->is_check_overdue)
        schedule_update(server->upstream);
    server->is_check_overdue = true;
}

static bool is_wanted(const struct server *server)
{
    return server->admin_state == SERVER_UP && server->weight > 0;
}

static bool is_expected(const struct server *server)
{
    return is_wanted(server) && server->health == SERVER_UNCHECKED && !server->is_check_overdue;
}

static bool has_usable(const struct server_set *server_set, const struct server *except)
{
    for (size_t i = 0; i < server_set->member_count; i++) {
        const struct server *server = server_set->members[i];
        if (server != except && is_wanted(server) && server->health == SERVER_UP)
            return true;
    }
    return false;
}

static void reinstate_sidelined(const struct server_set *server_set)
{
    for (size_t i = 0; i < server_set->member_count; i++)
        if (ev_is_active(&server_set->members[i]->sideline_timer) &&
            is_wanted(server_set->members[i]))
            health_set(server_set->members[i], SERVER_UP, "no other server is left");
}

// Whether a server that awaits its first check could take traffic from the active servers.
static bool may_be_displaced(const struct server_set *server_set)
{
    const struct server *first = server_set->active[0];
    bool goes_by_position =
        server_set->balance == BALANCE_FIRST || server_set->balance == BALANCE_SINGLE ||
        (first->rank >= BACKUP_RANK && server_set->backups_use == BACKUPS_FIRST);
    for (size_t i = 0; i < server_set->member_count && !first->is_chosen; i++) {
        const struct server *server = server_set->members[i];
        if (!is_expected(server) || server->rank > first->rank)
            continue;
        if (server->rank < first->rank || server_set->balance >= BALANCE_HASH_CLIENT ||
            (goes_by_position && server->position < first->position))
            return true;
    }
    return false;
}

// Under the lock.
static void rebalance(struct upstream *upstream)
{
    struct server_set *server_set = upstream->balancer.server_set;
    bool is_single = server_set->balance == BALANCE_SINGLE;
    bool expects_servers = upstream->awaits_dns;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        bool stays_chosen = is_single && is_wanted(server) && server->health != SERVER_DOWN;
        // Cancel dials in progress. They could otherwise reach the server after it has returned in
        // another role.
        if ((server->is_chosen && !stays_chosen) ||
            (server->is_usable && server->health == SERVER_DOWN))
            server->evictions++;
        server->is_usable = is_wanted(server) && server->health == SERVER_UP;
        server->sheds_sessions = server->admin_state == SERVER_DISABLED ||
                                 (server->health == SERVER_DOWN && !server->keeps_connections);
        server->is_chosen &= stays_chosen;
        expects_servers |= is_expected(server);
    }
    balancer_refresh(&upstream->balancer);
    upstream->expects_servers = expects_servers && upstream->conf;
    // An upstream that is already serving does not wait for a new server's first check. It waits
    // only if traffic would meanwhile go to a worse rank, or under `balance single`, where the
    // choice lasts.
    bool keeps_serving = upstream->is_serving && !is_single && server_set->active_count &&
                         server_set->active[0]->rank <= upstream->best_rank;
    upstream->awaits_better_server =
        upstream->expects_servers && !keeps_serving && server_set->active_count &&
        (may_be_displaced(server_set) ||
         (upstream->awaits_dns && server_set->active[0]->rank >= BACKUP_RANK));
    if (is_single && server_set->active_count && !upstream->awaits_better_server)
        server_set->active[0]->is_chosen = true;
}

// Returns whether there is any connection to close.
static bool mark_evictions(struct upstream *upstream, unsigned rank)
{
    const struct server_set *server_set = upstream_server_set(upstream);
    bool closes_backups = upstream->conf && upstream->conf->on_up == ON_UP_CLOSE_BACKUPS &&
                          rank < upstream->best_rank;
    upstream->is_evicting_fallbacks = closes_backups;
    bool has_evictions = closes_backups;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        if (closes_backups && server->rank > rank && rank < BACKUP_RANK)
            server->is_being_evicted = true;
        if (!server->is_being_evicted)
            continue;
        server->evictions++;
        has_evictions |= server->connections > 0;
    }
    return has_evictions;
}

void health_end_change(struct upstream *upstream, bool may_evict)
{
    const struct server_set *server_set = upstream_server_set(upstream);
    if (!has_usable(server_set, NULL))
        reinstate_sidelined(server_set);
    list_remove(&upstream->update_node);
    rebalance(upstream);
    nanoseconds next_step = slow_start_update(upstream, clock_now());
    if (next_step)
        timer_restart(loop_of(upstream), &upstream->slow_start_timer, next_step);
    upstream->is_serving = server_set->active_count && !upstream->awaits_better_server;
    unsigned rank = upstream->is_serving ? server_set->active[0]->rank : NO_RANK;
    bool has_evictions = may_evict && mark_evictions(upstream, rank);
    upstream_end_change(upstream);

    if (has_evictions)
        upstream->set->evict(upstream->set, upstream);
    for (size_t i = 0; i < server_set->member_count; i++)
        server_set->members[i]->is_being_evicted = false;
    // Waiting for first checks is not an outage, so it must not trigger `on-up` later.
    if (upstream->is_serving || !upstream->expects_servers)
        upstream->best_rank = rank;
    bool is_out = !server_set->active_count && !upstream->expects_servers && upstream->conf;
    if (is_out && !upstream->is_out)
        log_event(LOG_LEVEL_WARN,
                  LOG_EVENT("upstream_out", LOG_TEXT("upstream", upstream->entry.key)),
                  "upstream %s has no server to use", upstream->entry.key);
    upstream->is_out = is_out;
}

static void update(struct upstream *upstream)
{
    upstream_begin_change(upstream);
    health_end_change(upstream, true);
}

static void on_update(struct ev_loop *loop, ev_prepare *watcher, UNUSED int events)
{
    struct upstream_set *set = CONTAINER_OF(watcher, struct upstream_set, update_watcher);
    while (!list_is_empty(&set->pending_updates))
        update(CONTAINER_OF(set->pending_updates.next, struct upstream, update_node));
    ev_prepare_stop(loop, watcher);
}

void health_apply_now(struct upstream_set *set)
{
    on_update(set->mailbox->loop, &set->update_watcher, 0);
}

void health_reset(struct server *server)
{
    server->failures_in_a_row = 0;
    if (server->monitor && server->admin_state != SERVER_DISABLED) {
        health_set(server, SERVER_UNCHECKED,
                   "it must pass its checks before it gets traffic again");
        monitor_start(server->monitor);
    } else if (!server->monitor && ev_is_active(&server->sideline_timer)) {
        health_set(server, SERVER_UP, "it was put back in service");
    }
}

void health_set_admin_state(struct server *server, enum server_state admin_state,
                            const char *reason)
{
    enum server_state before = server->admin_state;
    if (admin_state == SERVER_UP && before == SERVER_UP && server->monitor)
        monitor_recheck(server->monitor);
    if (admin_state == before)
        return;
    server->admin_state = admin_state;
    server_mark_state_change(server);
    log_state(server, LOG_LEVEL_INFO,
              admin_state == SERVER_UP ? "enabled" : server_state_word(admin_state), reason);
    if (admin_state == SERVER_DISABLED) {
        server->is_being_evicted = closes_on_down(server->upstream);
        if (server->monitor)
            monitor_stop(server->monitor);
    } else if (admin_state == SERVER_UP || before == SERVER_DISABLED) {
        health_reset(server);
    }
    schedule_update(server->upstream);
}

static void on_sideline_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    health_set(CONTAINER_OF(timer, struct server, sideline_timer), SERVER_UP,
               "it is back after being left out for 10s");
}

static bool has_conclusive_checks(const struct server *server)
{
    return server->monitor && monitor_is_conclusive(server->monitor);
}

static void sideline(struct server *server, const char *reason, bool may_close)
{
    if (!server->is_member || server->health != SERVER_UP ||
        !has_usable(upstream_server_set(server->upstream), server))
        return;
    health_take_down(server, reason, may_close);
    timer_restart(loop_of(server->upstream), &server->sideline_timer, SIDELINE_TIME);
}

static void on_keeps_failing(struct message *message)
{
    struct server *server = CONTAINER_OF(message, struct server, keeps_failing);
    if (has_conclusive_checks(server)) {
        server->failures_in_a_row = 0;
        return;
    }
    // If the checks are inconclusive, a mistake on our side may be failing the connects too. So
    // only a server without checks has its connections closed.
    sideline(server, "three connects in a row failed; it is left out for 10s", !server->monitor);
}

// The fault may be in our certificate, so open connections stay open.
static void on_refuses_certificate(struct message *message)
{
    sideline(CONTAINER_OF(message, struct server, refuses_certificate),
             "it refused our TLS certificate; it is left out for 10s", false);
}

// One refusal is enough, because each one fails a client: by then it is too late to retry.
void health_note_refused_certificate(struct server *server)
{
    server->connect_failures++;
    mailbox_post(server->upstream->set->mailbox, &server->refuses_certificate);
}

void health_note_success(struct server *server)
{
    server->connected++;
    if (server->failures_in_a_row)
        server->failures_in_a_row = 0;
}

void health_note_failure(struct server *server, int error)
{
    server->connect_failures++;
    // The client chose the port, and one closed port says nothing about the server's others.
    if (server->shift.is_set && (error == -ECONNREFUSED || socket_error_follows_connect(error)))
        return;
    if (++server->failures_in_a_row >= FAILURES_TO_SIDELINE)
        mailbox_post(server->upstream->set->mailbox, &server->keeps_failing);
}

void health_init_set(struct upstream_set *set)
{
    list_init(&set->pending_updates);
    ev_prepare_init(&set->update_watcher, on_update);
}

static void on_slow_start_step(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    schedule_update(CONTAINER_OF(timer, struct upstream, slow_start_timer));
}

void health_init_upstream(struct upstream *upstream)
{
    ev_init(&upstream->slow_start_timer, on_slow_start_step);
}

void health_init_server(struct server *server)
{
    server->keeps_failing.deliver = on_keeps_failing;
    server->refuses_certificate.deliver = on_refuses_certificate;
    ev_init(&server->sideline_timer, on_sideline_over);
}
