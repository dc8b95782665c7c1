// Only the daemon knows which server is up and has room. So while a finisher's connection waits for
// a server, its remote connection queues in the daemon, which tells the finisher what it got.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/upgrade/finisher/channel.h"
#include "spliced/upstream/upstream.h"

// Starts zeroed.
struct remote_queue {
    struct upstream *upstream; // where the request was made, until it is cancelled
    struct server_request request;
    bool is_answered;
};

// Does nothing if it is queued already, or has a server.
void queueing_join(struct remote_queue *queue, struct connection *connection);

// For each report that the connection still waits. Adds a `dial` command if there is an answer.
void queueing_answer(struct remote_queue *queue, struct connection *connection,
                     struct channel *channel);

// Both leave the queue. The first keeps a slot that it was given on a server, the second frees it.
void queueing_leave(struct remote_queue *queue);
void queueing_release(struct remote_queue *queue);
