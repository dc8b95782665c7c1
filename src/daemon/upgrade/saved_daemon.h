// The daemon's own records in the state of an upgrade.
#pragma once

#include "daemon/daemon.h"
#include "spliced/wire/state/codec.h"

struct saved_daemon {
    const char *version, *program;
    struct conf conf; // only the fields that a change compares; see codec_daemon
    nanoseconds started_at, started_at_wall, paused_at;
    uint64_t reloads, failed_reloads, upgrades, failed_upgrades;
    const char *reload_error;
    uint64_t dropped_log_lines, dropped_access_lines;
};

// `conf` is the one in force.
void saved_daemon_save(struct daemon *daemon, const struct conf *conf, nanoseconds paused_at,
                       struct state_codec *codec);

// The strings in `saved` point into the state.
int saved_daemon_load(struct state *state, struct saved_daemon *saved, struct failure *failure);

// Takes over the control and HTTP sockets, so that the conf finds them already open.
int saved_daemon_adopt_sockets(struct daemon *daemon, struct state *state, struct failure *failure);

// Finds the next record of this kind, from index `*at` on. Returns its descriptor, which the caller
// then owns, or -1 if there is none.
int saved_daemon_take(struct state *state, const char *kind, size_t *at);
