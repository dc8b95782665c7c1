// Where the user is in the full-screen `top`, and what each key does.
#pragma once

#include "ctl/top/graph.h"
#include "ctl/top/views.h"

#define SEARCH_SIZE 64

enum browser_mode {
    BROWSER_VIEW,
    BROWSER_TYPING,     // a search, over the view
    BROWSER_CONNECTION, // one connection, as `show` prints it
    BROWSER_HELP,
};

// What each view remembers while another is shown.
struct view_state {
    struct sort sort;
    char search[SEARCH_SIZE];
    size_t selected, first_shown;
    json_t *followed; // the key of the selected row; NULL while the selection stays at the top
};

struct browser {
    const struct sampler *sampler;
    enum browser_mode mode;
    enum view view;
    struct view_state states[VIEW_COUNT];
    enum view parent_view;
    json_t *parent; // the row whose connections are shown, or NULL
    json_t *rows;   // of the view, as on the screen
    bool is_paused;
    struct graph graphs[2]; // by sender

    uint64_t connection_id;
    json_t *connection; // the reply to `show`, or to its failure; NULL until that has come

    // The layout keeps these three up to date.
    size_t first_line; // of a page of text
    size_t page_height;
    uint32_t shown_columns; // a bit for each
};

void browser_init(struct browser *browser, const struct sampler *sampler);
void browser_free(struct browser *browser);

// Call after each sample, also one that failed.
void browser_take_sample(struct browser *browser);

// Returns false to quit.
bool browser_press(struct browser *browser, int key);

// Whether the screen shows a page of text, and not a table.
bool browser_shows_text(const struct browser *browser);
