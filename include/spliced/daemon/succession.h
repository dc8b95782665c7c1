// How a program starts that an upgrade has put in place of another. If it finds that it cannot, it
// execs the old one again, which takes up the same state under the conf that it had.
#pragma once

#include "spliced/daemon/saved_daemon.h"
#include "spliced/upgrade/restore.h"

// Returns only with a negative errno.
int succession_exec(const char *program, char **argv, int state_fd,
                    const struct way_back *way_back);

struct succession {
    const struct options *options;
    int state_fd;
    struct way_back way_back;
    char *failure; // why the new program gave up, if this is the old one come back

    struct text text;
    struct state state;
    struct saved_daemon saved;
    struct restore restore;
};

// Whether this is one. The environment tells.
bool succession_begin(struct succession *succession, const struct options *options);

// As options_load.
struct keyring *succession_load_conf(struct succession *succession, struct text *report);

// Returns only if there is no way back.
void succession_give_up(struct succession *succession, const char *reason);

// These three surround the first change of conf: before the proxy is initialized, after that, and
// after the commit. From the last there is no way back.
int succession_read(struct succession *succession, unsigned *workers, struct failure *failure);
int succession_restore(struct succession *succession, struct change *change);
size_t succession_complete(struct succession *succession, struct daemon *daemon);

// Once the workers run: tells the log and the callers how it went.
void succession_announce(struct succession *succession, struct daemon *daemon, size_t connections);

void succession_free(struct succession *succession);
