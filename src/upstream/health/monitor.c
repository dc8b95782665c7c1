#include "spliced/upstream/health/monitor.h"

#include <stdio.h>

#include "spliced/base/secrets.h"
#include "spliced/base/timer.h"
#include "spliced/base/units.h"
#include "spliced/upstream/health/health.h"
#include "upstream/health/check.h"

// Checks that fall due within one tick share a wake-up.
#define TICK MILLISECOND
#define MIN_LATENESS (250 * MILLISECOND)
// An unchecked server retries an inconclusive check this soon, rather than after a whole interval.
#define INCONCLUSIVE_RETRY SECOND

static struct upstream *upstream_of(const struct check *check)
{
    return check->monitor->server->upstream;
}

static nanoseconds lateness(const struct check *check)
{
    return MAX(check->probe.conf->interval / 2, MIN_LATENESS);
}

static void request_slot(struct check *check)
{
    timer_restart(check->probe.loop, &check->timer, lateness(check));
    check_slot_request(&check->slot);
}

static void on_granted(struct check_slot *slot)
{
    struct check *check = CONTAINER_OF(slot, struct check, slot);
    ev_timer_stop(check->probe.loop, &check->timer);
    check->started_at = clock_now();
    probe_start(&check->probe);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct check *check = CONTAINER_OF(timer, struct check, timer);
    if (check->slot.state == SLOT_UNWANTED) {
        request_slot(check);
        return;
    }
    struct upstream *upstream = upstream_of(check);
    log_limited(&upstream->monitors.late_log, LOG_LEVEL_WARN,
                "upstream %s: checks are late by over %s, since only %u can run at once; %s",
                upstream->entry.key, duration_text(lateness(check)).text, check->slot.budget->limit,
                check->probe.conf->kind == CHECK_EXEC
                    ? "shorten timeout= or lengthen interval="
                    : "shorten timeout=, lengthen interval= or raise the descriptor limit");
}

static void schedule(struct check *check)
{
    nanoseconds interval = check->probe.conf->interval;
    nanoseconds now = clock_now();
    if (check->due == 0) {
        // The second run comes at a pseudo-random point in the interval, which spreads the checks
        // out.
        const char *key = check->monitor->server->entry.key;
        uint64_t hash = hash_bytes(key, strlen(key), (uint64_t)(uintptr_t)check);
        check->due = now + (nanoseconds)(hash % (uint64_t)interval);
    } else {
        check->due = MIN(MAX(check->due + interval, now), now + interval);
    }
    nanoseconds at = interval >= 20 * TICK ? check->due - check->due % TICK : check->due;
    timer_restart(check->probe.loop, &check->timer, at - now);
}

static void stop(struct check *check)
{
    probe_stop(&check->probe);
    ev_timer_stop(check->probe.loop, &check->timer);
    check_slot_release(&check->slot);
}

bool check_is_started(const struct check *check)
{
    return ev_is_active(&check->timer) || ev_is_pending(&check->timer) ||
           check->slot.state != SLOT_UNWANTED;
}

void check_run_now(struct check *check)
{
    stop(check);
    check->due = 0;
    request_slot(check);
}

void check_follow(struct check *check, const struct check_conf *conf)
{
    bool has_new_interval = check->probe.conf->interval != conf->interval;
    check->probe.conf = conf;
    if (has_new_interval && ev_is_active(&check->timer) && check->slot.state == SLOT_UNWANTED) {
        check->due = 0;
        schedule(check);
    }
}

struct reason {
    char text[SERVER_REASON_SIZE];
};

static struct reason make_reason(const struct check *check, const char *remark, const char *detail)
{
    AUTO_TEXT struct text scratch = {0};
    struct reason reason;
    snprintf(reason.text, sizeof(reason.text), "check %s%s: %s",
             check_kind_words[check->probe.conf->kind], remark, secrets_mask(detail, &scratch));
    return reason;
}

static void keep_failure(struct check *check, const char *detail)
{
    free(check->failure);
    check->failure = strdup(detail);
}

