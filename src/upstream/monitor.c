#include "spliced/upstream/monitor.h"

#include <inttypes.h>
#include <stdio.h>

#include "spliced/base/timer.h"
#include "spliced/upstream/health.h"
#include "spliced/upstream/probe.h"

#define MOST_PROGRAMS 64
#define FEWEST_SOCKETS 8
// So many start in one turn of the loop, which then gets to read some answers.
#define START_BATCH 32
// Checks that fall due within one tick share a wake-up.
#define TICK MILLISECOND

struct check {
    struct probe probe;
    struct monitor *monitor;
    ev_timer timer;
    nanoseconds due;
    struct list waiting;
    struct check_lane *lane;
    bool is_running;
    enum server_state state;
    unsigned streak; // of results that contradict the state
};

struct monitor {
    struct checker *checker;
    struct server *server;
    uint64_t question_hash;
    size_t check_count;
    struct check checks[];
};

static uint64_t question_hash(const struct upstream_conf *conf, uint16_t check_port)
{
    uint64_t hash = check_port;
    for (size_t i = 0; i < conf->check_count; i++)
        hash = hash_bytes(&conf->checks[i].question_hash, sizeof(uint64_t), hash);
    return hash;
}

static void start_waiting(struct check_lane *lane)
{
    for (int i = 0; i < START_BATCH && lane->running < lane->limit; i++) {
        if (list_is_empty(&lane->waiting))
            return;
        struct check *check = CONTAINER_OF(lane->waiting.next, struct check, waiting);
        list_remove(&check->waiting);
        lane->running++;
        check->is_running = true;
        probe_start(&check->probe);
    }
}

static bool can_start(const struct check_lane *lane)
{
    return lane->running < lane->limit && !list_is_empty(&lane->waiting);
}

static void start_soon(struct checker *checker)
{
    if (!ev_is_active(&checker->start_more) &&
        (can_start(&checker->sockets) || can_start(&checker->programs)))
        timer_restart(checker->loop, &checker->start_more, 0);
}

static void on_start_more(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct checker *checker = CONTAINER_OF(timer, struct checker, start_more);
    ev_now_update(loop);
    start_waiting(&checker->sockets);
    start_waiting(&checker->programs);
    start_soon(checker);
}

static void enqueue(struct check *check)
{
    list_append(&check->lane->waiting, &check->waiting);
    start_soon(check->monitor->checker);
}

static void on_due(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    enqueue(CONTAINER_OF(timer, struct check, timer));
}

static void leave_lane(struct check *check)
{
    list_remove(&check->waiting);
    check->lane->running -= check->is_running;
    check->is_running = false;
    start_soon(check->monitor->checker);
}

static void schedule(struct check *check)
{
    nanoseconds interval = check->probe.conf->interval;
    nanoseconds now = clock_now();
    if (check->due == 0) {
        // The second run comes at a place of its own in the interval, which spreads them all.
        const char *key = check->monitor->server->entry.key;
        uint64_t lot = hash_bytes(key, strlen(key), (uint64_t)(uintptr_t)check);
        check->due = now + (nanoseconds)(lot % (uint64_t)interval);
    } else {
        check->due = MIN(MAX(check->due + interval, now), now + interval);
    }
    nanoseconds at = interval >= 20 * TICK ? check->due - check->due % TICK : check->due;
    timer_restart(check->probe.loop, &check->timer, at - now);
}

// Returns whether the check's state has changed.
static bool take_verdict(struct check *check, enum verdict verdict)
{
    const struct check_conf *conf = check->probe.conf;
    enum server_state found = verdict == VERDICT_PASSED ? SERVER_UP : SERVER_DOWN;
    check->streak = found == check->state ? 0 : check->streak + 1;
    unsigned needed = found == SERVER_UP ? conf->rise : conf->fall;
    if (check->state == SERVER_UNCHECKED || verdict == VERDICT_WRONG)
        needed = 1;
    if (check->streak < needed)
        return false;
    check->state = found;
    check->streak = 0;
    return true;
}

static void report(const struct check *check, const char *detail)
{
    const struct monitor *monitor = check->monitor;
    for (size_t i = 0; i < monitor->check_count && check->state == SERVER_UP; i++)
        if (monitor->checks[i].state != SERVER_UP)
            return;
    char reason[sizeof(monitor->server->reason)];
    snprintf(reason, sizeof(reason), "check %s: %s", check_kind_words[check->probe.conf->kind],
             detail);
    health_set(monitor->server, check->state, reason);
}

static void on_verdict(struct probe *probe, enum verdict verdict, const char *detail)
{
    static struct log_limit shortage_log;
    struct check *check = CONTAINER_OF(probe, struct check, probe);
    struct checker *checker = check->monitor->checker;
    leave_lane(check);
    schedule(check);
    if (verdict == VERDICT_UNDECIDED) {
        log_limited(&shortage_log, LOG_LEVEL_WARN, "cannot run a health check: %s", detail);
        return;
    }
    checker->passed += verdict == VERDICT_PASSED;
    checker->failed += verdict != VERDICT_PASSED;
    // The reason for being down is kept current.
    if (take_verdict(check, verdict) || (verdict != VERDICT_PASSED && check->state == SERVER_DOWN))
        report(check, detail);
}

