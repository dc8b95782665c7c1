// Puts a conf in force, at a start or in a reload. A change holds the proxy's plan, and the
// daemon's own sockets and files. Its steps are: resolve names, bind sockets, open files, commit.
// Freeing a change before its commit leaves everything as it was.
#pragma once

#include "daemon/request/server.h"
#include "spliced/base/syslog_target.h"
#include "spliced/proxy/plan.h"

struct change {
    struct daemon *daemon;
    struct loaded_conf *loaded_conf;
    const struct conf *conf;   // that of `loaded_conf`
    const struct conf *former; // in force until the commit; NULL at a first start
    struct plan *plan;
    struct bindings metrics_bindings, page_bindings;
    struct request_sockets control_sockets, metrics_sockets, page_sockets;
    bool has_written_pid_file;
    int log_fd; // -1 if the log stays on stderr
    int access_log_fd;
    int former_access_log_fd; // borrowed from the old program of an upgrade, or -1
    struct text report;       // the conf's errors and warnings
    struct failure failure;
};

// Takes over the reference to `loaded_conf`. If that is NULL, change_read_conf loads one.
void change_init(struct change *change, struct daemon *daemon, struct loaded_conf *loaded_conf);

// The conf's `workers`, or else the number of usable CPUs.
unsigned change_worker_count(const struct conf *conf);

// Fails if `conf` differs from `live` in something that only a restart can change.
int change_check_needs_no_restart(const struct conf *live, unsigned worker_count,
                                  const struct conf *conf, struct failure *failure);

// The steps return 0, or a negative errno with `failure` set. All but change_bind may block.
int change_resolve(struct change *change);
int change_bind(struct change *change);
int change_write_pid_file(struct change *change);
int change_open_files(struct change *change);

// For a daemon that is running. Loads the conf as options_load does, checks that it needs no
// restart, and calls change_resolve.
int change_read_conf(struct change *change, const struct text *printed);
int change_open_files_and_pid_file(struct change *change);

// For a dry run, in place of the steps that open files: fails where it can tell that they or the
// commit would. May block.
int change_check_files(struct change *change);

// The syslog target of a `log` line, which may be NULL.
struct syslog_target change_log_target(const struct log_conf *log);

// Changes nothing if it fails.
int change_commit(struct change *change);

// Adds why a step failed, with secrets hidden.
void change_explain_failure(const struct change *change, struct text *out);

void change_free(struct change *change);
