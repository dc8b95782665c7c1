// The benchmark's load generator. Every TCP workload repeats an exchange: the client sends a
// request and the server responds. Both ends know how many bytes to expect, so they detect a
// truncated stream without a half-close, which some proxies don't forward. On any error the program
// prints the cause and exits with status 1.
#pragma once

#include <netinet/in.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

#define MAX_DEPTH 16

struct plan {
    struct sockaddr_in address;
    struct in_addr first_source; // for short_run
    uint64_t request, response;  // sizes in bytes
    uint64_t second_response;    // the response size for a client with `is_second`
    bool is_second;
    int listener;         // an inherited socket, for paced_run and as the UDP server
    nanoseconds interval; // between one connection's sends; 0 for as fast as possible
    size_t connections;
    uint64_t depth;     // exchanges in flight on each connection
    bool uses_tls;      // only the client; the server always uses plain TCP
    bool reconnects;    // after each exchange, which needs a depth of 1
    bool server_closes; // after its response; the client waits for that before it reconnects
    size_t window;      // datagrams in flight from each client
    size_t burst;       // datagrams that a client sends at once
    bool offloads;      // UDP clients use GSO, and the server uses GRO
    nanoseconds warm_up, duration;
    nanoseconds timeout;      // the longest time with no byte moving
    nanoseconds loss_timeout; // after which a datagram counts as lost
};

// Prints the port that it listens on, and serves until it is killed.
_Noreturn void server_run(const struct plan *plan);

// Warms up, prints `ready`, waits for a line on stdin, runs, prints one line of JSON, and waits for
// another line. Traffic stands still during both waits, so that the caller can read CPU clocks
// that cover the counted bytes exactly. The end of stdin counts as a line.
// With an interval, the number of exchanges is fixed, however slow the proxy is.
void client_run(const struct plan *plan);

// Uses stdin and stdout as client_run does, but acts as the server too. There are no requests. On
// each connection the server's end sends `response` bytes at each interval. The latency is the time
// from sending them until the last one arrives.
void paced_run(const struct plan *plan);

// Makes one exchange on each of many connections, and closes first. The source addresses start at
// `first_source`. At each interval it prints a line of JSON with the numbers of answered and failed
// connections. A failed connection does not end the program, but a wrong byte does.
void short_run(const struct plan *plan);

// These two send UDP, and act as the server too. They use stdin and stdout as client_run does, and
// report each datagram that arrived, in either direction, as an exchange.

// Each client sends its next query when the last one is answered or lost.
void queries_run(const struct plan *plan);
// Each client sends a burst at each interval or, with no interval, whenever its window has room.
void one_way_run(const struct plan *plan);
