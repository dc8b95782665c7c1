// Chooses the local port of a dial, so that short connections do not use up the machine's ports.
//
// The side that closes first keeps its port in TIME_WAIT for a minute. If our closes to one server
// would fill a quarter of the port range, we remember those ports and reuse them, oldest first.
// Linux allows the reuse if the socket binds the port itself and the server uses TCP timestamps. At
// lower rates the kernel chooses the port. Any thread may call these functions.
#pragma once

#include <stdatomic.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/list.h"
#include "spliced/wire/state/codec.h"

// Each server has one.
struct source_ports {
    _Atomic nanoseconds busy_until; // a leaky bucket that measures the rate of closes
    _Atomic nanoseconds exhausted_until;
    _Atomic unsigned refusals; // consecutive failures of reused ports while fresh ones worked
    _Atomic unsigned guesses;  // since the kernel's last search, or the last good guess
    _Atomic bool lacks_timestamps;
    // Under the module's lock.
    struct list closed;
    struct endpoint local; // our address towards the server, as the kernel last chose it
    nanoseconds routed_at;
};

void source_ports_init(struct source_ports *ports);
void source_ports_free(struct source_ports *ports);

// Call just before closing a socket that we shut down before the server did.
void source_ports_note_close(struct source_ports *ports, const struct address *server, int fd);

// Puts a reusable port into `source`, and our own address too if `source` has none. Returns 0, or
// -ENOENT if there is no port to reuse.
int source_ports_take(struct source_ports *ports, struct endpoint *source);

// Picks a random port of the range, for when the kernel finds none. The kernel skips many ports
// that would work: those that another upstream or an earlier binary left in TIME_WAIT, and those
// bound for other servers. Returns 0, or -ENOENT if no more guesses should be tried.
int source_ports_guess(struct source_ports *ports, uint16_t *port);
void source_ports_note_good_guess(struct source_ports *ports);

// Records whether a reused port worked. Report a failure only after a fresh port has worked.
void source_ports_note_reuse(struct source_ports *ports, bool has_worked);

// Call before the kernel chooses a port. `connections` is the number open to the server.
void source_ports_prepare_search(const struct source_ports *ports, int fd, unsigned connections);

// Call after the kernel has chosen our address for a dial.
void source_ports_note_route(struct source_ports *ports, int fd);

// A failed search for a port takes the kernel milliseconds, so the next search is delayed.
void source_ports_note_exhausted(struct source_ports *ports);
bool source_ports_are_exhausted(const struct source_ports *ports);

// Saves or loads the `reuse.*` fields of a server's record. No worker may be running.
void source_ports_codec(struct state_codec *codec, struct source_ports *ports);
