// A mirror that comes and goes while the daemon runs. It joins the open connections that match a
// filter, and takes new ones. It owes nothing to the conf, so reloads pass it by. But for
// tap_offer, the functions belong to the main thread.
#pragma once

#include "spliced/mirror/mirror.h"
#include "spliced/proxy/observe/filter.h"

#define MAX_TAPS 8

struct tap {
    // Set by the owner, in a zeroed tap. The filter's strings must last until the end.
    struct filter filter;
    struct mirror_selection selection; // `sample` and `client` play no part
    // The stream is closed, and the owner may free the tap.
    void (*on_end)(struct tap *tap, struct mirror_totals totals);

    struct proxy *proxy;
    struct list node; // in the proxy's taps
    uint64_t id;
    struct mirror_sink *sink;
    size_t matched;                  // connections that matched at the start
    _Atomic uint64_t joined, missed; // connections so far; the latter for want of memory
    bool is_stopped;
    ev_timer ending;
};

// Writes to a copy of `stream_fd`, in the format and with the buffer of `conf`. After a failure
// nothing is left, and `on_end` is not called.
int tap_start(struct tap *tap, struct proxy *proxy, struct sink_conf conf, int stream_fd,
              struct failure *failure);

// Leaves the connections at once. `on_end` follows from the loop, when the reader has taken what
// was queued or has had a short while to. May be called again.
void tap_stop(struct tap *tap);

// Once the workers have stopped: ends every tap, and waits for that.
void tap_end_all(struct proxy *proxy);

// On a worker that has taps, for a connection that is about to relay.
void tap_offer(struct connection *connection);
