// The memory of one listener's `mirror recent`: a fixed number of slots, each with the tail of one
// connection. Each worker has its own part, so nothing is locked.
//
// It is a memfd without pointers. An upgrade passes on the descriptor, and copies nothing.
#pragma once

#include "spliced/wire/tail.h"

// Increase it with any change to what the memory holds. A store of another layout is dropped.
#define TAIL_STORE_LAYOUT 1

struct tail_store {
    int fd;
    uint64_t size, buffer; // as in the conf
    unsigned workers;
    uint32_t slot_count; // for each worker
    size_t part_length;
    char *memory;
};

// Takes over `fd`, which holds a store with the same numbers, or makes a new one if it is -1.
// Returns 0 or a negative errno; after a failure `fd` is still the caller's.
int tail_store_open(uint64_t size, uint64_t buffer, unsigned workers, int fd,
                    struct tail_store **store);
void tail_store_close(struct tail_store *store); // takes NULL

// Only that worker's thread may call these. `slot` is where the connection's tail last was, or any
// number. The first gives it a new, empty one if another connection has taken that.
struct tail tail_store_use(struct tail_store *store, unsigned worker, uint64_t id, uint32_t *slot);
void tail_store_end(struct tail_store *store, unsigned worker, uint64_t id, uint32_t slot,
                    bool is_bad);

// Copies the connection's tail into `copy`. Returns false if this worker has none.
bool tail_store_copy(const struct tail_store *store, unsigned worker, uint64_t id,
                     struct tail copy);
