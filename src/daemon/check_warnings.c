#include "daemon/check_warnings.h"

#include "daemon/control/reply.h"
#include "daemon/daemon.h"
#include "spliced/base/secrets.h"
#include "spliced/base/timer.h"

// Longer than a check's default timeout, so that the warning can give the cause.
#define MAX_WAIT (2500 * MILLISECOND)
#define POLL_PERIOD (5 * MILLISECOND)

struct held_reply {
    struct list node;
    struct daemon *daemon;
    struct list callers;
    json_t *reply;
    nanoseconds deadline;
    ev_timer poll;
};

// Adds a warning for each changed check that no server has passed. Returns whether some results are
// still pending.
static bool describe(const struct daemon *daemon, struct text *lines)
{
    bool is_pending = false;
    list_for_each (const struct upstream, upstream, &daemon->proxy.upstreams.upstreams.entries,
                   entry.node)
        is_pending |= monitors_describe_unproven(upstream, lines);
    return is_pending;
}

static void reply_now(const struct daemon *daemon, struct list *callers, json_t *reply)
{
    AUTO_TEXT struct text lines = {0};
    AUTO_TEXT struct text scratch = {0};
    AUTO_TEXT struct text warnings = {0};
    describe(daemon, &lines);
    log_lines(LOG_LEVEL_WARN, "", text_string(&lines));
    const char *earlier = json_string_value(json_object_get(reply, "warnings"));
    text_printf(&warnings, "%s%s", earlier ? earlier : "",
                secrets_mask(text_string(&lines), &scratch));
    reply = json_with(reply, "warnings", json_text(text_string(&warnings)));
    list_for_each (struct request, caller, callers, waiting)
        control_reply(caller, json_incref(reply));
    json_decref(reply);
}

static void release(struct held_reply *held)
{
    ev_timer_stop(held->daemon->loop, &held->poll);
    list_remove(&held->node);
    reply_now(held->daemon, &held->callers, held->reply);
    free(held);
}

static bool is_pending(const struct daemon *daemon)
{
    AUTO_TEXT struct text unused = {0};
    return describe(daemon, &unused);
}

static void on_poll(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct held_reply *held = CONTAINER_OF(timer, struct held_reply, poll);
    if (clock_now() < held->deadline && is_pending(held->daemon))
        timer_restart(loop, timer, POLL_PERIOD);
    else
        release(held);
}

void check_warnings_reply(struct daemon *daemon, struct list *callers, json_t *reply)
{
    struct held_reply *held = is_pending(daemon) ? malloc(sizeof(*held)) : NULL;
    if (!held) {
        reply_now(daemon, callers, reply);
        return;
    }
    *held =
        (struct held_reply){.daemon = daemon, .reply = reply, .deadline = clock_now() + MAX_WAIT};
    list_append(&daemon->held_replies, &held->node);
    list_init(&held->callers);
    list_for_each (struct request, caller, callers, waiting) {
        list_remove(&caller->waiting);
        list_append(&held->callers, &caller->waiting);
    }
    ev_init(&held->poll, on_poll);
    timer_restart(daemon->loop, &held->poll, POLL_PERIOD);
}

void check_warnings_flush(struct daemon *daemon)
{
    list_for_each (struct held_reply, held, &daemon->held_replies, node)
        release(held);
}