bool monitor_matches(const struct monitor *monitor, const struct upstream_conf *conf,
                     uint16_t check_port)
{
    return monitor->check_count == conf->check_count &&
           monitor->question_hash == question_hash(conf, check_port);
}

struct monitor *monitor_new(struct checker *checker, struct server *server,
                            const struct upstream_conf *conf, uint16_t check_port)
{
    struct monitor *monitor =
        calloc(1, sizeof(*monitor) + conf->check_count * sizeof(struct check));
    if (!monitor)
        return NULL;
    *monitor =
        (struct monitor){checker, server, question_hash(conf, check_port), conf->check_count};
    for (size_t i = 0; i < conf->check_count; i++) {
        struct check *check = &monitor->checks[i];
        check->probe = (struct probe){.loop = checker->loop,
                                      .conf = &conf->checks[i],
                                      .server = server,
                                      .on_verdict = on_verdict};
        check->monitor = monitor;
        check->lane = conf->checks[i].kind == CHECK_EXEC ? &checker->programs : &checker->sockets;
        ev_init(&check->timer, on_due);
    }
    return monitor;
}

void monitor_follow(struct monitor *monitor, const struct upstream_conf *conf)
{
    for (size_t i = 0; i < monitor->check_count; i++) {
        struct check *check = &monitor->checks[i];
        bool has_new_interval = check->probe.conf->interval != conf->checks[i].interval;
        check->probe.conf = &conf->checks[i];
        if (has_new_interval && ev_is_active(&check->timer)) {
            check->due = 0;
            schedule(check);
        }
    }
}

void monitor_resume(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++) {
        monitor->checks[i].due = 0;
        enqueue(&monitor->checks[i]);
    }
}

void monitor_start(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++) {
        monitor->checks[i].state = SERVER_UNCHECKED;
        monitor->checks[i].streak = 0;
    }
    monitor_resume(monitor);
}

// As in 8f3a,u0,d1: the hash, and for each check its state and streak.
static const char state_letters[] = {
    [SERVER_UNCHECKED] = 'n', [SERVER_UP] = 'u', [SERVER_DOWN] = 'd'};

void monitor_remember(const struct monitor *monitor, struct text *memory)
{
    text_printf(memory, "%" PRIx64, monitor->question_hash);
    for (size_t i = 0; i < monitor->check_count; i++)
        text_printf(memory, ",%c%u", state_letters[monitor->checks[i].state],
                    monitor->checks[i].streak);
}

bool monitor_recall(struct monitor *monitor, const char *memory)
{
    char *at;
    if (!memory || strtoull(memory, &at, 16) != monitor->question_hash)
        return false;
    for (size_t i = 0; i < monitor->check_count; i++) {
        const char *letter =
            *at == ',' ? memchr(state_letters, at[1], sizeof(state_letters)) : NULL;
        if (!letter)
            return false;
        monitor->checks[i].state = (enum server_state)(letter - state_letters);
        monitor->checks[i].streak = (unsigned)strtoul(at + 2, &at, 10);
    }
    return true;
}

void monitor_stop(struct monitor *monitor)
{
    for (size_t i = 0; i < monitor->check_count; i++) {
        struct check *check = &monitor->checks[i];
        probe_stop(&check->probe);
        ev_timer_stop(check->probe.loop, &check->timer);
        leave_lane(check);
    }
}

void monitor_free(struct monitor *monitor)
{
    if (monitor)
        monitor_stop(monitor);
    free(monitor);
}

void checker_init(struct checker *checker, struct ev_loop *loop)
{
    *checker = (struct checker){.loop = loop};
    list_init(&checker->sockets.waiting);
    list_init(&checker->programs.waiting);
    ev_init(&checker->start_more, on_start_more);
}

void checker_free(struct checker *checker)
{
    ev_timer_stop(checker->loop, &checker->start_more);
}

unsigned checker_set_limit(struct checker *checker, const struct conf *conf,
                           unsigned descriptor_limit)
{
    // A name stands for any number of servers, so it counts as many.
    size_t wanted = 0;
    for (size_t i = 0; i < conf->upstream_count; i++) {
        const struct upstream_conf *upstream = &conf->upstreams[i];
        for (size_t line = 0; line < upstream->server_count; line++) {
            enum address_kind kind = upstream->servers[line].address.kind;
            wanted +=
                upstream->check_count * (kind == ADDRESS_IP || kind == ADDRESS_UNIX ? 1 : 256);
        }
    }
    unsigned limit = (unsigned)MIN(wanted, MAX(descriptor_limit / 8, FEWEST_SOCKETS));
    checker->sockets.limit = limit;
    checker->programs.limit = MIN(limit, MOST_PROGRAMS);
    start_soon(checker);
    return limit + checker->programs.limit;
}
