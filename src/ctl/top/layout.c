#include "ctl/top/layout.h"

#include <inttypes.h>
#include <stdio.h>

#include "ctl/ui/overview.h"
#include "ctl/ui/screen.h"
#include "ctl/ui/show_view.h"
#include "spliced/base/units.h"

#define REVERSE "\033[7m"
#define PLAIN "\033[m"
#define RATE_WIDTH 12     // "1023.9 KiB/s"
#define WIDE_SCREEN 72    // has room for whole tabs, and for the peak of a graph
#define ROWS_PER_GRAPH 20 // each graph gets one line for so many on the screen

static const char help[] = "1-5, Tab      switch views\n"
                           "Up, Down      move; also j and k\n"
                           "PgUp, PgDn    move by a page\n"
                           "Home, End     go to an end; also g, G\n"
                           "Enter         open the selected row\n"
                           "Esc           go back, or clear filter\n"
                           "Left, Right   sort by another column\n"
                           "r             reverse the order\n"
                           "/             filter rows by text\n"
                           "p, Space      pause or go on\n"
                           "q             quit\n"
                           "\n"
                           "IN is what clients send, and OUT what\n"
                           "servers send. Clients count their ended\n"
                           "connections too. Rows start in the order\n"
                           "of IN/S plus OUT/S.\n";

struct frame {
    struct browser *browser;
    json_t *sample;
    struct style style;
    size_t height;
    bool has_unicode;
    struct text out;
    char position[48]; // such as "3/120"
};

static size_t count_lines(const struct text *text)
{
    size_t count = 0;
    for (size_t i = 0; i < text->length; i++)
        count += text->data[i] == '\n';
    return count;
}

static void add_safe(struct text *out, const char *string)
{
    output_add_safe(out, string, strlen(string));
}

// Adds a line of safe text without its colors.
static void add_uncolored(struct text *out, const char *line, size_t length)
{
    for (size_t at = 0; at < length; at++) {
        if (line[at] == '\033')
            at += strcspn(line + at, "m");
        else
            text_add_bytes(out, line + at, 1);
    }
}

// `right` is left out if both do not fit.
static void add_line_with_ends(struct frame *frame, const struct text *left, const char *right)
{
    size_t used = output_width(text_string(left)) + output_width(right);
    text_add(&frame->out, text_string(left));
    if (used < frame->style.width)
        text_printf(&frame->out, "%*s%s", (int)(frame->style.width - used), "", right);
    text_add(&frame->out, "\n");
}

static void add_heading(struct frame *frame, nanoseconds interval)
{
    const struct style *style = &frame->style;
    AUTO_TEXT struct text left = {0};
    if (frame->browser->is_paused)
        text_add(&left, REVERSE "PAUSED" PLAIN " ");
    output_add_colored(&left, style, COLOR_BOLD, "spliced ");
    field_add(&left, style, FIELD_STATE, frame->sample, "state");
    text_printf(&left, ", pid %.0f, %.0f open, up ", field_number(frame->sample, "pid"),
                field_number(frame->sample, "connections"));
    field_add(&left, style, FIELD_SECONDS, frame->sample, "uptime_seconds");
    const char *time = strchr(field_string(frame->sample, "time"), 'T');
    char right[64];
    snprintf(right, sizeof(right), "every %s  %.8sZ", duration_text(interval).text,
             time ? time + 1 : "");
    add_line_with_ends(frame, &left, right);
}

static void add_rate(struct text *out, const char *label, double rate)
{
    text_printf(out, "%s%*s/s", label, RATE_WIDTH - 2, size_text_rounded((uint64_t)rate).text);
}

static void add_graph(struct frame *frame, size_t sender)
{
    const struct graph *graph = &frame->browser->graphs[sender];
    const size_t label_width = strlen("OUT ") + RATE_WIDTH + 1;
    bool has_peak = frame->style.width >= WIDE_SCREEN;
    size_t margins = label_width + (has_peak ? strlen(" peak ") + RATE_WIDTH : 0);
    struct graph_box box = {frame->style.width - MIN(frame->style.width, margins),
                            MIN(MAX(frame->height / ROWS_PER_GRAPH, 1), 3), frame->has_unicode};
    for (size_t line = 0; line < box.height; line++) {
        bool is_last = line + 1 == box.height;
        if (is_last)
            add_rate(&frame->out, sender ? "OUT " : "IN  ", graph_peak(graph, 1));
        text_printf(&frame->out, "%*s", is_last ? 1 : (int)label_width, "");
        AUTO_TEXT struct text bars = {0};
        graph_draw_line(&bars, graph, box, line);
        output_add_colored(&frame->out, &frame->style, COLOR_GOOD, text_string(&bars));
        if (is_last && has_peak)
            add_rate(&frame->out, " peak ", graph_peak(graph, box.width));
        text_add(&frame->out, "\n");
    }
}

