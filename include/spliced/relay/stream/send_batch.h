// Small messages that have been read and not yet sent. When many sockets are ready, the worker
// reads them all and then sends all, which costs less than taking turns. The batch is empty
// whenever anything but a relay's socket watcher runs.
#pragma once

#include <ev.h>
#include <string.h>

#include "spliced/base/address.h"

#define SEND_BATCH_MESSAGES 64
#define SEND_BATCH_BYTES (32 * KIB)
#define SEND_BATCH_LONGEST (2 * KIB)

struct relay;

struct send_batch {
    ev_check flush; // never started, only fed
    size_t count, used;
    struct batched_message {
        struct relay *relay;
        enum side sender;
        uint32_t start; // in `bytes`; the length is the direction's `pending`
    } messages[SEND_BATCH_MESSAGES];
    uint8_t bytes[SEND_BATCH_BYTES];
};

static inline bool send_batch_is_full(const struct send_batch *batch)
{
    return batch->count == SEND_BATCH_MESSAGES ||
           batch->used > SEND_BATCH_BYTES - SEND_BATCH_LONGEST;
}

// The batch must not be full, and the message not longer than SEND_BATCH_LONGEST.
static inline void send_batch_add(struct send_batch *batch, struct relay *relay, enum side sender,
                                  const uint8_t *bytes, size_t length)
{
    batch->messages[batch->count++] =
        (struct batched_message){relay, sender, (uint32_t)batch->used};
    memcpy(batch->bytes + batch->used, bytes, length);
    batch->used += length;
}
