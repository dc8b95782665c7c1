// Accepts one worker's clients from one listen socket. These functions run on that worker.
#pragma once

#include "spliced/proxy/listen/listener.h"
#include "spliced/proxy/worker.h"

struct acceptor {
    ev_io readable;
    struct listen_socket *listen_socket;
    struct worker *worker;
    struct listener_settings *_Atomic settings; // NULL while not serving
    struct list node;                           // in its worker's paused or yielding acceptors
    unsigned last_iteration;                    // of the loop, when the socket was last readable
};

void acceptor_init(struct acceptor *acceptor, struct listen_socket *listen_socket,
                   struct worker *worker, int fd);

// New clients get `settings`, which the caller keeps alive.
void acceptor_serve(struct acceptor *acceptor, struct listener_settings *settings);

// First accepts the clients that are waiting, since closing the socket would reset them.
void acceptor_stop(struct acceptor *acceptor);

// Returns the settings for a client of `listen_socket` that dialled `local`, or NULL to reset it.
typedef struct listener_settings *settings_finder(const struct listen_socket *listen_socket,
                                                  const struct endpoint *local, void *argument);

// Accepts the waiting clients of a TCP socket that serves no listener, and is about to close.
void acceptor_empty_queue(struct acceptor *acceptor, settings_finder *find, void *argument);

void acceptors_init_worker(struct worker *worker);
