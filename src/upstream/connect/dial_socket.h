// Opens the socket for one attempt of a dial, from the right local address and port.
// All of these need `dial->request.server`.
#pragma once

#include "spliced/base/socket.h"
#include "spliced/upstream/connect/dial.h"

enum transport dial_transport(const struct dial *dial);

// The port that the client dialled if the server is `:*`, or else 0.
uint16_t dial_port_for_shift(struct dial *dial);

bool dial_uses_client_address(const struct dial *dial);

// Opens `dial->fd`. Tries a reused port, then a fresh one, then guessed ones. Returns as
// socket_connect does.
int dial_start_connect(struct dial *dial);

// A local server has already answered when connect returns, and a poll costs less than waiting for
// the event. A server that had not answered is polled only now and then.
bool dial_has_connected_at_once(const struct dial *dial);