static void add_graphs(struct frame *frame)
{
    if (frame->height >= 14) {
        add_graph(frame, 0);
        add_graph(frame, 1);
    } else if (frame->height >= 8) {
        add_rate(&frame->out, "IN ", graph_peak(&frame->browser->graphs[0], 1));
        add_rate(&frame->out, "   OUT ", graph_peak(&frame->browser->graphs[1], 1));
        text_add(&frame->out, "\n");
    }
}

static bool has_color(const char *line, size_t length, enum color color)
{
    AUTO_TEXT struct text code = {0};
    output_add_colored(&code, &(struct style){.has_color = true}, color, "");
    return !code.failed && memmem(line, length, code.data, code.length - strlen(PLAIN));
}

// Repeats one line of the status, which marks each problem with a color. A failure beats a warning.
static void add_trouble(struct frame *frame)
{
    static const enum color colors[] = {COLOR_BAD, COLOR_WARNING};
    AUTO_TEXT struct text status = {0};
    overview_add(&status, &(struct style){.is_readable = true, .has_color = true}, frame->sample,
                 1);
    for (size_t i = 0; i < ARRAY_LENGTH(colors); i++) {
        // The heading already has what the first line says.
        const char *line = strchrnul(text_string(&status), '\n');
        for (size_t length; *line++; line += length) {
            length = strcspn(line, "\n");
            if (!has_color(line, length, colors[i]))
                continue;
            if (frame->style.has_color)
                text_add_bytes(&frame->out, line, length);
            else
                add_uncolored(&frame->out, line, length);
            text_add(&frame->out, "\n");
            return;
        }
    }
}

static void add_tabs(struct frame *frame)
{
    for (enum view view = 0; view < VIEW_COUNT; view++) {
        bool is_current = view == frame->browser->view;
        bool has_title = is_current || frame->style.width >= WIDE_SCREEN;
        text_printf(&frame->out, "%s %d %s%s%s", is_current ? REVERSE : "", (int)view + 1,
                    has_title ? view_title(view) : "", has_title ? " " : "",
                    is_current ? PLAIN : "");
    }
    text_add(&frame->out, "\n");
}

// Says what limits the rows, if anything does.
static void add_scope(struct frame *frame)
{
    const struct browser *browser = frame->browser;
    const struct sampler *sampler = browser->sampler;
    AUTO_TEXT struct text line = {0};
    if (browser->parent) {
        text_add(&line, ", connections of ");
        add_safe(&line, field_string(browser->parent, "key"));
    }
    json_t *filter = sampler->filter;
    for (void *at = json_object_iter(filter); at; at = json_object_iter_next(filter, at)) {
        text_printf(&line, ", %s ", json_object_iter_key(at));
        field_add(&line, &frame->style, FIELD_TEXT, filter, json_object_iter_key(at));
    }
    const char *search = browser->states[browser->view].search;
    if (*search && browser->mode != BROWSER_TYPING) {
        text_add(&line, ", matching ");
        add_safe(&line, search);
    }
    if (browser->view == VIEW_CONNECTIONS && !sampler->has_idle)
        text_add(&line, ", active lately");
    if (browser->view == VIEW_CLIENTS && json_is_false(field_get(sampler->clients, "counts_ended")))
        text_add(&line, ", open connections");
    if (browser->view == VIEW_CLIENTS && field_number(sampler->clients, "omitted") > 0)
        text_add(&line, ", the busiest");
    if (line.length && !line.failed)
        text_printf(&frame->out, "Only: %s\n", line.data + strlen(", "));
}

// The lines that are left above the keys.
static size_t room_left(const struct frame *frame)
{
    return frame->height - MIN(frame->height, count_lines(&frame->out) + 1);
}

struct titled_columns {
    struct column columns[MAX_COLUMNS];
    char titles[MAX_COLUMNS][32];
};

