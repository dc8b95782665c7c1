// A lock-free queue of records from one worker to one writer. It is a linked list of chunks, not a
// fixed circle. It allocates them as needed, from a budget that a sink's rings share. So one busy
// worker can use all of `buffer=`, and an idle worker holds almost nothing.
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

#define RING_CHUNK_SIZE (64 * KIB)

struct ring_budget {
    _Atomic uint64_t limit, used;
};

enum record_kind {
    RECORD_OPEN,
    RECORD_COPIED,   // its bytes follow it
    RECORD_STAGED,   // its bytes are the next in the staging pipe
    RECORD_DATAGRAM, // a `struct queued_datagram` follows it, and `length` is the size of that
    RECORD_FINISH,
};

struct record {
    struct mirror_flow *flow;
    nanoseconds time;
    uint64_t offset;
    uint32_t length;
    uint8_t kind, sender;
    alignas(8) uint8_t bytes[];
};

struct queued_datagram {
    uint64_t number; // how many of the sender's datagrams were selected before it
    uint8_t bytes[];
};

// A zeroed ring with a budget is empty. It may always hold two chunks, even over the budget,
// because the writer cannot free a chunk until the worker has moved on to the next.
struct ring {
    struct ring_budget *budget;
    struct ring_chunk *_Atomic first, *_Atomic spare;
    _Atomic unsigned chunks;

    alignas(CACHE_LINE) struct ring_chunk *writing;
    _Atomic uint64_t pushed;

    alignas(CACHE_LINE) struct ring_chunk *reading;
    size_t read_at;
    uint64_t popped;
};

// For the worker. Finds room for a record and up to `*length` bytes, and lowers `*length` to what
// fits. Returns NULL if the ring is full. Nothing is queued until ring_push.
struct record *ring_reserve(struct ring *ring, size_t *length);
// Like ring_reserve, for all of `length`, which is at most RING_CHUNK_SIZE.
struct record *ring_reserve_whole(struct ring *ring, size_t length);
void ring_push(struct ring *ring, const struct record *record);

// For the writer. The oldest record or NULL; it stays valid until ring_pop.
const struct record *ring_peek(struct ring *ring);
void ring_pop(struct ring *ring, const struct record *record);

void ring_free(struct ring *ring);
