// The state that a sink's workers and its writer thread share.
//
// A worker allocates a flow, and the writer frees it after its close. Only a flow that never queued
// a record may be freed by the worker instead. Opens and closes survive a full ring: a close is
// stored in the flow itself, and the writer introduces a flow (writes its opening packets or line)
// at the first of its events that it sees.
#pragma once

#include <pthread.h>

#include "mirror/output.h"
#include "mirror/ring.h"
#include "spliced/mirror/mirror.h"

// What one worker has queued for one sink. Comments name the thread that writes a field.
struct worker_queue {
    struct ring ring;
    struct pipe_ends staging;    // the bytes of the ring's RECORD_STAGED records
    struct mirror_flow *closing; // the writer's: closed flows, oldest first
    struct counter unstaged;     // the writer's: staged records that it has taken
    uint64_t unstaged_seen;      // the writer's: `unstaged` at its last check for idle pipes

    alignas(CACHE_LINE) struct mirror_flow *_Atomic closed; // newest first
    struct counter dropped_bytes, dropped_flows;
    size_t backlog; // the worker's: roughly the bytes queued since the last urgent wake-up
    _Atomic nanoseconds overflowed_at; // when a stream filled the ring; an idle writer clears it
    nanoseconds next_growth;           // the worker's: when to retry growing the staging pipe
    uint64_t staging_full_until;       // the worker's: full until `unstaged` reaches this
};

enum writer_state {
    WRITER_BUSY,
    WRITER_POLLING, // will check the queues soon, without a wake-up
    WRITER_ASLEEP,
};

enum writer_pause {
    PAUSE_NONE,
    PAUSE_ASKED,
    PAUSE_TAKEN,
};

// Why a worker dropped bytes.
enum drop_cause {
    DROP_BACKLOG,    // the ring was full, or nobody was reading
    DROP_UNSEEN,     // the bytes were relayed where no mirror could see them
    DROP_SMALL_PIPE, // the scratch pipe could not grow to the size of the relay's pipe
};

struct mirror_sink {
    struct output output;
    struct ring_budget budget;
    _Atomic enum writer_state state;
    uint64_t seed; // for made-up addresses and sequence numbers
    struct worker_queue *queues;
    unsigned queue_count;

    pthread_t thread;
    _Atomic bool is_finished;
    _Atomic enum writer_pause pause;
    bool is_joined; // the main thread's

    pthread_mutex_t lock;
    struct sink_conf conf; // under the lock; without its path
    _Atomic bool is_conf_new;
    _Atomic enum drop_cause drop_cause; // workers set the rare causes; the writer resets it

    // The writer's.
    uint64_t seen_loss, reported_loss;
    enum drop_cause loss_cause;
    int loss_error; // the output's error when the loss was seen
    nanoseconds next_shrink;
    struct log_limit loss_limit;
    uint8_t payload[CAPTURE_DATA_LONGEST];
};

// Arrays are indexed by sender.
struct mirror_flow {
    // The writer's.
    struct capture_flow shown; // what the capture has shown so far
    uint64_t epoch;            // the output's epoch when the flow was last introduced

    // The worker's until the close.
    struct mirror_sink *sink;
    struct mirror_feeder *feeder;
    uint64_t limits[2];   // bytes from this offset on are not selected
    uint64_t selected[2]; // the offset after the last byte that was selected
    uint64_t selected_datagrams[2];
    uint64_t relayed[2];
    bool is_finished[2];
    bool has_queued;

    // The close.
    enum capture_reset reset;
    const char *reason; // NULL if the capture shows no close
    nanoseconds closed_at;
    uint64_t closed_after; // the close follows this many of the ring's records
    struct mirror_flow *next;

    size_t size; // with the names
    char names[];
};

// The writer thread's body. Takes the sink.
void *writer_run(void *argument);
