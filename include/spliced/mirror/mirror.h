// Copies connections' bytes to a sink (a FIFO, rotated files or a stream) without ever making a
// worker wait. Bytes that a sink cannot take in time are counted, logged and shown as a gap.
// src/mirror/feed.c traces the path of a byte.
#pragma once

#include <ev.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/conf/conf.h"
#include "spliced/wire/capture/capture.h"

// A destination with its writer thread. Call these functions on the main thread. Only
// mirror_sink_close waits for a disk or a reader.
struct mirror_sink;

struct mirror_totals {
    uint64_t bytes;         // payload that reached the destination
    uint64_t dropped_bytes; // payload that was selected, but not written
    uint64_t dropped_flows; // connections that are missing entirely, without a gap
};

// Checks the destination and reserves what the sink needs. Rotates and writes nothing, because the
// start or reload may still fail. Copies `conf`. May run on any thread.
int mirror_sink_open(const struct sink_conf *conf, unsigned workers, struct mirror_sink **sink,
                     struct failure *failure);

// Like mirror_sink_open, on a duplicate of `stream_fd`. The conf's path is only a name for the log.
int mirror_sink_open_stream(const struct sink_conf *conf, int stream_fd, unsigned workers,
                            struct mirror_sink **sink, struct failure *failure);

// Starts writing, with `conf`. Call it again to change any option but the path, even while flows
// are open. Cannot fail.
void mirror_sink_commit(struct mirror_sink *sink, const struct sink_conf *conf);

// Opens the path again, after an outside tool has moved the file.
void mirror_sink_reopen(struct mirror_sink *sink);

struct mirror_totals mirror_sink_totals(const struct mirror_sink *sink);

// The max number of descriptors that a sink holds.
unsigned mirror_sink_descriptors(unsigned workers);

// Call these once no flow is open. The writer writes what is queued, and exits. With a monotonic
// `deadline`, it drops what is still unwritten at that time.
void mirror_sink_finish(struct mirror_sink *sink);
void mirror_sink_finish_by(struct mirror_sink *sink, nanoseconds deadline);
bool mirror_sink_is_finished(const struct mirror_sink *sink);

// Finishes by the deadline, frees the sink, and returns its final totals. Accepts NULL.
struct mirror_totals mirror_sink_close(struct mirror_sink *sink, nanoseconds deadline);

// One worker's state for all sinks: its index and its scratch pipe. Any thread may open it, and
// only that worker uses it. Close it on the worker, or after the worker's loop has ended.
struct mirror_feeder;

int mirror_feeder_open(unsigned worker_index, struct ev_loop *loop, struct mirror_feeder **feeder);
void mirror_feeder_close(struct mirror_feeder *feeder); // accepts NULL

// One connection in one sink. Call these functions on the connection's worker. Offsets count from
// the first byte that `sender` sent.
struct mirror_flow;

struct mirror_identity {
    enum capture_flow_kind kind;
    uint64_t id;
    const char *listener, *server; // names; copied
    struct endpoint client, local;
    uint16_t server_port; // 0 for a unix server
    uint64_t offsets[2];  // by sender; where mirroring starts; `first=` counts from here
};

// Applies `sample=` and `client=`.
bool mirror_selects(const struct mirror_selection *selection, uint64_t connection_id,
                    const struct endpoint *client);

// Copies `selection`. Returns NULL only when out of memory.
struct mirror_flow *mirror_flow_open(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                     const struct mirror_selection *selection,
                                     const struct mirror_identity *identity);

// Mirrors bytes that the relay has in memory, and read at this wall time.
void mirror_flow_copied(struct mirror_flow *flow, enum side sender, uint64_t offset,
                        const void *bytes, size_t length, nanoseconds time);

// Mirrors the next datagram of a UDP flow, whole or not at all. It may be empty. `first=` takes
// each datagram that starts within it.
void mirror_flow_datagram(struct mirror_flow *flow, enum side sender, const void *bytes,
                          size_t length);

// Mirrors the first `length` bytes of the relay's pipe. The pipe is only duplicated, never changed.
void mirror_flow_spliced(struct mirror_flow *flow, enum side sender, uint64_t offset, int pipe_fd,
                         size_t pipe_capacity, size_t length);

// The stream has reached `offset`, and the mirror did not see it all. The rest counts as dropped.
void mirror_flow_missed(struct mirror_flow *flow, enum side sender, uint64_t offset);

// `sender` ended its stream cleanly.
void mirror_flow_finished(struct mirror_flow *flow, enum side sender);

// Ends and frees the flow. `reason` must be a static string. With CAPTURE_RESET_NONE, the capture
// shows a reset by the proxy unless both senders have finished.
void mirror_flow_close(struct mirror_flow *flow, const char *reason, enum capture_reset reset);

// Frees the flow of a connection that stays open. The capture shows no close.
void mirror_flow_leave(struct mirror_flow *flow);
