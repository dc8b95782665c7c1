// The BPF program and its maps, one set for the process. Any thread may use them.
#pragma once

#include "spliced/base/failure.h"
#include "spliced/relay/kernel/sockmap_state.h"

struct sockmap;

// One connection's place in the maps.
struct sockmap_pair {
    struct sockmap *map;
    struct sockmap_direction *directions; // by sender
    uint32_t number;
    uint64_t cookies[2];
    bool is_mapped[2]; // by sender: the program sees its bytes
};

// Loads the program, which needs privileges. The failure says why it cannot be had.
int sockmap_open(unsigned connections, struct sockmap **map, struct failure *failure);
void sockmap_close(struct sockmap *map); // takes NULL

// The maps on their way into a new program, which may lack the privileges to load its own. They
// keep the BPF program that they have.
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

// A place that was reserved before the map was inherited. False if there is none of that number.
bool sockmap_find(struct sockmap *map, uint32_t number, struct sockmap_pair *pair);

// Moves real bytes through the maps. Blocks, for a moment if all is well.
int sockmap_test(struct sockmap *map, struct failure *failure);

unsigned sockmap_capacity(const struct sockmap *map);
unsigned sockmap_in_use(const struct sockmap *map);

// Takes a place, with its directions zeroed. Returns 0, or -ENOSPC.
int sockmap_reserve(struct sockmap *map, struct sockmap_pair *pair);

// Both sockets must be established, with no segment half read. After a negative errno they are as
// they were. After 0 they may be read only by recv, for good; one may still not be mapped.
int sockmap_insert(struct sockmap_pair *pair, const int fds[2]);

// After the sockets are closed, or if they never were inserted.
void sockmap_release(struct sockmap_pair *pair);
