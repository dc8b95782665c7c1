// The optional features of a relay: TLS, a file as the server, `relay kernel`, `bandwidth` and
// `coalesce`. A relay that uses none of them is called plain. These functions take any relay.
#pragma once

#include "spliced/relay/stream/state.h"

// The relay owns the session, even on failure. Returns 0, or -ENOMEM, also for a NULL session.
struct tls_session;
int relay_attach_tls(struct relay *relay, enum side side, struct tls_session *session);

// NULL if that side does not use TLS.
struct tls_session *relay_tls(const struct relay *relay, enum side side);

// Replaces the server with a file. The client receives the file, and what the client sends is
// discarded. Returns 0 or -ENOMEM.
int relay_attach_file(struct relay_context *context, struct relay *relay, const char *path);

bool relay_is_in_kernel(const struct relay *relay);

// Updates counts and times with the bytes that the kernel path has moved.
void relay_catch_up(struct relay *relay);

// Call before an observer notes its starting offsets. From then on, no byte bypasses it.
void relay_prepare_to_observe(struct relay *relay);
