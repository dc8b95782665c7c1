// The benchmark's traffic. Every workload is an exchange, repeated: the client sends a request and
// the server answers it. Both ends know how much is due, so a cut stream can't pass for a whole
// one, and no half-close is needed, which some proxies don't pass on. Any fault ends the program
// with status 1 and its cause on stderr.
#pragma once

#include <netinet/in.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

#define MAX_DEPTH 16

struct plan {
    struct sockaddr_in address;
    struct in_addr first_source; // for short_run
    uint64_t request, response;  // sizes in bytes
    uint64_t second_response;    // what the server answers a client that `is_second`
    bool is_second;
    int listener;         // an inherited socket, for paced_run
    nanoseconds interval; // between one connection's turns; 0 for as fast as it can
    size_t connections;
    uint64_t depth;  // exchanges under way on each connection
    bool uses_tls;   // the client does; the server never
    bool reconnects; // after each exchange, which needs a depth of 1
    nanoseconds warm_up, duration;
    nanoseconds timeout; // the longest time with no byte moving
};

// Prints the port that it listens on, and serves until it is killed.
_Noreturn void server_run(const struct plan *plan);

// Warms up, prints `ready`, waits for a line on stdin, runs, prints one line of JSON, and waits for
// another line. Traffic stands still during both waits, so that the caller can read CPU clocks
// that cover the counted bytes exactly. The end of stdin counts as a line.
// With an interval, the number of exchanges is fixed, however slow the proxy is.
void client_run(const struct plan *plan);

// Speaks to its caller as client_run does, but is the server too. Nothing is asked: on each
// connection the server's end sends `response` bytes at each interval, and the latency is the time
// from sending them until the last has arrived.
void paced_run(const struct plan *plan);

// Makes one exchange on each of many connections, and closes first. They come from the addresses
// that follow `first_source`. At each interval it prints a line of JSON, with how many were
// answered and how many failed. Here only wrong bytes end the program.
void short_run(const struct plan *plan);
