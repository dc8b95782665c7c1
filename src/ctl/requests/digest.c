// `splicectl digest`: requests in groups, ranked by total time.
#include <inttypes.h>
#include <sys/ioctl.h>

#include "ctl/commands/filter_options.h"
#include "ctl/requests/commands.h"
#include "ctl/requests/digest_view.h"
#include "ctl/requests/source.h"

#define REDRAW_INTERVAL (250 * MILLISECOND)
#define DEFAULT_HEIGHT 24
// More would push the costliest groups off the screen. A pipe gets them all.
#define ROWS_FOR_TERMINAL 18

struct digest {
    enum grouping by;
    bool wants_json;
    struct groups groups;
    struct text out;
    nanoseconds redraw_at;
    size_t drawn_lines;
};

static void add_request(void *context, const struct decoded_request *decoded)
{
    struct digest *digest = context;
    if (digest->by == BY_SHAPE) {
        groups_add(&digest->groups, bytes_of_text(&decoded->request->shape), decoded->protocol,
                   decoded);
        return;
    }
    const char *name = digest->by == BY_CLIENT ? decoded->client_ip : decoded->server;
    groups_add(&digest->groups, (struct bytes){name, strlen(name)}, APP_UNKNOWN, decoded);
}

// The live table is drawn in place, so no terminal mode needs restoring, however splicectl ends.
static void erase_drawn(struct digest *digest)
{
    if (digest->drawn_lines > 0)
        text_printf(&digest->out, "\r\033[%zuA\033[J", digest->drawn_lines);
    digest->drawn_lines = 0;
}

static size_t count_lines(const struct text *text)
{
    size_t count = 0;
    for (size_t i = 0; i < text->length; i++)
        count += text->data[i] == '\n';
    return count;
}

static void describe_progress(const struct omissions *omissions, struct text *out)
{
    text_printf(out, "requests so far: %" PRIu64, omissions->selected);
    if (omissions->lost_bytes > 0)
        text_printf(out, ", %s of the traffic lost", size_text_rounded(omissions->lost_bytes).text);
    text_add(out, "; Ctrl-C ends\n");
    for (enum opaque_reason reason = OPAQUE_ENCRYPTED; reason <= OPAQUE_UNKNOWN; reason++)
        omissions_describe_opaque(omissions, reason, out);
}

static void redraw(void *context, const struct omissions *omissions)
{
    struct digest *digest = context;
    if (clock_now() < digest->redraw_at)
        return;
    digest->redraw_at = clock_now() + REDRAW_INTERVAL;
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    size_t room = (size_t)(size.ws_row ? size.ws_row : DEFAULT_HEIGHT) - 1;
    struct style style = output_style();
    AUTO_TEXT struct text frame = {0};
    describe_progress(omissions, &frame);
    groups_rank(&digest->groups);
    digest_add_table(&frame, &digest->groups, digest->by, &style,
                     room - MIN(room, count_lines(&frame) + 1));
    erase_drawn(digest);
    for (const char *line = text_string(&frame); *line && digest->drawn_lines < room;) {
        size_t length = strcspn(line, "\n");
        output_add_clipped(&digest->out, line, length, style.width ? style.width : SIZE_MAX);
        text_add(&digest->out, "\n");
        digest->drawn_lines++;
        line += length + (line[length] != '\0');
    }
}

static void finish(void *context)
{
    struct digest *digest = context;
    groups_rank(&digest->groups);
    erase_drawn(digest);
    if (digest->wants_json) {
        text_add_json(&digest->out, digest_json(&digest->groups, digest->by));
        text_add(&digest->out, "\n");
    } else {
        struct style style = output_style();
        digest_add_table(&digest->out, &digest->groups, digest->by, &style,
                         style.is_readable ? ROWS_FOR_TERMINAL : SIZE_MAX);
    }
}

static int read_grouping(const struct invocation *invocation, enum grouping *by)
{
    const char *word = invocation_option(invocation, "by");
    for (*by = BY_SHAPE; *by < GROUPING_COUNT; (*by)++)
        if (!word || strcmp(word, grouping_words[*by]) == 0)
            return 0;
    return usage_error(invocation, "--by takes shape, client or server, not '%s'", word);
}

static bool can_redraw(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static int run(const struct invocation *invocation)
{
    struct digest digest = {.wants_json = invocation->wants_json};
    struct selection selection;
    int status = selection_read(&selection, invocation);
    if (status == 0)
        status = read_grouping(invocation, &digest.by);
    if (status != 0)
        return status;
    selection.hides_literals = true;
    struct request_view view = {.add = add_request,
                                .refresh = can_redraw() && !digest.wants_json ? redraw : NULL,
                                .finish = finish,
                                .context = &digest,
                                .out = &digest.out};
    status = groups_init(&digest.groups) < 0 ? output_out_of_memory()
                                             : source_run(invocation, &selection, &view);
    groups_free(&digest.groups);
    text_free(&digest.out);
    return status;
}

const struct command digest_command = {
    .name = "digest",
    .arguments = "[FILTER] [OPTION]... [FILE]...",
    .summary = "rank requests by the time that they take",
    .description = "Groups the requests of 'splicectl requests' by shape, which is their text\n"
                   "without literals, and ranks the groups by total time. It reads captures, or\n"
                   "live traffic until Ctrl-C. On a terminal the table is live too.",
    .options =
        (const struct command_option[]){
            {"by", "KEY", "group by shape, client or server (shape)", 0},
            SELECTION_OPTIONS,
            {"redact", NULL, "changes nothing: a digest never shows literals", 0},
            {0},
        },
    .filter = filter_options,
    .max_words = SIZE_MAX,
    .run = run,
};
