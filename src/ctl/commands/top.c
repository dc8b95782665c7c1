#include <errno.h>

#include "ctl/commands/filter_options.h"
#include "ctl/top/layout.h"
#include "ctl/ui/screen.h"
#include "ctl/ui/top_view.h"
#include "spliced/base/units.h"

#define SHORTEST_INTERVAL (10 * MILLISECOND)
// The screen gets its first rates this soon, whatever the interval.
#define FIRST_INTERVAL (250 * MILLISECOND)

enum activity {
    ASKING,
    SLEEPING, // a key may end the sleep early
    QUITTING,
};

struct top {
    struct client client;
    struct sampler sampler;
    struct browser browser;
    struct text failure; // of the latest sample
    enum activity activity;
    nanoseconds interval;
    uint64_t count;
    bool wants_json;
};

static int print_sample(const struct top *top)
{
    if (top->wants_json)
        return output_json(top->sampler.sample);
    struct style style = output_style();
    AUTO_TEXT struct text out = {0};
    text_printf(&out, "%s\n", field_string(top->sampler.sample, "time"));
    top_view_add(&out, &style, top->sampler.sample);
    text_add(&out, "\n");
    return output_print(&out);
}

// A sample that fails counts too, so that --count ends even if the daemon never returns.
static int print_samples(struct top *top)
{
    int status = EXIT_SUCCESS;
    for (uint64_t taken = 0; taken < top->count;) {
        bool was_there = top->sampler.sample != NULL;
        int result = client_sleep_until(&top->client, top->sampler.asked_at + top->interval);
        if (result == 0)
            result = sampler_take(&top->sampler, &top->client);
        taken += result < 0 || top->sampler.has_rates;
        if (result < 0 && was_there)
            status = output_error(text_string(&top->client.error));
        if (top->sampler.has_rates && print_sample(top) != EXIT_SUCCESS)
            return EXIT_FAILURE;
    }
    return status;
}

static void draw(struct top *top)
{
    layout_draw(&top->browser, top->interval, text_string(&top->failure));
}

static bool on_key(int key, void *browser)
{
    return browser_press(browser, key);
}

static bool on_wake(void *argument)
{
    struct top *top = argument;
    if (!screen_handle_keys(on_key, &top->browser))
        top->activity = QUITTING;
    else if (top->activity == ASKING)
        draw(top);
    return top->activity == ASKING;
}

static void ask_for_connection(struct top *top)
{
    struct browser *browser = &top->browser;
    uint64_t id = browser->connection_id;
    AUTO_JSON json_t *reply = NULL;
    json_t *request = json_with(client_request("show"), "id", json_count(id));
    if (client_ask(&top->client, request, &reply) < 0)
        reply = json_with(json_object(), "error", json_text(text_string(&top->client.error)));
    // The user may have opened another connection while we waited.
    if (id != browser->connection_id)
        return;
    json_decref(browser->connection);
    browser->connection = json_incref(reply);
}

static void take_sample(struct top *top)
{
    if (sampler_take(&top->sampler, &top->client) < 0) {
        text_clear(&top->failure);
        text_add(&top->failure, text_string(&top->client.error));
    }
    browser_take_sample(&top->browser);
    if (top->browser.mode == BROWSER_CONNECTION && top->activity != QUITTING)
        ask_for_connection(top);
}

static nanoseconds next_sample_time(const struct top *top)
{
    if (top->browser.is_paused)
        return clock_now() + MINUTE;
    bool needs_rates = top->sampler.sample && !top->sampler.has_rates;
    return top->sampler.asked_at +
           (needs_rates ? MIN(top->interval, FIRST_INTERVAL) : top->interval);
}

static void browse(struct top *top)
{
    struct browser *browser = &top->browser;
    browser_take_sample(browser);
    while (top->activity != QUITTING) {
        draw(top);
        if (browser->mode == BROWSER_CONNECTION && !browser->connection) {
            ask_for_connection(top);
            continue;
        }
        top->activity = SLEEPING;
        client_sleep_until(&top->client, next_sample_time(top));
        if (top->activity == QUITTING)
            return;
        top->activity = ASKING;
        if (clock_now() >= next_sample_time(top))
            take_sample(top);
    }
}

static int run_full_screen(struct top *top)
{
    int fd = screen_open();
    if (fd < 0) {
        struct failure failure;
        failure_set(&failure, fd, "cannot watch the terminal: %s", error_text(fd));
        return output_error(failure.message);
    }
    top->client.on_wake = on_wake;
    top->client.argument = top;
    top->client.wake_fd = fd;
    browser_init(&top->browser, &top->sampler);
    browse(top);
    browser_free(&top->browser);
    screen_close();
    return EXIT_SUCCESS;
}

static int run(const struct invocation *invocation)
{
    struct top top = {
        .client = client_for(invocation),
        .interval = SECOND,
        .count = UINT64_MAX,
        .wants_json = invocation->wants_json,
    };
    if (invocation_duration(invocation, "interval", SHORTEST_INTERVAL, &top.interval) ||
        invocation_number(invocation, "count", INT64_MAX, &top.count))
        return EXIT_USAGE;
    AUTO_JSON json_t *request = NULL;
    int status = filter_options_request(invocation, &request);
    if (status != 0)
        return status;
    // With --count, leaving the full screen at the end would erase the last sample.
    bool is_full_screen = !top.wants_json && top.count == UINT64_MAX && screen_is_possible();
    top.sampler.filter = field_get(request, "filter");
    top.sampler.wants_idle = is_full_screen;
    if (sampler_take(&top.sampler, &top.client) < 0)
        status = output_error(text_string(&top.client.error));
    else
        status = is_full_screen ? run_full_screen(&top) : print_samples(&top);
    sampler_free(&top.sampler);
    client_free(&top.client);
    text_free(&top.failure);
    return status;
}

const struct command top_command = {
    .name = "top",
    .arguments = "[--interval DURATION] [--count N] [FILTER]",
    .summary = "watch the busiest clients, servers and connections",
    .description = "Shows live rates on the whole terminal; ? lists the keys, and q quits. With\n"
                   "--count or --json, or when not on a terminal, prints one sample after another.",
    .options =
        (const struct command_option[]){
            {"interval", "DURATION", "the time between samples (1s)", 'i'},
            {"count", "N", "print N samples and exit", 'n'},
            {0},
        },
    .filter = filter_options,
    .run = run,
};
