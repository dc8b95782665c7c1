// The states of a connection. docs/architecture.md has a diagram.
#pragma once

#include "spliced/base/basics.h"

// A connection only moves down this list. It can be closed in any state.
enum connection_state {
    CONNECTION_ACCEPTED,       // only until the callback that accepted it returns
    CONNECTION_READING_HEADER, // a PROXY header
    CONNECTION_READING_HELLO,  // the first bytes, which choose the route
    CONNECTION_TLS_HANDSHAKE,  // with the client, and then the decrypted bytes that routes need
    CONNECTION_CONNECTING,     // routed: waits for a server, or dials one
    CONNECTION_OPEN,
    CONNECTION_HALF_CLOSED, // one stream has ended, and all of it has been passed on
    CONNECTION_ABORTING,    // one side has failed; the other gets what it had sent, then a reset
};

#define CONNECTION_STATE_COUNT (CONNECTION_ABORTING + 1)

bool connection_state_may_change(enum connection_state from, enum connection_state to);

// As in listings and in an upgrade's state. All states before CONNECTING are "handshaking".
const char *connection_state_word(enum connection_state state);

// The first state with that word. An unknown word, or NULL, gives CONNECTION_OPEN.
enum connection_state connection_state_of_word(const char *word);
