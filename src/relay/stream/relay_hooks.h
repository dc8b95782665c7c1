// What the optional features add to relay.c. All but hook_start need relay->extra.
#pragma once

#include "spliced/relay/stream/state.h"

// Allocates relay->extra if the conf asks for a feature. Returns 0 or -ENOMEM.
int hook_start(const struct relay_context *context, struct relay *relay);

// Whether to wait until that side's socket is writable.
bool hook_has_output(const struct relay *relay, enum side side);

// That side's socket is writable, and no bytes are pending for it.
void hook_writable(struct relay *relay, enum side side);

void hook_timer(struct relay_context *context, struct relay *relay);
void hook_settle(struct relay_context *context, struct relay *relay);

// Whether a relay that has nothing left to pass on must still stay open.
bool hook_delays_close(const struct relay *relay);

// Bytes that count as read and are not pending, but may not have reached the receiver's socket.
uint64_t hook_in_transit(const struct relay *relay, enum side sender);

// Replaces close() on that side's socket.
void hook_close_socket(struct relay *relay, enum side side);

// Call after the sockets are closed.
void hook_free(struct relay *relay);
