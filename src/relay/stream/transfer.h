// One turn of one direction: the system calls that move bytes. For the relay's own use.
#pragma once

#include "relay/stream/extra.h"

#define COPY_BUFFER_SIZE TLS_MAX_PER_CALL

// Reads from `sender`, which must have nothing pending, and passes on what the receiver takes.
void transfer_read(struct relay_context *context, struct relay *relay, enum side sender);

// Passes on pending bytes.
void transfer_flush(struct relay_context *context, struct relay *relay, enum side sender);

// Gives up the pending bytes. They no longer count as read.
void transfer_drop(struct relay_context *context, struct direction *direction);

// Notes the clean end of the sender's stream, and passes it on.
void transfer_end(struct relay_context *context, struct relay *relay, enum side sender);

// Takes bytes that were read elsewhere, and passes them on. With NULL, sendfile has done so.
void transfer_take(struct relay_context *context, struct relay *relay, enum side sender,
                   const uint8_t *bytes, size_t length);

// Marks a side as failed.
void relay_abort(struct relay *relay, enum side side, enum close_reason reason);

// Must follow every change of state but counts and times. May end the relay.
void relay_settle(struct relay_context *context, struct relay *relay);
