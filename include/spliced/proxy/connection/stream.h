// A stream connection: a TCP or unix client, relayed to a server or sent a file. stream.c takes it
// from accept to close. stream_ops.c implements its connection_ops, and restores it in an upgrade.
#pragma once

#include "spliced/proxy/connection/connection.h"

// Takes over `fd` and the slot that was reserved for it under the process's connection limit.
// `local` is NULL if only the socket knows it.
void stream_open(struct worker *worker, struct listener_settings *settings, int fd,
                 const struct endpoint *client, const struct endpoint *local);

// For each worker's relay context.
extern const struct relay_callbacks stream_relay_callbacks;

// The three steps of restoring a saved connection. The first returns NULL when out of memory, and
// takes no descriptor.
struct connection *stream_new_saved(struct worker *worker, struct listener_settings *settings,
                                    unsigned target, const struct saved_connection *saved);

// Takes the descriptors, even if it fails; the caller must then close the connection. One that has
// no server yet goes on at once, and may have ended when this returns 0.
int stream_restore(struct connection *connection, struct saved_connection *saved);

// Only for one that was relaying, once its observers are back. May end it.
void stream_resume(struct connection *connection);

// In a finisher, where the daemon chooses the servers. These do nothing unless it is queued.
void stream_grant_server(struct connection *connection, const char *key); // see dial_grant
void stream_extend_queue_time(struct connection *connection, nanoseconds time);
