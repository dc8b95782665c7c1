#include "spliced/relay/stream/state.h"

#include <errno.h>

#include "spliced/base/socket.h"

void relay_abort(struct relay *relay, enum side side, enum close_reason reason)
{
    relay->has_failed[side] = true;
    if (!relay_is_aborting(relay))
        relay->abort_reason = (uint8_t)reason;
}

void relay_fail(struct relay *relay, enum side side, int error)
{
    static const enum close_reason resets[] = {CLOSE_CLIENT_RESET, CLOSE_SERVER_RESET};
    static const enum close_reason losses[] = {CLOSE_CLIENT_LOST, CLOSE_SERVER_LOST};
    if (error_is_our_shortage(error)) {
        // Neither peer is at fault, and neither socket will report an end to wait for.
        relay_abort(relay, SIDE_CLIENT, CLOSE_NO_RESOURCES);
        relay_abort(relay, SIDE_SERVER, CLOSE_NO_RESOURCES);
    } else {
        relay_abort(relay, side,
                    error == -ECONNRESET || error == -EPIPE ? resets[side] : losses[side]);
    }
}

#define WORD(name, word) word,

const char *byte_path_word(enum byte_path path)
{
    return (const char *const[]){BYTE_PATHS(WORD)}[path];
}

const char *relay_call_word(enum relay_call call)
{
    return (const char *const[]){RELAY_CALLS(WORD)}[call];
}
