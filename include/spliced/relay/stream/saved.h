// Saves and restores a relay for an upgrade.
#pragma once

#include "spliced/relay/stream/relay.h"
#include "spliced/relay/stream/saved_state.h"
#include "spliced/wire/state/codec.h"

void saved_relay_codec(struct state_codec *codec, struct saved_relay *saved);

enum close_reason codec_close_reason(struct state_codec *codec, const char *key,
                                     enum close_reason reason);

// No turn of a file may be in progress. TLS sessions are not saved. `saved` points into the relay.
void relay_save(const struct relay *relay, struct saved_relay *saved);

// Call right after relay_init. The relay owns the descriptors, even after -ENOMEM.
int relay_restore(struct relay_context *context, struct relay *relay,
                  const struct saved_relay *saved);
