// A finisher is a child that runs an earlier program, for the connections that could not move out
// of it. This is the daemon's side: it keeps a stand-in for each of them, which follows the
// finisher's reports. The functions belong to the main thread.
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
    struct map remotes; // by their ids, in decimal
};

void finisher_save(struct state_codec *codec, pid_t pid, const char *version,
                   nanoseconds started_at, int fd);
record_loader load_finisher;

// Ends the remote connection if no finisher has that pid.
struct remote_connection;
void finisher_add_remote(struct list *finishers, struct remote_connection *remote, unsigned pid);

// Once the stand-ins are there. A new finisher has waited for this.
void finishers_start(struct list *finishers);

// Takes their reports, while the main loop does not run. Never waits.
void finishers_poll(struct list *finishers);

// Has their connections reset, and waits a moment for the last reports and the exits.
void finishers_end(struct list *finishers);