// A local problem says nothing about the server, so the server keeps its state.
static void note_inconclusive(struct check *check, const char *detail)
{
    struct server *server = check->monitor->server;
    bool is_repeated = check->last_result == RESULT_INCONCLUSIVE;
    check->last_result = RESULT_INCONCLUSIVE;
    keep_failure(check, detail);
    if (!is_repeated)
        log_limited(&server->upstream->monitors.inconclusive_log, LOG_LEVEL_WARN,
                    "upstream %s: cannot run a health check, so server %s stays %s: %s",
                    server->upstream->entry.key, server->name, server_state_word(server->health),
                    detail);
    if (server->health != SERVER_DOWN)
        health_set_reason(server, make_reason(check, " gave no verdict", detail).text);
    if (check->record.state != SERVER_UNCHECKED)
        return;
    if (check->probe.conf->interval > INCONCLUSIVE_RETRY) {
        check->due = 0;
        timer_restart(check->probe.loop, &check->timer, INCONCLUSIVE_RETRY);
    }
    if (is_repeated)
        health_stop_expecting(server);
}

static void ignore_failure(struct check *check, const char *detail)
{
    struct server *server = check->monitor->server;
    check->last_result = RESULT_IGNORED;
    keep_failure(check, detail);
    check->record.streak = MIN(check->record.streak + 1, check->probe.conf->fall);
    if (server->health == SERVER_UP)
        health_set_reason(server,
                          make_reason(check, " is ignored until it has passed", detail).text);
}

static bool takes_down_at_once(const struct check_conf *conf, enum probe_result result)
{
    return (result == PROBE_WRONG_ANSWER || result == PROBE_OTHER_ROLE) &&
           conf->wrong_answer == WRONG_ANSWER_DOWN;
}

// Returns whether the check's state has changed.
static bool count_result(struct check *check, enum probe_result result)
{
    const struct check_conf *conf = check->probe.conf;
    struct check_record *record = &check->record;
    enum server_state found = result == PROBE_PASSED ? SERVER_UP : SERVER_DOWN;
    record->streak = found == record->state ? 0 : record->streak + 1;
    unsigned needed = found == SERVER_UP ? conf->rise : conf->fall;
    if (record->state == SERVER_UNCHECKED || takes_down_at_once(conf, result))
        needed = 1;
    if (record->streak < needed)
        return false;
    record->state = found;
    record->streak = 0;
    return true;
}

static bool are_all_up(const struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++)
        if (monitor->checks[i].record.state != SERVER_UP)
            return false;
    return true;
}

static bool is_down_only_for_role(const struct monitor *monitor)
{
    bool is_down = false;
    for (size_t i = 0; i < monitor->check_count; i++) {
        const struct check *check = &monitor->checks[i];
        if (check->record.state == SERVER_DOWN && !check->saw_other_role)
            return false;
        is_down |= check->record.state == SERVER_DOWN;
    }
    return is_down;
}

// Like a server that is up, one in the other role has failed only after `fall` results in a row.
// Returns true until then.
static bool forgive_in_other_role(struct check *check, enum probe_result result)
{
    const struct check_conf *conf = check->probe.conf;
    bool counts = check->saw_other_role && check->record.state == SERVER_DOWN &&
                  result != PROBE_PASSED && result != PROBE_OTHER_ROLE &&
                  !takes_down_at_once(conf, result);
    check->failures_in_other_role = counts ? check->failures_in_other_role + 1 : 0;
    return counts && check->failures_in_other_role < conf->fall;
}

static void take_down(const struct check *check, const char *detail)
{
    struct server *server = check->monitor->server;
    bool was_down = server->health == SERVER_DOWN;
    bool had_other_role = server->has_other_role;
    server->has_other_role = is_down_only_for_role(check->monitor);
    health_take_down(server, make_reason(check, "", detail).text,
                     check->record.proof == CHECK_PROVEN);
    if (was_down && server->has_other_role != had_other_role)
        health_announce_cause(server);
}

static void apply_result(struct check *check, enum probe_result result, const char *detail)
{
    struct server *server = check->monitor->server;
    bool is_reason_stale = check->last_result != RESULT_COUNTED || check->record.streak > 0;
    check->last_result = RESULT_COUNTED;
    bool is_forgiven = forgive_in_other_role(check, result);
    is_reason_stale |= count_result(check, result);
    if (is_forgiven)
        return;
    if (result != PROBE_PASSED)
        check->saw_other_role = result == PROBE_OTHER_ROLE;
    if (result != PROBE_PASSED && check->record.state == SERVER_DOWN)
        take_down(check, detail);
    else if (result != PROBE_PASSED && check->awaits_pass && server->health == SERVER_UP)
        health_set_reason(server, make_reason(check, "", detail).text); // for `enable --wait`
    else if (result == PROBE_PASSED && (is_reason_stale || server->health != SERVER_UP) &&
             are_all_up(check->monitor) && !ev_is_active(&server->sideline_timer))
        health_set(server, SERVER_UP, make_reason(check, "", detail).text);
}

