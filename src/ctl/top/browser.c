#include "ctl/top/browser.h"

#include "ctl/ui/screen.h"

#define CONTROL_U 21

static void replace(json_t **slot, json_t *value)
{
    json_incref(value);
    json_decref(*slot);
    *slot = value;
}

void browser_init(struct browser *browser, const struct sampler *sampler)
{
    *browser = (struct browser){.sampler = sampler};
    browser->view = sampler->clients ? VIEW_CLIENTS : VIEW_CONNECTIONS;
    for (size_t i = 0; i < VIEW_COUNT; i++)
        browser->states[i].sort.column = SORT_BY_TRAFFIC;
}

void browser_free(struct browser *browser)
{
    for (size_t i = 0; i < VIEW_COUNT; i++)
        json_decref(browser->states[i].followed);
    json_decref(browser->parent);
    json_decref(browser->rows);
    json_decref(browser->connection);
}

bool browser_shows_text(const struct browser *browser)
{
    return browser->mode == BROWSER_CONNECTION || browser->mode == BROWSER_HELP ||
           browser->view == VIEW_STATUS;
}

static struct view_state *state_of(struct browser *browser)
{
    return &browser->states[browser->view];
}

static void select_row(struct browser *browser, size_t index)
{
    struct view_state *state = state_of(browser);
    state->selected = MIN(index, MAX(json_array_size(browser->rows), 1) - 1);
    json_t *row = state->selected ? json_array_get(browser->rows, state->selected) : NULL;
    replace(&state->followed, field_get(row, "key"));
}

static void update_rows(struct browser *browser)
{
    struct view_state *state = state_of(browser);
    struct row_choice choice = {state->search, browser->parent_view, browser->parent, state->sort};
    json_decref(browser->rows);
    browser->rows = view_rows(browser->view, browser->sampler, &choice);
    for (size_t i = 0; state->followed && i < json_array_size(browser->rows); i++) {
        if (json_equal(state->followed, field_get(json_array_get(browser->rows, i), "key"))) {
            state->selected = i;
            return;
        }
    }
    select_row(browser, state->selected);
}

static void update_rows_from_top(struct browser *browser)
{
    select_row(browser, 0);
    update_rows(browser);
}

void browser_take_sample(struct browser *browser)
{
    static const char *const keys[] = {"client_bytes_per_second", "server_bytes_per_second"};
    const struct sampler *sampler = browser->sampler;
    // Only the clients' totals obey a FILTER.
    json_t *rows = json_object_size(sampler->filter) && sampler->clients
                       ? field_get(sampler->clients, "clients")
                       : field_get(sampler->sample, "listeners");
    for (size_t sender = 0; sampler->has_rates && sender < ARRAY_LENGTH(keys); sender++) {
        double rate = 0;
        for (size_t i = 0; i < json_array_size(rows); i++)
            rate += field_number(json_array_get(rows, i), keys[sender]);
        graph_add(&browser->graphs[sender], rate);
    }
    update_rows(browser);
}

static void switch_view(struct browser *browser, size_t view)
{
    browser->view = (enum view)(view % VIEW_COUNT);
    browser->mode = BROWSER_VIEW;
    browser->first_line = 0;
    replace(&browser->parent, NULL);
    update_rows(browser);
}

static void open_page(struct browser *browser, enum browser_mode mode)
{
    browser->mode = mode;
    browser->first_line = 0;
}

static void open_row(struct browser *browser)
{
    struct view_state *state = state_of(browser);
    json_t *row = json_array_get(browser->rows, state->selected);
    if (!row)
        return;
    replace(&state->followed, field_get(row, "key"));
    if (browser->view == VIEW_CONNECTIONS) {
        browser->connection_id = (uint64_t)json_integer_value(field_get(row, "id"));
        replace(&browser->connection, NULL);
        open_page(browser, BROWSER_CONNECTION);
        return;
    }
    replace(&browser->parent, row);
    browser->parent_view = browser->view;
    browser->view = VIEW_CONNECTIONS;
    state_of(browser)->search[0] = '\0';
    update_rows_from_top(browser);
}

