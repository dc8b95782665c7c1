// Which flows and requests the user has asked for.
#pragma once

#include "ctl/capture/flow.h"
#include "ctl/command.h"
#include "spliced/decode/conversation.h"

// clang-format off
#define SELECTION_OPTIONS \
    {"slow", "DURATION", "only requests that took at least this long", 0}, \
    {"errors", NULL, "only requests that failed", 0}, \
    {"match", "TEXT", "only requests that show this text, in any case", 0}, \
    {"protocol", "NAME", "postgres, mysql, redis or http (default: recognised)", 0}, \
    {"duration", "DURATION", "stop after this long; not for files", 0}, \
    {"buffer", "SIZE", "the daemon's buffer for unread bytes (16m)", 0}
// clang-format on

struct selection {
    enum app_protocol protocol;
    nanoseconds slow;
    bool wants_only_errors, hides_literals;
    const char *match; // or NULL

    // FILTER, for files. Live, the daemon applies it.
    uint64_t id;
    const char *listener, *server;
    bool has_client;
    struct cidr client;
    uint16_t client_port;
};

// Returns 0, or prints an error and returns an exit status.
int selection_read(struct selection *selection, const struct invocation *invocation);

// `ends` are the flow's, by side.
bool selection_has_flow(const struct selection *selection, const struct flow *flow,
                        const struct endpoint *ends);

// `duration` is how long it took, or has waited in vain. It is negative if that is unknown.
bool selection_has_request(const struct selection *selection, const struct app_request *request,
                           nanoseconds duration);
