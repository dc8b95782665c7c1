// The stream socket of a check. probe_socket.c owns it, and probe_protocol.c speaks through it.
#pragma once

#include "upstream/health/probe.h"

// Adds to the probe's `reply`. Returns the number of bytes read, 0 at EOF, or a negative errno
// (-EMSGSIZE past the limit).
ssize_t probe_receive(struct probe *probe);

// After STEP_WAITS, call it again with the same bytes.
enum progress probe_send(struct probe *probe, struct bytes bytes);

// `ending` is a result of probe_receive, or -ETIMEDOUT.
void probe_finish_unanswered(struct probe *probe, ssize_t ending, const char *awaited);

// Both wait briefly for the server to close, and then finish the probe. The first shuts our side.
void probe_begin_closing(struct probe *probe);
void probe_await_close(struct probe *probe);

// Whether the check asks for TLS in mid-conversation, and the start of that handshake.
bool probe_defers_tls(const struct probe *probe);
void probe_begin_deferred_tls(struct probe *probe);

// The checks that have a dialogue.
void protocol_probe_run(struct probe *probe);
void protocol_probe_finish(struct probe *probe); // with the dialogue's verdict
