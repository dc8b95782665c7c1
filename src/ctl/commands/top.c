#include <errno.h>

#include "ctl/commands/sampler.h"
#include "ctl/ui/field.h"
#include "ctl/ui/screen.h"
#include "ctl/ui/top_view.h"
#include "spliced/base/units.h"

#define SHORTEST_INTERVAL (10 * MILLISECOND)

struct top {
    struct client client;
    struct sampler sampler;
    nanoseconds interval;
    uint64_t count;
    bool wants_json, is_full_screen;
};

static void draw(const struct top *top)
{
    struct screen_size size = screen_size();
    struct style style = output_style();
    style.width = size.columns;
    json_t *sample = top->sampler.sample;
    AUTO_TEXT struct text out = {0};
    output_add_colored(&out, &style, COLOR_BOLD, "splicectl top");
    text_printf(&out, "  every %s, q quits  ", duration_text(top->interval).text);
    if (sample) {
        text_printf(&out, "%.19sZ\n", field_string(sample, "time"));
        top_view_add(&out, &style, sample, size.rows - 1);
    } else {
        text_add(&out, "\n\n");
        output_add_colored(&out, &style, COLOR_BAD, "Waiting for the daemon\n");
        output_add_safe(&out, text_string(&top->client.error), top->client.error.length);
    }
    screen_draw(text_string(&out));
}

static bool on_wake(void *top)
{
    if (!screen_handle_events())
        return false;
    draw(top);
    return true;
}

static int print_sample(const struct top *top)
{
    if (top->wants_json)
        return output_json(top->sampler.sample);
    struct style style = output_style();
    AUTO_TEXT struct text out = {0};
    text_printf(&out, "%s\n", field_string(top->sampler.sample, "time"));
    top_view_add(&out, &style, top->sampler.sample, SIZE_MAX);
    text_add(&out, "\n");
    return output_print(&out);
}

// A sample that fails counts too, so that --count ends even if the daemon never returns.
static int follow(struct top *top)
{
    int status = EXIT_SUCCESS;
    for (uint64_t taken = 0; taken < top->count;) {
        if (top->is_full_screen)
            draw(top);
        bool was_there = top->sampler.sample != NULL;
        int result = client_sleep_until(&top->client, top->sampler.asked_at + top->interval);
        if (result == 0)
            result = sampler_take(&top->sampler, &top->client);
        if (result == -ECANCELED)
            break;
        taken += result < 0 || top->sampler.has_rates;
        if (top->is_full_screen)
            continue;
        if (result < 0 && was_there)
            status = output_error(text_string(&top->client.error));
        if (top->sampler.has_rates && print_sample(top) != EXIT_SUCCESS)
            return EXIT_FAILURE;
    }
    return status;
}

static int start(struct top *top)
{
    if (sampler_take(&top->sampler, &top->client) < 0)
        return output_error(text_string(&top->client.error));
    if (!top->is_full_screen)
        return follow(top);
    int fd = screen_open();
    if (fd < 0) {
        struct failure failure;
        failure_set(&failure, fd, "cannot watch the terminal: %s", error_text(fd));
        return output_error(failure.message);
    }
    top->client.on_wake = on_wake;
    top->client.argument = top;
    top->client.wake_fd = fd;
    int status = follow(top);
    screen_close();
    return status;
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
    // With --count, leaving the full screen at the end would erase the last sample.
    top.is_full_screen = !top.wants_json && top.count == UINT64_MAX && screen_is_possible();
    int status = start(&top);
    sampler_free(&top.sampler);
    client_free(&top.client);
    return status;
}

const struct command top_command = {
    .name = "top",
    .arguments = "[--interval DURATION] [--count N]",
    .summary = "watch listeners, servers and the busiest connections",
    .description = "Shows live rates on the whole terminal; q quits. With --count or --json, or\n"
                   "when not on a terminal, prints one sample after another.",
    .options =
        (const struct command_option[]){
            {"interval", "DURATION", "the time between samples (1s)", 'i'},
            {"count", "N", "print N samples and exit", 'n'},
            {0},
        },
    .run = run,
};
