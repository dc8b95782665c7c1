#include "ctl/requests/digest_view.h"

#include <inttypes.h>

#define OTHER "(other)"
#define CUT_MARK "..."

const char *const grouping_words[GROUPING_COUNT] = {"shape", "client", "server"};

struct columns {
    int count, errors, client; // widths; 0 leaves the column out
};

static size_t row_count(const struct groups *groups)
{
    return groups->count + (groups->other->count > 0);
}

static const struct group *row_at(const struct groups *groups, size_t index)
{
    return index < groups->count ? groups->all[index] : groups->other;
}

static struct bytes name_of(const struct groups *groups, const struct group *group)
{
    return group == groups->other ? (struct bytes){OTHER, strlen(OTHER)}
                                  : (struct bytes){group->key, group->key_length};
}

static struct address_text top_client_text(const struct group *group)
{
    return endpoint_ip_text(&group_top_client(group)->address);
}

static int digits_of(uint64_t number)
{
    int digits = 1;
    for (; number >= 10; number /= 10)
        digits++;
    return digits;
}

static struct columns measure(const struct groups *groups, enum grouping by, size_t rows)
{
    struct columns widths = {(int)strlen("COUNT"), (int)strlen("ERR"), (int)strlen("TOP-CLIENT")};
    for (size_t i = 0; i < rows; i++) {
        const struct group *group = row_at(groups, i);
        widths.count = MAX(widths.count, digits_of(group->count));
        widths.errors = MAX(widths.errors, digits_of(group->errors));
        widths.client = MAX(widths.client, (int)strlen(top_client_text(group).text));
    }
    if (by == BY_CLIENT)
        widths.client = 0;
    return widths;
}

static void add_fitted(struct text *out, const struct text *line, const struct style *style)
{
    if (style->width > strlen(CUT_MARK) && output_width(text_string(line)) > style->width) {
        output_add_clipped(out, line->data, line->length, style->width - strlen(CUT_MARK));
        text_add(out, CUT_MARK);
    } else {
        text_add(out, text_string(line));
    }
    text_add(out, "\n");
    out->failed |= line->failed;
}

static void add_heading(struct text *out, enum grouping by, struct columns widths,
                        const struct style *style)
{
    static const char *const titles[GROUPING_COUNT] = {"SHAPE", "CLIENT", "SERVER"};
    AUTO_TEXT struct text words = {0};
    text_printf(&words, "%6s %*s %*s %6s %6s  ", "TOTAL", widths.count, "COUNT", widths.errors,
                "ERR", "MEAN", "P99");
    if (widths.client)
        text_printf(&words, "%-*s ", widths.client, "TOP-CLIENT");
    text_add(&words, titles[by]);
    AUTO_TEXT struct text line = {0};
    output_add_colored(&line, style, COLOR_BOLD, text_string(&words));
    add_fitted(out, &line, style);
}

static void add_numbers(struct text *line, const struct group *group, struct columns widths)
{
    struct unit_text total = {"-"};
    struct unit_text mean = total;
    struct unit_text p99 = total;
    if (group->answered > 0) {
        total = format_duration(group->total);
        mean = format_duration(group->total / (nanoseconds)group->answered);
        p99 = format_duration(group_p99(group));
    }
    text_printf(line, "%6s %*" PRIu64 " %*" PRIu64 " %6s %6s  ", total.text, widths.count,
                group->count, widths.errors, group->errors, mean.text, p99.text);
    if (widths.client)
        text_printf(line, "%-*s ", widths.client, top_client_text(group).text);
}

void digest_add_table(struct text *out, const struct groups *groups, enum grouping by,
                      const struct style *style, size_t max_rows)
{
    size_t all = row_count(groups);
    size_t rows = all <= max_rows ? all : MAX(max_rows, 1) - 1;
    struct columns widths = measure(groups, by, rows);
    add_heading(out, by, widths, style);
    AUTO_TEXT struct text line = {0};
    for (size_t i = 0; i < rows; i++) {
        text_clear(&line);
        add_numbers(&line, row_at(groups, i), widths);
        format_add_line(&line, name_of(groups, row_at(groups, i)));
        add_fitted(out, &line, style);
    }
    if (rows < all)
        text_printf(out, "and %zu more\n", all - rows);
}

static json_t *time_json(const struct group *group, nanoseconds duration)
{
    return group->answered > 0 ? json_seconds(duration) : json_null();
}

static json_t *group_json(const struct groups *groups, const struct group *group, enum grouping by)
{
    json_t *row = json_with(json_object(), grouping_words[by], format_json(name_of(groups, group)));
    if (group->protocol != APP_UNKNOWN)
        row = json_with(row, "protocol", json_text(app_protocol_word(group->protocol)));
    row = json_with(row, "count", json_count(group->count));
    row = json_with(row, "errors", json_count(group->errors));
    row = json_with(row, "unanswered", json_count(group->unanswered));
    row = json_with(row, "total_seconds", json_seconds(group->total));
    row = json_with(row, "mean_seconds",
                    time_json(group, group->total / (nanoseconds)MAX(group->answered, 1)));
    row = json_with(row, "p99_seconds", time_json(group, group_p99(group)));
    row = json_with(row, "max_seconds", time_json(group, group->longest));
    row = json_with(row, "top_client", json_text(top_client_text(group).text));
    return json_with(row, "top_client_count", json_count(group_top_client(group)->sure));
}

json_t *digest_json(const struct groups *groups, enum grouping by)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < row_count(groups); i++)
        rows = json_appended(rows, group_json(groups, row_at(groups, i), by));
    return json_with(json_object(), "groups", rows);
}
