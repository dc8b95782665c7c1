// Hands all that the proxy holds to a new program in the same process. On the main thread.
//
//     old:  pause -> save -> (a trial of the new program checks that) -> leave some -> save -> exec
//     new:  load -> take the relaying -> (traffic flows, and the conf is loaded and committed as
//           in a reload) -> take the deferred -> complete
//
// Until the exec, handover_resume puts all back to work.
#pragma once

#include "spliced/upgrade/finisher/parent.h"

#define STATE_FORMAT 1

// Starts zeroed, but for the first two.
struct handover {
    struct proxy *proxy;
    struct list *finishers;
    size_t staying;       // connections that are left to a new finisher
    bool is_partly_saved; // the last state will not do for the exec
    bool has_let_go, finisher_keeps_sockmap;
    pid_t finisher_pid;
    int finisher_fd;
};

// Stops the workers, ends the shadows, and has the mirrors and logs write out. There must be no
// tap.
int handover_pause(struct handover *handover, struct failure *failure);

// A state is the start, the daemon's own records, the proxy's, and the end. One for a trial may
// lack connections; any other needs handover_let_go first.
void handover_save_start(struct proxy *proxy, struct state_codec *codec);
void handover_save(struct handover *handover, bool is_for_dry_run, struct state_codec *codec);
void handover_save_end(struct state_codec *codec);

// Leaves the connections with these ids to a finisher as well. Sorts them.
void handover_leave(struct handover *handover, uint64_t *ids, size_t count);

// Stops the checks, and forks the finisher if any connection stays.
int handover_let_go(struct handover *handover, struct failure *failure);

// Returns 0, or a negative errno if the workers cannot start.
int handover_resume(struct handover *handover);

// Checks that a parsed state is whole and of a format that we read, and says how many workers it
// has.
int handover_open(struct state *state, unsigned *workers, struct failure *failure);

// Puts into words what came of loading a record. Returns 0 or a negative errno.
int handover_judge(const struct state *state, const struct state_codec *codec, int result,
                   struct failure *failure);

// Into a proxy that is only initialized.
int handover_load(struct restore *restore);

// Before the workers start. Both return how many connections they have taken over.
size_t handover_take_relaying(struct restore *restore);

// After the commit, while the workers are paused.
size_t handover_take_deferred(struct restore *restore);

// After the commit: lets go of what only the old conf wanted.
void handover_complete(struct restore *restore);

// In place of that, before the proxy is freed.
void handover_release(struct restore *restore);

// Closes the descriptors that have found no owner.
void handover_close_rest(const struct state *state);

// Loads a state into a scratch proxy, and touches nothing that it names. With a conf, calls
// `decline` for each connection that could not go on under it.
int handover_try(struct state *state, const struct conf *conf, void (*decline)(uint64_t id),
                 struct failure *failure);
