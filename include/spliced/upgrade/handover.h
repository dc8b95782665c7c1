// Hands the proxy's whole state to a new program in the same process. The state is text, with one
// record on each line, and the descriptors that it names stay open through the exec.
//
// The old program:
// 1. pauses the workers, and saves a sample of the state;
// 2. has a dry run of the new program check that, and name the connections that it cannot take;
// 3. forks a finisher for those, and for the ones that cannot be saved;
// 4. saves the whole state, and execs. Until then, handover_resume undoes everything.
//
// The new program:
// 1. loads the registries, restores the connections that were relaying, and starts the workers;
// 2. loads and commits its conf as a reload would, while that traffic flows;
// 3. restores the deferred connections, which had no server yet, and starts to accept.
//
// All these functions belong to the main thread.
#pragma once

#include "spliced/upgrade/finisher/parent.h"

#define STATE_FORMAT 2
#define STATE_FORMAT_WITHOUT_UDP 1

// The caller sets the first two members, and zeroes the rest.
struct handover {
    struct proxy *proxy;
    struct list *finishers;
    size_t staying;       // connections that are left to a new finisher
    bool is_partly_saved; // the state that was saved last is incomplete
    bool has_stopped_checks, finisher_keeps_sockmap;
    pid_t finisher_pid;
    int finisher_fd;
};

// Stops the workers, ends the shadows, and flushes the mirrors and logs. There must be no tap.
int handover_pause(struct handover *handover, struct failure *failure);

// A state consists of the start, the daemon's own records, the proxy's records, and the end. One
// for a dry run may lack connections. Any other needs handover_prepare_exec first.
void handover_save_start(struct proxy *proxy, struct state_codec *codec);
void handover_save(struct handover *handover, bool is_for_dry_run, struct state_codec *codec);
void handover_save_end(struct state_codec *codec);

// Leaves the connections with these ids to a finisher as well. Sorts them.
void handover_keep_in_finisher(struct handover *handover, uint64_t *ids, size_t count);

// Stops the checks, and forks the finisher if any connection stays.
int handover_prepare_exec(struct handover *handover, struct failure *failure);

// Returns 0, or a negative errno if the workers cannot start.
int handover_resume(struct handover *handover);

// Checks that a parsed state is complete and has a format that we read. Sets its number of workers.
int handover_open(struct state *state, unsigned *workers, struct failure *failure);

// After loading a record with that result: returns 0, or a negative errno with an explanation.
int handover_check_record(const struct state *state, const struct state_codec *codec, int result,
                          struct failure *failure);

// Loads all but the connections, into a proxy that has only been initialized.
int handover_load(struct restore *restore);

// Before the workers start. Both return how many connections they have taken over.
size_t handover_restore_relaying(struct restore *restore);

// After the commit, while the workers are paused.
size_t handover_restore_deferred(struct restore *restore);

// After the commit: releases what only the old conf wanted.
void handover_complete(struct restore *restore);

// In place of handover_complete, when the start has failed.
void handover_release(struct restore *restore);

// Closes the descriptors of the state that nothing has taken over.
void handover_close_unused(const struct state *state);

// Loads a state into a scratch proxy, and touches nothing that it names. With a conf, calls
// `decline` for each connection that could not continue under it.
int handover_dry_run(struct state *state, const struct conf *conf, void (*decline)(uint64_t id),
                     struct failure *failure);
