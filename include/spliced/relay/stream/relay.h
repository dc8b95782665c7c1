// Moves bytes both ways between two connected sockets, until both streams end or one side fails.
// A relay belongs to one worker. relay.c explains how it works.
#pragma once

#include "spliced/relay/stream/extra.h"
#include "spliced/relay/stream/state.h"

int relay_context_init(struct relay_context *context, struct mailbox *mailbox,
                       struct pool_budget *budget, const struct relay_callbacks *callbacks);
void relay_context_free(struct relay_context *context);

// `conf` and `counts` must outlive the relay.
void relay_init(struct relay *relay, const struct relay_conf *conf, struct relay_counts *counts);

// The relay owns `fd`, which socket_prepare_relay has set up if it is TCP.
void relay_attach(struct relay *relay, enum side side, int fd, enum transport transport);

// Call once both sides are attached. `first` holds any bytes already read from the client.
// May end the relay before it returns.
void relay_start(struct relay_context *context, struct relay *relay, struct bytes first);

// Replaces relay_start for a restored relay. May end the relay before it returns.
void relay_resume(struct relay_context *context, struct relay *relay);

// Closes the sockets, with a reset unless `reason` is CLOSE_DONE. Safe at any time after init.
void relay_close(struct relay_context *context, struct relay *relay, enum close_reason reason);

// For a finisher; see timeout_move.
void relay_move_to_loop(struct relay *relay, struct ev_loop *from, struct ev_loop *to);

// Bytes from `sender` that the receiver has not acknowledged, in either socket or in the relay.
uint64_t relay_queued(const struct relay *relay, enum side sender);

// Bytes from `sender` that the receiver's socket has taken.
uint64_t relay_delivered(const struct relay *relay, enum side sender);
