// One turn of one direction: the system calls that move bytes.
#pragma once

#include "relay/stream/timing_hooks.h"
#include "spliced/relay/stream/state.h"
#include "spliced/tls/session.h"

#define COPY_BUFFER_SIZE TLS_MAX_PER_CALL

// Reads from `sender`, which must have nothing pending, and passes on what the receiver takes.
void transfer_read(struct relay_context *context, struct relay *relay, enum side sender);

// The same for a plain relay, but a small message joins the worker's batch. Returns whether one
// did.
bool transfer_read_into_batch(struct relay_context *context, struct relay *relay, enum side sender);

// Passes on a message of the batch.
void transfer_send_batched(struct relay_context *context, const struct batched_message *message);

// Passes on pending bytes.
void transfer_flush(struct relay_context *context, struct relay *relay, enum side sender);

// Discards the pending bytes. They no longer count as read.
void transfer_drop(struct relay_context *context, struct direction *direction);

// Discards the bytes that are pending for a side that has failed.
static inline void transfer_drop_undeliverable(struct relay_context *context, struct relay *relay)
{
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        if (!relay->has_failed[side])
            continue;
        struct direction *direction = &relay->directions[other_side(side)];
        if (direction->pending)
            timing_note_blocked(relay, other_side(side), direction->moved_at, context->now);
        transfer_drop(context, direction);
    }
}

// Notes the clean end of the sender's stream, and passes it on.
void transfer_end(struct relay_context *context, struct relay *relay, enum side sender);

// Passes on bytes that were read elsewhere. If `bytes` is NULL, sendfile has already sent them,
// and they are only counted.
void transfer_take(struct relay_context *context, struct relay *relay, enum side sender,
                   const uint8_t *bytes, size_t length);
