#include "mirror/ring.h"

#include <assert.h>
#include <errno.h>

// A piece shorter than this is never split between chunks, so a small message stays one packet.
#define MIN_PIECE (4 * KIB)

struct ring_chunk {
    struct ring_chunk *next;
    _Atomic size_t filled;
    alignas(struct record) uint8_t bytes[];
};

// The headers come on top of the size, so that the largest datagram fits in one chunk.
#define CHUNK_ROOM (sizeof(struct record) + RING_CHUNK_SIZE)

static size_t size_of(const struct record *record)
{
    size_t payload = record->kind == RECORD_STAGED ? 0 : record->length;
    return sizeof(*record) + roundup(payload, alignof(struct record));
}

static size_t filled(const struct ring_chunk *chunk)
{
    return atomic_load_explicit(&chunk->filled, memory_order_relaxed);
}

static int add_chunk(struct ring *ring)
{
    struct ring_budget *budget = ring->budget;
    if (ring->chunks >= 2 && budget->used + RING_CHUNK_SIZE > budget->limit)
        return -ENOBUFS;
    struct ring_chunk *chunk = atomic_exchange(&ring->spare, NULL);
    if (!chunk)
        chunk = malloc(sizeof(*chunk) + CHUNK_ROOM);
    if (!chunk)
        return -ENOMEM;
    budget->used += RING_CHUNK_SIZE;
    ring->chunks++;
    chunk->next = NULL;
    atomic_init(&chunk->filled, 0);
    if (ring->writing)
        ring->writing->next = chunk;
    else
        ring->first = chunk;
    ring->writing = chunk;
    return 0;
}

struct record *ring_reserve_whole(struct ring *ring, size_t length)
{
    assert(length <= RING_CHUNK_SIZE);
    size_t needed = sizeof(struct record) + length;
    if ((!ring->writing || CHUNK_ROOM - filled(ring->writing) < needed) && add_chunk(ring) < 0)
        return NULL;
    return (struct record *)(void *)(ring->writing->bytes + filled(ring->writing));
}

struct record *ring_reserve(struct ring *ring, size_t *length)
{
    struct record *record = ring_reserve_whole(ring, MIN(*length, MIN_PIECE));
    if (record)
        *length = MIN(*length, CHUNK_ROOM - filled(ring->writing) - sizeof(*record));
    return record;
}

void ring_push(struct ring *ring, const struct record *record)
{
    atomic_store_explicit(&ring->writing->filled, filled(ring->writing) + size_of(record),
                          memory_order_relaxed);
    // Publishes the record. This must come before the worker checks whether the writer sleeps.
    ring->pushed++;
}

const struct record *ring_peek(struct ring *ring)
{
    if (ring->popped == ring->pushed)
        return NULL;
    if (!ring->reading)
        ring->reading = ring->first;
    // A record is waiting, so if this chunk is read to its end, the worker has moved to the next.
    while (ring->read_at == filled(ring->reading)) {
        struct ring_chunk *done = ring->reading;
        ring->reading = done->next;
        ring->read_at = 0;
        free(atomic_exchange(&ring->spare, done));
        ring->chunks--;
        ring->budget->used -= RING_CHUNK_SIZE;
    }
    return (const struct record *)(const void *)(ring->reading->bytes + ring->read_at);
}

void ring_pop(struct ring *ring, const struct record *record)
{
    ring->read_at += size_of(record);
    ring->popped++;
}

void ring_free(struct ring *ring)
{
    struct ring_chunk *next = ring->reading ? ring->reading : ring->first;
    while (next) {
        struct ring_chunk *chunk = next;
        next = chunk->next;
        free(chunk);
    }
    free(ring->spare);
}
