// A tap is a temporary mirror, started by a command. It attaches to the open connections that match
// a filter, and to new ones. It is not part of the conf, so reloads do not affect it. Except for
// tap_offer, these functions belong to the main thread.
#pragma once

#include "spliced/mirror/mirror.h"
#include "spliced/proxy/observe/filter.h"

#define MAX_TAPS 8

struct tap {
    // Set by the owner, in a zeroed tap. The filter's strings must last until `on_end`.
    struct filter filter;
    struct mirror_selection selection; // `sample` and `client` are ignored
    // Called once the stream is closed. The owner may then free the tap.
    void (*on_end)(struct tap *tap, struct mirror_totals totals);

    struct proxy *proxy;
    struct list node; // in the proxy's taps
    uint64_t id;
    struct mirror_sink *sink;
    size_t matched;                  // connections that matched at the start
    _Atomic size_t in_finishers;     // those of them whose bytes cannot be seen
    _Atomic uint64_t joined, missed; // connections; missed ones lacked memory
    bool is_stopped;
    ev_timer ending;
};

// Writes to a copy of `stream_fd`, in the format and with the buffer of `conf`. After a failure
// nothing is left, and `on_end` is not called.
int tap_start(struct tap *tap, struct proxy *proxy, struct sink_conf conf, int stream_fd,
              struct failure *failure);

// Detaches from the connections at once. `on_end` runs later from the loop, when the reader has
// taken what was queued, or after a short timeout. A second call does nothing.
void tap_stop(struct tap *tap);

// Once the workers have stopped: ends every tap, and waits for that.
void tap_end_all(struct proxy *proxy);

// Attaches the matching taps to a connection that is about to relay. Its worker must have taps.
void tap_offer(struct connection *connection);
