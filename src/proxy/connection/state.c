#include "spliced/proxy/connection/state.h"

#include <string.h>

#define TO(name) (1U << CONNECTION_##name)
#define AFTER_ADMISSION (TO(TLS_HANDSHAKE) | TO(READING_HELLO) | TO(CONNECTING))

static const struct {
    const char *word;
    unsigned next; // the states that may follow
} states[CONNECTION_STATE_COUNT] = {
    [CONNECTION_ACCEPTED] = {"handshaking", TO(READING_HEADER) | AFTER_ADMISSION},
    [CONNECTION_READING_HEADER] = {"handshaking", AFTER_ADMISSION},
    [CONNECTION_READING_HELLO] = {"handshaking", TO(TLS_HANDSHAKE) | TO(CONNECTING)},
    [CONNECTION_TLS_HANDSHAKE] = {"handshaking", TO(CONNECTING)},
    [CONNECTION_CONNECTING] = {"connecting", TO(OPEN)},
    [CONNECTION_OPEN] = {"open", TO(HALF_CLOSED) | TO(ABORTING)},
    [CONNECTION_HALF_CLOSED] = {"half-closed", TO(ABORTING)},
    [CONNECTION_ABORTING] = {"aborting", 0},
};

bool connection_state_may_change(enum connection_state from, enum connection_state to)
{
    return states[from].next & (1U << to);
}

const char *connection_state_word(enum connection_state state)
{
    return states[state].word;
}

enum connection_state connection_state_of_word(const char *word)
{
    for (unsigned state = 0; word && state < CONNECTION_STATE_COUNT; state++)
        if (strcmp(word, states[state].word) == 0)
            return (enum connection_state)state;
    return CONNECTION_OPEN;
}