static void measure_run(struct check *check, enum probe_result result)
{
    const struct monitor *monitor = check->monitor;
    struct server *server = monitor->server;
    if (result == PROBE_INCONCLUSIVE) {
        server->check_counts.inconclusive++;
        return;
    }
    if (result == PROBE_PASSED)
        server->check_counts.passed++;
    else if (result == PROBE_OTHER_ROLE)
        server->check_counts.other_role++;
    else
        server->check_counts.failed++;
    check->duration = clock_now() - check->started_at;
    server->check_duration = 0;
    for (size_t i = 0; i < monitor->check_count; i++)
        server->check_duration = MAX(server->check_duration, monitor->checks[i].duration);
}

static void on_result(struct probe *probe, enum probe_result result, const char *detail)
{
    struct check *check = CONTAINER_OF(probe, struct check, probe);
    const struct check_record *record = &check->record;
    check_slot_release(&check->slot);
    schedule(check);
    measure_run(check, result);
    if (result == PROBE_INCONCLUSIVE) {
        note_inconclusive(check, detail);
        return;
    }
    bool has_passed = result == PROBE_PASSED;
    check->slot.checker->passed += has_passed;
    check->slot.checker->failed += !has_passed;
    check->awaits_pass &= !has_passed;
    if (has_passed)
        check_prove(check);
    if (record->proof != CHECK_PROVEN && record->state == SERVER_UP)
        ignore_failure(check, detail);
    else
        apply_result(check, result, detail);
}

struct monitor *monitor_new(struct checker *checker, struct server *server,
                            const struct upstream_conf *conf, uint16_t check_port)
{
    struct monitor *monitor =
        calloc(1, sizeof(*monitor) + conf->check_count * sizeof(struct check));
    if (!monitor)
        return NULL;
    *monitor = (struct monitor){server, check_port, conf->check_count};
    for (size_t i = 0; i < conf->check_count; i++) {
        const struct check_conf *own = &conf->checks[i];
        enum check_resource resource = check_resource(own);
        monitor->hash = hash_bytes(&own->probe_hash, sizeof(uint64_t), monitor->hash);
        monitor->checks[i] = (struct check){
            .probe = {.loop = checker->loop, .conf = own, .server = server, .on_result = on_result},
            .monitor = monitor,
            .slot = {.checker = checker,
                     .budget = &checker->budgets[resource],
                     .queue = &server->upstream->monitors.queues[resource],
                     .on_granted = on_granted},
            .record = {.definition = check_definition_hash(conf, own),
                       .port = check_port,
                       .timeout = own->timeout},
        };
        ev_init(&monitor->checks[i].timer, on_timer);
    }
    return monitor;
}

void monitor_resume(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++)
        check_run_now(&monitor->checks[i]);
}

void monitor_start(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++) {
        monitor->checks[i].record.state = SERVER_UNCHECKED;
        monitor->checks[i].record.streak = 0;
        monitor->checks[i].last_result = RESULT_NONE;
    }
    monitor_resume(monitor);
}

void monitor_recheck(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++)
        monitor->checks[i].awaits_pass = true;
    monitor_resume(monitor);
}

bool monitor_awaits_pass(const struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++)
        if (monitor->checks[i].awaits_pass)
            return true;
    return false;
}

bool monitor_is_conclusive(const struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++)
        if (monitor->checks[i].record.proof != CHECK_PROVEN ||
            monitor->checks[i].last_result == RESULT_INCONCLUSIVE)
            return false;
    return true;
}

void monitor_stop(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++)
        stop(&monitor->checks[i]);
}

void monitor_free(struct monitor *monitor)
{
    for (size_t i = 0; monitor && i < monitor->check_count; i++) {
        stop(&monitor->checks[i]);
        free(monitor->checks[i].failure);
    }
    free(monitor);
}
