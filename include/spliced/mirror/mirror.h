// Copies connections' bytes to a sink (a FIFO, rotated files or a stream) without ever making a
// worker wait. What a sink cannot take in time is counted, logged and shown as a gap.
#pragma once

#include <ev.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/conf/conf.h"
#include "spliced/wire/capture/capture.h"

// A destination with its writer thread. These calls belong to the main thread and, but for
// mirror_sink_close, never wait for a disk or a reader.
struct mirror_sink;

struct mirror_totals {
    uint64_t bytes;         // payload that reached the destination
    uint64_t dropped_bytes; // payload that was selected and did not
    uint64_t dropped_flows; // connections of which not even a gap is shown
};

// Checks the destination and reserves all that the sink needs, but rotates and writes nothing:
// a start or reload may yet fail. Copies `conf`. May run on any thread.
int mirror_sink_open(const struct sink_conf *conf, unsigned workers, struct mirror_sink **sink,
                     struct failure *failure);

// The same on a copy of `stream_fd`. The conf's path only names the sink in the log.
int mirror_sink_open_stream(const struct sink_conf *conf, int stream_fd, unsigned workers,
                            struct mirror_sink **sink, struct failure *failure);

// Lets the sink write, under `conf`. Call it again to change options while flows are open; the
// path stays the same. Cannot fail.
void mirror_sink_commit(struct mirror_sink *sink, const struct sink_conf *conf);

// Opens the path anew, after an outside tool has moved the file.
void mirror_sink_reopen(struct mirror_sink *sink);

struct mirror_totals mirror_sink_totals(const struct mirror_sink *sink);

// The most descriptors that a sink holds.
unsigned mirror_sink_descriptors(unsigned workers);

// Once no flow is open: asks the writer to write what is queued and end. The second gives up on
// what is unwritten at the monotonic `deadline`.
void mirror_sink_finish(struct mirror_sink *sink);
void mirror_sink_finish_by(struct mirror_sink *sink, nanoseconds deadline);
bool mirror_sink_is_finished(const struct mirror_sink *sink);

// Finishes by the deadline, frees, and returns the last totals. Takes NULL.
struct mirror_totals mirror_sink_close(struct mirror_sink *sink, nanoseconds deadline);

// What one worker needs to feed any sink. Made by any thread, used by that worker alone, and freed
// by it or once its loop has ended.
struct mirror_feeder;

int mirror_feeder_open(unsigned worker_index, struct ev_loop *loop, struct mirror_feeder **feeder);
void mirror_feeder_close(struct mirror_feeder *feeder); // takes NULL

// One connection as one sink sees it. These calls belong to the connection's worker. Offsets count
// from the first byte that `sender` sent.
struct mirror_flow;

struct mirror_identity {
    uint64_t id;
    const char *listener, *server; // names; copied
    struct endpoint client, local;
    uint16_t server_port; // 0 for a unix server
    uint64_t offsets[2];  // by sender; where the flow joins, and `first=` counts from
};

// Applies `sample=` and `client=`.
bool mirror_selects(const struct mirror_selection *selection, uint64_t connection_id,
                    const struct endpoint *client);

// Copies `selection`. Returns NULL only when out of memory.
struct mirror_flow *mirror_flow_open(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                     const struct mirror_selection *selection,
                                     const struct mirror_identity *identity);

void mirror_flow_copied(struct mirror_flow *flow, enum side sender, uint64_t offset,
                        const void *bytes, size_t length);

// The pipe holds exactly these bytes, and still does afterwards.
void mirror_flow_spliced(struct mirror_flow *flow, enum side sender, uint64_t offset, int pipe_fd,
                         size_t pipe_capacity, size_t length);

// The stream has reached `offset` out of our sight. What the flow lacks of it counts as dropped.
void mirror_flow_missed(struct mirror_flow *flow, enum side sender, uint64_t offset);

// `sender` ended its stream cleanly.
void mirror_flow_finished(struct mirror_flow *flow, enum side sender);

// Ends and frees the flow. `reason` is a static word. With no `reset`, a flow whose senders have
// not both finished shows as reset by the proxy.
void mirror_flow_close(struct mirror_flow *flow, const char *reason, enum capture_reset reset);

// Frees the flow of a connection that goes on. The capture shows no end.
void mirror_flow_leave(struct mirror_flow *flow);
