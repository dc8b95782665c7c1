// Chooses the local port of a dial, so that short connections never use up the machine's ports.
//
// The side that closes first keeps its port in TIME_WAIT for a minute. When we do that to one
// server fast enough to fill a quarter of the port range, we remember the ports and dial from them
// again, oldest first. Linux allows that to a socket that binds the port itself, if the server uses
// TCP timestamps. At lower rates the kernel chooses. Any thread may call these functions.
#pragma once

#include <stdatomic.h>

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/list.h"
#include "spliced/base/text.h"

// Of one server.
struct source_ports {
    _Atomic nanoseconds busy_until; // each close moves it on by its share of the allowed rate
    _Atomic nanoseconds exhausted_until;
    _Atomic unsigned refusals; // in a row, of reused ports, while fresh ones worked
    _Atomic unsigned guesses;  // since the last search or good guess
    _Atomic bool lacks_timestamps;
    // Under the module's lock.
    struct list closed;
    struct endpoint local; // our address towards the server, as the kernel last chose it
    nanoseconds routed_at;
};

void source_ports_init(struct source_ports *ports);
void source_ports_free(struct source_ports *ports);

// Just before closing a socket that we shut down before the server did.
void source_ports_note_close(struct source_ports *ports, const struct address *server, int fd);

// Returns whether there is a port to reuse, and if so puts it into `source`. Our own address goes
// in too, unless `source` has one.
bool source_ports_take(struct source_ports *ports, struct endpoint *source);

// For when the kernel finds no port. It passes over many that would do: those that another
// upstream or an earlier program left in TIME_WAIT, and those bound for other servers. Returns
// whether to try `port`, which is a random one of the range.
bool source_ports_guess(struct source_ports *ports, uint16_t *port);
void source_ports_note_good_guess(struct source_ports *ports);

// Whether a reused port worked. A failure counts only once a fresh port has worked in its place.
void source_ports_note_reuse(struct source_ports *ports, bool has_worked);

// Before the kernel chooses a port. `connections` is how many are open to the server.
void source_ports_prepare_search(const struct source_ports *ports, int fd, unsigned connections);

// After the kernel has chosen our address for a dial.
void source_ports_note_route(struct source_ports *ports, int fd);

// A search that finds no port takes milliseconds, so after one the next must wait a little.
void source_ports_note_exhausted(struct source_ports *ports);
bool source_ports_are_exhausted(const struct source_ports *ports);

// For an upgrade, while no worker runs. The ports are decimal numbers with commas between.
void source_ports_save(const struct source_ports *ports, struct text *numbers);
void source_ports_restore(struct source_ports *ports, const char *numbers);
