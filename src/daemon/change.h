// A conf on its way into the daemon, at start-up or in a reload: the proxy's plan, and the daemon's
// own sockets and files. The steps come in this order. Until the commit, a change can be freed and
// leaves all as it was.
#pragma once

#include "daemon/request/server.h"
#include "spliced/proxy/plan.h"

struct change {
    struct daemon *daemon;
    struct loaded_conf *loaded_conf;
    const struct conf *conf;   // the keyring's
    const struct conf *former; // in force until the commit; NULL at a fresh start
    struct plan *plan;
    struct bindings metrics_bindings;
    struct request_sockets control_sockets, metrics_sockets;
    bool has_written_pid_file;
    int access_log_fd;
    int former_access_log_fd; // borrowed from the program before this one, or -1
    struct failure failure;
};

// Takes over the reference to the keyring, which may be NULL.
void change_init(struct change *change, struct daemon *daemon, struct loaded_conf *loaded_conf);

int change_check_needs_no_restart(const struct conf *live, unsigned worker_count,
                                  const struct conf *conf, struct failure *failure);

int change_resolve(struct change *change); // may block
int change_bind(struct change *change);
int change_write_pid_file(struct change *change); // may block
int change_open_files(struct change *change);     // may block

// Changes nothing if it fails.
int change_commit(struct change *change);

void change_free(struct change *change);
