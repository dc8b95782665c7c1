// Only the daemon knows which server is up and has room. So a finisher's connection waits while its
// stand-in queues here, and the finisher is told which server it got.
#pragma once

#include "spliced/proxy/connection/remote.h"
#include "spliced/upgrade/finisher/channel.h"

// Does nothing if it is queued already, or has a server.
void queueing_join(struct remote_connection *remote);

// For each report that the connection still waits. Adds an order if there is an answer.
void queueing_follow(struct remote_connection *remote, struct channel *channel);

// The first keeps a place that it was given, and the second gives that up too.
void queueing_leave(struct remote_connection *remote);
void queueing_release(struct remote_connection *remote);