static void make_titles(const struct frame *frame, struct titled_columns *made)
{
    const struct column *columns = view_columns(frame->browser->view);
    struct sort sort = frame->browser->states[frame->browser->view].sort;
    for (size_t i = 0; columns[i].title; i++) {
        const struct column *column = &columns[i];
        bool is_traffic = strcmp(column->title, "IN/S") == 0 || strcmp(column->title, "OUT/S") == 0;
        bool is_sorted = sort.column == SORT_BY_TRAFFIC ? is_traffic : sort.column == i;
        bool is_rising = column_is_text(column) != sort.is_reversed;
        const char *mark = frame->has_unicode ? (is_rising ? "▲" : "▼") : (is_rising ? "^" : "v");
        // A steady width keeps the columns from jumping as the rates change.
        int width =
            is_traffic && frame->style.width >= WIDE_SCREEN ? RATE_WIDTH - 1 - is_sorted : 0;
        snprintf(made->titles[i], sizeof(made->titles[i]), "%*s%s", width, column->title,
                 is_sorted ? mark : "");
        made->columns[i] = *column;
        made->columns[i].title = made->titles[i];
        if (is_sorted)
            made->columns[i].drop_rank = 0;
    }
}

// Finds the columns that fitted, by looking for each whole title in the table's first line.
static uint32_t find_shown_columns(const struct frame *frame, const struct column *columns,
                                   const char *table)
{
    uint32_t shown = 0;
    for (size_t i = 0; columns[i].title; i++) {
        AUTO_TEXT struct text title = {0};
        output_add_colored(&title, &frame->style, COLOR_BOLD, columns[i].title);
        table += strspn(table, " ");
        const char *word = text_string(&title) + strspn(text_string(&title), " ");
        size_t length = strlen(word);
        if (strncmp(table, word, length) == 0 && strchr(" \n", table[length])) {
            shown |= 1U << i;
            table += length;
        }
    }
    return shown;
}

static void add_selected(struct frame *frame, const char *line, size_t length)
{
    AUTO_TEXT struct text plain = {0};
    add_uncolored(&plain, line, length);
    size_t width = MIN(output_width(text_string(&plain)), frame->style.width);
    text_printf(&frame->out, REVERSE "%s%*s" PLAIN, text_string(&plain),
                (int)(frame->style.width - width), "");
}

static void add_table(struct frame *frame)
{
    struct browser *browser = frame->browser;
    struct view_state *state = &browser->states[browser->view];
    size_t count = json_array_size(browser->rows);
    size_t height = browser->page_height = MAX(room_left(frame), 2) - 1;
    size_t first = MIN(MIN(state->first_shown, state->selected), count - MIN(count, height));
    first = state->first_shown = MAX(first + height, state->selected + 1) - height;
    AUTO_JSON json_t *shown = json_array();
    for (size_t i = first; i < MIN(count, first + height); i++)
        json_array_append(shown, json_array_get(browser->rows, i));

    struct titled_columns titled = {0};
    make_titles(frame, &titled);
    AUTO_TEXT struct text table = {0};
    table_add(&table, &frame->style, titled.columns, shown, height);
    browser->shown_columns = find_shown_columns(frame, titled.columns, text_string(&table));
    const char *line = text_string(&table);
    for (size_t i = 0; *line && !table.failed; i++) {
        size_t length = strcspn(line, "\n");
        if (i == state->selected - first + 1)
            add_selected(frame, line, length);
        else
            text_add_bytes(&frame->out, line, length);
        text_add(&frame->out, "\n");
        line += length + 1;
    }
    if (count > 0)
        snprintf(frame->position, sizeof(frame->position), "%zu/%zu", state->selected + 1, count);
    else if (browser->view == VIEW_CLIENTS && !browser->sampler->clients)
        text_add(&frame->out, "This daemon is too old to count by client.\n");
    else
        text_add(&frame->out, browser->view == VIEW_CONNECTIONS ? "None are open.\n" : "None.\n");
}

static void add_connection(struct text *page, const struct frame *frame)
{
    json_t *reply = frame->browser->connection;
    if (!reply)
        text_printf(page, "Asking for connection %" PRIu64 "\n", frame->browser->connection_id);
    else if (field_get(reply, "error"))
        add_safe(page, field_string(reply, "error"));
    else
        show_view_add(page, &frame->style, reply, VERDICT_BEFORE_BYTES);
}

// Breaks the lines that are too long for the screen. Colors carry over, as they do on a terminal.
static void add_wrapped(struct text *out, const char *lines, size_t width)
{
    for (size_t used = 0; *lines;) {
        size_t length = *lines == '\033' ? strcspn(lines, "m") + 1
                                         : MAX(text_character_length(lines, strnlen(lines, 4)), 1);
        char piece[16];
        snprintf(piece, sizeof(piece), "%.*s", (int)length, lines);
        size_t piece_width = *lines == '\n' ? 0 : output_width(piece);
        if (used + piece_width > width) {
            text_add(out, "\n");
            used = 0;
        }
        used = *lines == '\n' ? 0 : used + piece_width;
        text_add(out, piece);
        lines += strlen(piece);
    }
    if (out->length && out->data[out->length - 1] != '\n')
        text_add(out, "\n");
}

