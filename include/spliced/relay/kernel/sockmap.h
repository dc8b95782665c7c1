// The BPF program and its maps, one set for the process. Any thread may use them.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/relay/kernel/sockmap_state.h"

struct sockmap;

// One connection's entries in the maps.
struct sockmap_pair {
    struct sockmap *map;
    struct sockmap_direction *directions; // by sender
    uint32_t number;
    uint64_t cookies[2];
    bool is_mapped[2]; // by sender: the program sees its bytes
};

// Loads the program, which needs privileges. The failure says why it could not be loaded.
int sockmap_open(unsigned connections, struct sockmap **map, struct failure *failure);
void sockmap_close(struct sockmap *map); // takes NULL

// An upgrade passes the maps to the new process, which may lack the privileges to load its own.
// The maps keep their current BPF program.
struct saved_sockmap {
    unsigned layout;
    int receivers_fd, senders_fd, slots_fd, directions_fd;
    unsigned capacity;
    unsigned ever_used;
    struct bytes free_slots; // those below `ever_used`, as uint32_t
};

void sockmap_save(const struct sockmap *map, struct saved_sockmap *saved);
bool sockmap_can_inherit(const struct saved_sockmap *saved);

// Owns the descriptors if it returns 0.
int sockmap_inherit(const struct saved_sockmap *saved, struct sockmap **map);

// Finds a pair that was reserved before the map was inherited. Returns 0 or -ENOENT.
int sockmap_find(struct sockmap *map, uint32_t number, struct sockmap_pair *pair);

// A self-test that moves real bytes through the maps. It blocks, but only briefly if it passes.
int sockmap_test(struct sockmap *map, struct failure *failure);

unsigned sockmap_capacity(const struct sockmap *map);
unsigned sockmap_in_use(const struct sockmap *map);

// Reserves a pair, with its directions zeroed. Returns 0, or -ENOSPC.
int sockmap_reserve(struct sockmap *map, struct sockmap_pair *pair);

// Both sockets must be established, with no segment half read. A failure leaves them unchanged.
// After success, only recv may ever read them, and the server's socket may still be unmapped.
int sockmap_insert(struct sockmap_pair *pair, const int fds[2]);

// Call after the sockets are closed, or if they were never inserted.
void sockmap_release(struct sockmap_pair *pair);
