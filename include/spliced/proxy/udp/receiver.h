// Reads one UDP listen socket, on one worker. These functions run on that worker.
#pragma once

#include "spliced/proxy/listen/listener.h"
#include "spliced/proxy/worker.h"
#include "spliced/relay/datagram/socket.h"

// What becomes of a datagram that has no session. The others are relayed in every state.
enum receiver_state {
    RECEIVER_WAITING, // for a conf, as after an upgrade: it is held
    RECEIVER_SERVING,
    RECEIVER_RETIRED, // the conf no longer binds the address: it is dropped
};

struct receiver {
    struct datagram_socket socket;
    struct listen_socket *listen_socket; // in use for as long as the socket is watched
    struct worker *worker;
    enum receiver_state state;
    struct listener_settings *settings; // while serving
    struct listener *listener;          // held; it counts the datagrams. NULL until first served
    struct endpoint bound;
    size_t session_count;
    struct list held;    // datagrams that wait for a conf or for a server, oldest first
    struct list holding; // in its worker's receivers that will try theirs again
};

struct held_datagram {
    struct list node;
    struct datagram_path path;
    nanoseconds since;
    size_t length;
    char data[];
};

void receiver_init(struct receiver *receiver, struct listen_socket *listen_socket,
                   struct worker *worker, int fd);

// Closes nothing. Main thread only, once the socket is no longer in use.
void receiver_free(struct receiver *receiver);

void receiver_set_listener(struct receiver *receiver, struct listener *listener);

// New clients get `settings`, which the caller keeps alive.
void receiver_serve(struct receiver *receiver, struct listener_settings *settings);

// Returns the receiver of the same worker that now gets the datagrams for `local`, or NULL.
typedef struct receiver *successor_finder(const struct receiver *old, const struct endpoint *local);

// Serves what has arrived, and from then on only its sessions. Those that have a successor move
// there. `find` is NULL if none has. May be repeated.
void receiver_retire(struct receiver *receiver, successor_finder *find);

// Keeps a copy until the receiver can serve it, or drops it if too much is held.
void receiver_hold(struct receiver *receiver, const struct datagram_path *path,
                   struct bytes datagram);