static void add_page(struct frame *frame)
{
    struct browser *browser = frame->browser;
    AUTO_TEXT struct text lines = {0};
    if (browser->mode == BROWSER_HELP)
        text_add(&lines, help);
    else if (browser->mode == BROWSER_CONNECTION)
        add_connection(&lines, frame);
    else
        overview_add(&lines, &frame->style, frame->sample, SIZE_MAX);
    AUTO_TEXT struct text page = {0};
    add_wrapped(&page, text_string(&lines), frame->style.width);
    size_t count = count_lines(&page);
    size_t height = browser->page_height = room_left(frame);
    size_t first = browser->first_line = MIN(browser->first_line, count - MIN(count, height));
    const char *line = text_string(&page);
    for (size_t i = 0; i < MIN(count, first + height); i++) {
        size_t length = strcspn(line, "\n") + 1;
        if (i >= first)
            text_add_bytes(&frame->out, line, length);
        line += length;
    }
    if (count > height)
        snprintf(frame->position, sizeof(frame->position), "%zu/%zu", first + height, count);
}

static void add_keys(struct frame *frame)
{
    const struct browser *browser = frame->browser;
    bool is_table = !browser_shows_text(browser);
    bool can_go_back = browser->mode != BROWSER_VIEW || browser->parent ||
                       browser->states[browser->view].search[0];
    // The most useful come first, since a narrow screen leaves out the last.
    const struct {
        const char *key, *action;
        bool applies;
    } keys[] = {
        {"q", "quit", true},          {"?", "help", true},
        {"Esc", "back", can_go_back}, {"Enter", "open", is_table},
        {"Tab", "view", true},        {"/", "filter", is_table},
        {"s", "sort", is_table},      {"p", browser->is_paused ? "go on" : "pause", true},
        {"r", "reverse", is_table},
    };
    AUTO_TEXT struct text line = {0};
    size_t used = strlen(frame->position);
    for (size_t i = 0; i < ARRAY_LENGTH(keys) && browser->mode != BROWSER_TYPING; i++) {
        used += keys[i].applies ? strlen(keys[i].key) + strlen(keys[i].action) + 3 : 0;
        if (!keys[i].applies || used >= frame->style.width)
            continue;
        output_add_colored(&line, &frame->style, COLOR_BOLD, keys[i].key);
        text_printf(&line, " %s  ", keys[i].action);
    }
    if (browser->mode == BROWSER_TYPING) {
        text_add(&line, "Filter: ");
        add_safe(&line, browser->states[browser->view].search);
        text_add(&line, REVERSE " " PLAIN "  Enter keeps, Esc clears");
    }
    text_add(&frame->out, PLAIN);
    for (size_t left = room_left(frame); left > 0; left--)
        text_add(&frame->out, "\n");
    add_line_with_ends(frame, &line, frame->position);
}

static void add_waiting(struct frame *frame, const char *error)
{
    AUTO_TEXT struct text message = {0};
    output_add_colored(&message, &frame->style, COLOR_BAD, "Waiting for the daemon");
    text_add(&message, "; q quits\n");
    add_safe(&message, error);
    add_wrapped(&frame->out, text_string(&message), frame->style.width);
}

static void add_everything(struct frame *frame, nanoseconds interval)
{
    add_heading(frame, interval);
    if (browser_shows_text(frame->browser)) {
        if (frame->browser->mode == BROWSER_VIEW) {
            add_graphs(frame);
            add_tabs(frame);
        }
        add_page(frame);
    } else {
        add_graphs(frame);
        add_tabs(frame);
        add_scope(frame);
        if (frame->height >= 10)
            add_trouble(frame);
        add_table(frame);
    }
    add_keys(frame);
}

void layout_draw(struct browser *browser, nanoseconds interval, const char *error)
{
    struct screen_size size = screen_size();
    struct frame frame = {
        .browser = browser,
        .sample = browser->sampler->sample,
        .style = output_style(),
        .height = size.rows,
        .has_unicode = screen_has_unicode(),
    };
    frame.style.width = size.columns;
    if (frame.sample)
        add_everything(&frame, interval);
    else
        add_waiting(&frame, error);
    screen_draw(text_string(&frame.out));
    text_free(&frame.out);
}
