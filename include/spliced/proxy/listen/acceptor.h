// Takes clients from a listening socket, as far as the process has room for them. Past that they
// wait in the kernel's backlog. These functions run on the acceptor's worker.
#pragma once

#include "spliced/proxy/listen/listener.h"
#include "spliced/proxy/worker.h"

struct acceptor {
    ev_io readable;
    struct listen_socket *listen_socket;
    struct worker *worker;
    struct listener_settings *_Atomic settings; // NULL while not serving
    struct list node;                           // in its worker's paused or yielding acceptors
    unsigned last_turn;                         // the loop's iteration when it last had a client
};

void acceptor_init(struct acceptor *acceptor, struct listen_socket *listen_socket,
                   struct worker *worker, int fd);

// New clients get `service`, which the caller keeps alive.
void acceptor_serve(struct acceptor *acceptor, struct listener_settings *settings);

// Takes the clients that are waiting, whom closing the socket would reset, and stops.
void acceptor_stop(struct acceptor *acceptor);

void acceptors_init_worker(struct worker *worker);

// Gives back the place that a connection took when it was accepted.
void acceptors_release_slot(struct worker *worker);