static void go_back(struct browser *browser)
{
    if (browser->mode != BROWSER_VIEW) {
        open_page(browser, BROWSER_VIEW);
    } else if (state_of(browser)->search[0]) {
        state_of(browser)->search[0] = '\0';
        update_rows(browser);
    } else if (browser->parent) {
        switch_view(browser, browser->parent_view);
    }
}

// Goes round the columns that are on the screen, and the order by traffic.
static void sort_by_next(struct browser *browser, bool is_forward)
{
    size_t *column = &state_of(browser)->sort.column;
    size_t at = MIN(*column, MAX_COLUMNS);
    do
        at = (at + (is_forward ? 1 : MAX_COLUMNS)) % (MAX_COLUMNS + 1);
    while (at < MAX_COLUMNS && !(browser->shown_columns >> at & 1));
    *column = at < MAX_COLUMNS ? at : SORT_BY_TRAFFIC;
    state_of(browser)->sort.is_reversed = false;
    update_rows_from_top(browser);
}

static void scroll(struct browser *browser, int key)
{
    bool is_text = browser_shows_text(browser);
    size_t at = is_text ? browser->first_line : state_of(browser)->selected;
    size_t step = key == KEY_PAGE_UP || key == KEY_PAGE_DOWN ? browser->page_height : 1;
    if (key == KEY_UP || key == 'k' || key == KEY_PAGE_UP)
        at -= MIN(at, step);
    else if (key == KEY_DOWN || key == 'j' || key == KEY_PAGE_DOWN)
        at += step;
    else if (key == KEY_HOME || key == 'g')
        at = 0;
    else if (key == KEY_END || key == 'G')
        at = INT32_MAX;
    else
        return;
    if (is_text)
        browser->first_line = at;
    else
        select_row(browser, at);
}

static void type(struct browser *browser, int key)
{
    char *search = state_of(browser)->search;
    size_t length = strlen(search);
    if (key == KEY_ENTER || key >= KEY_UP) {
        browser->mode = BROWSER_VIEW;
        scroll(browser, key);
        return;
    }
    if (key == KEY_ESCAPE)
        browser->mode = BROWSER_VIEW;
    if (key == KEY_ESCAPE || key == CONTROL_U) {
        length = 0;
    } else if (key == KEY_BACKSPACE) {
        // A character of UTF-8 may have several bytes.
        while (length > 0 && ((unsigned char)search[--length] & 0xc0) == 0x80)
            continue;
    } else if (key >= ' ' && length + 1 < SEARCH_SIZE) {
        search[length++] = (char)key;
    }
    search[length] = '\0';
    update_rows_from_top(browser);
}

static void press_in_table(struct browser *browser, int key)
{
    if (key == KEY_ENTER) {
        open_row(browser);
    } else if (key == '/') {
        browser->mode = BROWSER_TYPING;
    } else if (key == 's' || key == '>' || key == KEY_RIGHT) {
        sort_by_next(browser, true);
    } else if (key == 'S' || key == '<' || key == KEY_LEFT) {
        sort_by_next(browser, false);
    } else if (key == 'r') {
        state_of(browser)->sort.is_reversed ^= true;
        update_rows_from_top(browser);
    } else {
        scroll(browser, key);
    }
}

bool browser_press(struct browser *browser, int key)
{
    if (browser->mode == BROWSER_TYPING)
        type(browser, key);
    else if (key == 'q' || key == 'Q')
        return false;
    else if (key >= '1' && key < '1' + VIEW_COUNT)
        switch_view(browser, (size_t)(key - '1'));
    else if (key == KEY_TAB || key == KEY_BACK_TAB)
        switch_view(browser, (size_t)browser->view + (key == KEY_TAB ? 1 : VIEW_COUNT - 1));
    else if (key == KEY_ESCAPE || key == KEY_BACKSPACE)
        go_back(browser);
    else if (key == '?' || key == 'h')
        open_page(browser, browser->mode == BROWSER_HELP ? BROWSER_VIEW : BROWSER_HELP);
    else if (key == 'p' || key == ' ')
        browser->is_paused ^= true;
    else if (browser_shows_text(browser))
        scroll(browser, key);
    else
        press_in_table(browser, key);
    return true;
}
