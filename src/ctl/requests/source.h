// Reads a tap, or the files that the command line names, and shows their requests in a view.
#pragma once

#include "ctl/requests/decoding.h"

// Each function adds what it wants printed to `out`.
struct request_view {
    decoded_request_handler *add;
    // Only live, and may be NULL. It is called several times a second, and shows the omissions.
    void (*refresh)(void *context, const struct omissions *omissions);
    void (*finish)(void *context); // may be NULL
    void *context;
    struct text *out;
};

// Returns the exit status.
int source_run(const struct invocation *invocation, const struct selection *selection,
               const struct request_view *view);
