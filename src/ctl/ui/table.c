#include "ctl/ui/table.h"

#include <assert.h>

#define GAP 2

struct table {
    const struct style *style;
    const struct column *columns;
    size_t count;
    size_t widths[MAX_COLUMNS]; // 0 for a column that is left out
    struct text cell;
};

// Leaves the cell's text in `table->cell`, and returns its width. A NULL row means the titles.
static size_t fill_cell(struct table *table, json_t *row, size_t index, struct text *out)
{
    const struct column *column = &table->columns[index];
    text_clear(&table->cell);
    if (row)
        field_add(&table->cell, table->style, column->kind, row, column->path);
    else
        output_add_colored(&table->cell, table->style, COLOR_BOLD, column->title);
    out->failed |= table->cell.failed;
    return output_width(text_string(&table->cell));
}

static bool drop_a_column(struct table *table)
{
    size_t total = 0;
    size_t chosen = 0;
    unsigned highest = 0;
    for (size_t i = 0; i < table->count; i++) {
        if (!table->widths[i])
            continue;
        total += table->widths[i] + GAP;
        if (table->columns[i].drop_rank >= highest) {
            highest = table->columns[i].drop_rank;
            chosen = i;
        }
    }
    if (!table->style->width || total <= table->style->width + GAP || highest == 0)
        return false;
    table->widths[chosen] = 0;
    return true;
}

static void add_row(struct text *out, struct table *table, json_t *row)
{
    size_t pending_spaces = 0; // written only if another cell follows
    for (size_t i = 0; i < table->count; i++) {
        if (!table->widths[i])
            continue;
        size_t padding = table->widths[i] - fill_cell(table, row, i, out);
        enum field_kind kind = table->columns[i].kind;
        bool is_text = kind == FIELD_TEXT || kind == FIELD_STATE || kind == FIELD_PEER;
        size_t before = is_text ? 0 : padding;
        text_printf(out, "%*s%s", (int)(pending_spaces + before), "", text_string(&table->cell));
        pending_spaces = padding - before + GAP;
    }
    text_add(out, "\n");
}

size_t table_add(struct text *out, const struct style *style, const struct column *columns,
                 json_t *rows, size_t max_rows)
{
    struct table table = {.style = style, .columns = columns};
    size_t row_count = MIN(json_array_size(rows), max_rows);
    for (; columns[table.count].title; table.count++) {
        assert(table.count < MAX_COLUMNS);
        size_t widest = fill_cell(&table, NULL, table.count, out);
        for (size_t i = 0; i < row_count; i++) {
            size_t width = fill_cell(&table, json_array_get(rows, i), table.count, out);
            widest = MAX(widest, width);
        }
        table.widths[table.count] = widest;
    }
    size_t dropped = 0;
    while (drop_a_column(&table))
        dropped++;
    add_row(out, &table, NULL);
    for (size_t i = 0; i < row_count; i++)
        add_row(out, &table, json_array_get(rows, i));
    text_free(&table.cell);
    return dropped;
}
