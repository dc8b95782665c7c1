// A finisher is a child that runs an earlier program, for the connections that could not move out
// of it. This is the daemon's side: it keeps a stand-in for each of them, which follows the
// finisher's reports. The functions belong to the main thread.
#pragma once

#include "spliced/upgrade/finisher/channel.h"
#include "spliced/upgrade/records/records.h"

#define REMOTE_WORKER 0

struct finisher {
    struct list node;
    struct proxy *proxy;
    pid_t pid;
    char version[32];
    nanoseconds started_at;
    struct channel channel;
    ev_io io;
    struct map remotes; // by their ids, in decimal
};

void finisher_save(struct state_codec *codec, pid_t pid, const char *version,
                   nanoseconds started_at, int fd);
record_loader load_finisher;

// Closes the stand-in if its finisher is not there.
struct remote_connection;
struct saved_connection;
void finisher_enlist(struct list *finishers, struct remote_connection *remote,
                     const struct saved_connection *saved);

// Once the stand-ins are there. A new finisher has waited for this.
void finishers_start(struct list *finishers);

// Takes their reports, while the main loop does not run. Never waits.
void finishers_poll(struct list *finishers);

// Has their connections reset, and waits a moment for the last reports and the exits.
void finishers_end(struct list *finishers);
