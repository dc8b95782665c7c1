// What follows the last colon of an address: one port, a range, or the port that a client dialled.
// Nothing here depends on the transport.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/failure.h"

// The forms that a caller takes besides one port.
enum {
    PORTS_RANGE = 1,   // LOW-HIGH
    PORTS_DIALLED = 2, // *, *+N, *-N
};

// How a server's port follows from the one that the client dialled.
struct port_shift {
    bool is_set; // otherwise the server has a fixed port
    int by;
};

struct ports {
    uint16_t first; // 0 with a shift
    uint16_t last;  // 0 unless it is a range
    struct port_shift shift;
};

struct ports_text {
    char text[14];
};

// `forms` is 0 or a sum of PORTS_ flags. The failure's message never repeats `word`.
int ports_parse(const char *word, unsigned forms, struct ports *ports, struct failure *failure);
struct ports_text ports_text(struct ports ports);

// Returns 0 if `dialled` is 0, or if the result is not a port.
static inline uint16_t port_shifted(unsigned dialled, struct port_shift shift)
{
    int port = (int)dialled + shift.by;
    return dialled && port > 0 && port <= UINT16_MAX ? (uint16_t)port : 0;
}

struct port_range {
    unsigned first, size;
};

// Reads net.ipv4.ip_local_port_range, which IPv6 follows too. If that fails, returns the last
// value read, or the kernel's default.
struct port_range local_port_range(void);

// net.ipv4.ip_local_reserved_ports: the ports that the kernel never picks by itself.
struct reserved_ports {
    char list[4096]; // as in "8080,9000-9010"
};

// Returns 0, or a negative errno if the list is unreadable or too long. It then has what was read.
int reserved_ports_read(struct reserved_ports *reserved);
bool reserved_ports_cover(const struct reserved_ports *reserved, unsigned first, unsigned last);
