// Continues a capture after an upgrade: in the same file or FIFO, with the same flows.
#pragma once

#include "spliced/mirror/mirror.h"
#include "spliced/wire/state/codec.h"

struct saved_sink {
    struct sink_conf conf;
    int fd;       // the open file or FIFO, or -1
    int watch_fd; // inotify, to see a FIFO's reader leave during the pause; or -1
    bool is_attached, is_blank;
    uint64_t size, seed, epoch;
    struct bytes unwritten; // the rest of an entry that a stalled reader has in part
    uint64_t unwritten_payload;
    struct mirror_totals totals;
};

void saved_sink_codec(struct state_codec *codec, struct saved_sink *saved);

// Call it while the workers are paused. The writer writes what is queued, drops what is left at the
// deadline, and stops.
void mirror_sink_ask_to_pause(struct mirror_sink *sink, nanoseconds deadline);

// Waits until the writer has stopped. Returns 0, or -ETIMEDOUT if it is stuck in a write.
int mirror_sink_join_paused(struct mirror_sink *sink);

// Restarts the writer after either of the above.
void mirror_sink_resume(struct mirror_sink *sink);

// The sink must be paused. The result points into the sink, and has no path.
struct saved_sink mirror_sink_save(const struct mirror_sink *sink);

// Like mirror_sink_open, on a duplicate of the saved descriptor. Succeeds even if the destination
// cannot be written now.
int mirror_sink_inherit(const struct saved_sink *saved, unsigned workers, struct mirror_sink **sink,
                        struct failure *failure);

// Like mirror_flow_open, for a flow that mirror_flow_codec then loads.
struct mirror_flow *mirror_flow_inherit(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                        const struct mirror_identity *identity);

// The sink must be paused, or not yet committed. With a NULL flow, a loaded record is only checked.
void mirror_flow_codec(struct state_codec *codec, struct mirror_flow *flow);
