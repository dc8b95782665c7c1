// Lets a capture go on in a new program: in the same file or FIFO, with the same flows.
#pragma once

#include "spliced/mirror/mirror.h"
#include "spliced/wire/state/codec.h"

struct saved_sink {
    struct sink_conf conf;
    int fd;       // the open file or FIFO, or -1
    int watch_fd; // tells of a FIFO's reader that leaves during the pause; or -1
    bool is_attached, is_blank;
    uint64_t size, seed, epoch;
    struct bytes unwritten; // the end of a record of which a stalled reader has the start
    uint64_t unwritten_payload;
    struct mirror_totals totals;
};

void saved_sink_codec(struct state_codec *codec, struct saved_sink *saved);

// While no worker runs. The writer writes what is queued, or drops it at the deadline, and stops.
void mirror_sink_ask_to_pause(struct mirror_sink *sink, nanoseconds deadline);

// Returns false if a write does not return.
bool mirror_sink_wait_for_pause(struct mirror_sink *sink);

// After either of the above.
void mirror_sink_resume(struct mirror_sink *sink);

// Of a paused sink. It points into the sink, and lacks the path.
struct saved_sink mirror_sink_save(const struct mirror_sink *sink);

// As mirror_sink_open, on a copy of the descriptor. A destination in trouble is no failure.
int mirror_sink_inherit(const struct saved_sink *saved, unsigned workers, struct mirror_sink **sink,
                        struct failure *failure);

// As mirror_flow_open, for a flow that mirror_flow_codec then loads.
struct mirror_flow *mirror_flow_inherit(struct mirror_sink *sink, struct mirror_feeder *feeder,
                                        const struct mirror_identity *identity);

// The sink is paused, or not yet committed. With NULL, a loaded record is only checked.
void mirror_flow_codec(struct state_codec *codec, struct mirror_flow *flow);
