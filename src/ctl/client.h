// Sends requests to the daemon's control socket, with one connection for each request.
#pragma once

#include "ctl/command.h"
#include "spliced/base/json.h"

struct client {
    const char *path; // NULL for the default paths
    nanoseconds timeout;
    // If set, `on_wake` is called when `wake_fd` is readable during a wait. False cancels the wait.
    bool (*on_wake)(void *argument);
    void *argument;
    int wake_fd;
    struct text error; // why the last request failed; not yet safe to print
};

struct client client_for(const struct invocation *invocation);
void client_free(struct client *client);

#define AUTO_CLIENT __attribute__((cleanup(client_free)))

// Returns a new request, or NULL if out of memory.
json_t *client_request(const char *command);

// Releases `request`. Returns 0 with a reply, or a negative errno: -EREMOTE if the daemon refused,
// -ECANCELED if `on_wake` cancelled.
int client_ask(struct client *client, json_t *request, json_t **reply);

// For a command with two replies, where the first carries a descriptor. Returns the socket to pass
// to client_next_reply, or fails like client_ask.
int client_ask_for_stream(struct client *client, json_t *request, json_t **reply, int *stream_fd);
int client_next_reply(struct client *client, int fd, json_t **reply);

// Waits for a time on the monotonic clock. Returns 0, or a negative errno such as -ECANCELED.
int client_sleep_until(struct client *client, nanoseconds until);

// For a command with one request. Releases `request`. On failure, prints why and returns NULL.
json_t *client_ask_once(const struct invocation *invocation, json_t *request);
