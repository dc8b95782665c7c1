#include "daemon/page/page.h"

#include "daemon/control/recent.h"
#include "daemon/control/status.h"
#include "daemon/page/redact.h"

#define MAX_FAILURES 50
// A report is reused for this many times as long as it took to write, within these bounds.
#define REUSE_FACTOR 50
#define MIN_REUSE (250 * MILLISECOND)
#define MAX_REUSE (10 * SECOND)
// After this long without a viewer, rates since the last report would no longer be recent.
#define UNWATCHED_TIME (30 * SECOND)

static void forget_report(struct page *page)
{
    text_free(&page->report);
    busiest_free(&page->busiest);
    page->expires_at = 0;
}

static void on_sample(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, page.sample);
    history_sample(&daemon->page.history, &daemon->proxy);
    if (clock_now() - daemon->page.expires_at > UNWATCHED_TIME)
        forget_report(&daemon->page);
    timer_restart(loop, timer, HISTORY_STEP);
}

void page_follow_conf(struct daemon *daemon)
{
    struct page *page = &daemon->page;
    page_free(daemon);
    if (!conf_status_page(daemon_conf(daemon))) {
        page->history.count = 0;
        return;
    }
    ev_init(&page->sample, on_sample);
    timer_restart(daemon->loop, &page->sample, history_time_left(&page->history));
}

static void renew_report(struct daemon *daemon)
{
    struct page *page = &daemon->page;
    nanoseconds started_at = clock_now();
    json_t *out = json_with(json_object(), "status", redact_status(status_describe(daemon)));
    out = json_with(out, "clients", busiest_describe(&page->busiest, &daemon->proxy));
    out = json_with(out, "failures", recent_describe_failures(&daemon->proxy, MAX_FAILURES));
    out = json_with(redact_strings(out), "history", history_describe(&page->history));
    text_free(&page->report);
    text_add_json(&page->report, out);
    nanoseconds now = clock_now();
    nanoseconds reuse = MIN(MAX((now - started_at) * REUSE_FACTOR, MIN_REUSE), MAX_REUSE);
    page->expires_at = page->report.failed ? now : now + reuse;
}

void page_write_report(struct daemon *daemon, struct text *out)
{
    const struct page *page = &daemon->page;
    if (clock_now() >= page->expires_at)
        renew_report(daemon);
    text_add_bytes(out, text_string(&page->report), page->report.length);
    out->failed |= page->report.failed;
}

void page_free(struct daemon *daemon)
{
    ev_timer_stop(daemon->loop, &daemon->page.sample);
    forget_report(&daemon->page);
}
