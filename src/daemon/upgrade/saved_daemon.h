// The daemon's own records in the state of an upgrade.
#pragma once

#include "daemon/daemon.h"
#include "spliced/wire/state/codec.h"

struct saved_daemon {
    const char *version, *program;
    struct conf conf; // only what a change of conf compares: workers, user, sandbox and two paths
    nanoseconds started_at, started_at_wall, paused_at;
    uint64_t reloads, failed_reloads, upgrades, failed_upgrades;
    const char *reload_error;
    uint64_t dropped_log_lines, dropped_access_lines;
};

// `conf` is the one in force.
void saved_daemon_save(struct daemon *daemon, const struct conf *conf, nanoseconds paused_at,
                       struct state_codec *codec);

// It points into the state.
int saved_daemon_load(struct state *state, struct saved_daemon *saved, struct failure *failure);

// Takes over the control and metrics sockets, which the conf then finds open.
int saved_daemon_adopt_sockets(struct daemon *daemon, struct state *state, struct failure *failure);

// The descriptor of the next record of this kind, from `*at` on, which is then the caller's; or -1.
int saved_daemon_take(struct state *state, const char *kind, size_t *at);
