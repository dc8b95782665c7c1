// Some connections cannot be handed to a new program: those on which we speak TLS, for one. An
// upgrade leaves them to a finisher, a child that keeps running the old program until they end.
//
// This is the daemon's side. It keeps a remote connection for each of them, updates it from the
// finisher's reports, and passes on requests to close it. The functions belong to the main thread.
#pragma once

#include "spliced/upgrade/finisher/channel.h"
#include "spliced/upgrade/records/records.h"

struct finisher {
    struct list node;
    struct proxy *proxy;
    pid_t pid;
    char version[32];
    nanoseconds started_at;
    struct channel channel;
    ev_io io;
    ev_timer retry;     // after epoll has refused the channel
    struct map remotes; // by their ids, in decimal
};

void finisher_save(struct state_codec *codec, pid_t pid, const char *version,
                   nanoseconds started_at, int fd);
record_loader load_finisher;

// Ends the remote connection if no finisher has that pid.
struct remote_connection;
void finisher_add_remote(struct list *finishers, struct remote_connection *remote, unsigned pid);

// Once the remote connections exist. A new finisher relays nothing until then.
void finishers_start(struct list *finishers);

// Reads their reports, for use while the main loop is stopped. Never waits.
void finishers_poll(struct list *finishers);

// Tells them to reset their connections, and waits a moment for the last reports and the exits.
void finishers_end(struct list *finishers);
