// A server for connections that carry one request and one reply. server.c says how it works.
#pragma once

#include <ev.h>

#include "daemon/request/report.h"
#include "spliced/base/registry.h"
#include "spliced/base/text.h"
#include "spliced/base/timeout.h"
#include "spliced/proxy/listen/binding.h"

// How long a client may take to send its request, or to start reading, before a new client may
// evict it.
#define REQUEST_GRACE (300 * MILLISECOND)

struct daemon;

enum request_phase {
    REQUEST_READING,
    REQUEST_HANDLING, // the handler will reply later
    REQUEST_QUEUED,   // waits for a report
    REQUEST_REPLYING,
    REQUEST_SENDING, // a transport sends a reply that is no report
    REQUEST_CLOSING, // the kernel has the whole reply
};

struct request {
    struct request_server *server;
    struct list node;
    struct list waiting; // the handler may keep the request in a list until it replies
    enum request_phase phase;
    ev_io io;
    struct timeout timeout;
    struct text input, reply;
    struct report *report; // if set, it is sent instead of `reply`
    size_t sent;
    nanoseconds connected_at, first_sent_at, last_sent_at;
    nanoseconds queued_at;
    bool is_too_long;
    void *transport_state; // set once a transport has taken over the socket
};

// Lets a library read the request and send the reply.
struct request_transport {
    // Called when the socket is readable, until the request is suspended.
    void (*read)(struct request *request);
    void (*evict)(struct request *request);
    // These two are called only with a `transport_state`.
    void (*send)(struct request *request);
    void (*close)(struct request *request);
};

struct request_protocol {
    mode_t socket_mode; // of a unix socket's file
    // If set, it replaces `limit`, `is_complete` and `handle`.
    const struct request_transport *transport;
    size_t limit; // of a request's length
    bool (*is_complete)(const struct text *input);
    // Gets a request that is complete, too long, or ended by EOF. It fills `reply` and calls
    // request_reply, now or later, or it calls report_ask.
    void (*handle)(struct request *request);
    // Writes the whole reply to a request that was given to report_ask.
    void (*write_report)(struct request_server *server, const struct text *input, struct text *out);
    // For a server on another thread. Has the main thread call report_write, and then the server's
    // thread call report_finish.
    void (*order_report)(struct request_server *server);
    // Answers a request for a report when the queue is full.
    void (*refuse_report)(struct request *request);
};

// The listening sockets that one conf asks for. Starts zeroed.
struct request_sockets {
    struct request_socket **items;
    size_t count;
};

struct request_server {
    struct ev_loop *loop;
    const struct request_protocol *protocol;
    struct daemon *daemon;        // for the protocol's handlers
    const unsigned *max_requests; // a reload may change it
    struct registry sockets;
    struct request_sockets live;
    struct list requests; // the one that has been quiet longest comes first
    ev_timer resume;
    nanoseconds backlog_since; // when the kernel's queue stopped being empty; 0 while it is
    struct report_queue reports;
};

void request_server_init(struct request_server *server, struct ev_loop *loop,
                         const struct request_protocol *protocol, struct daemon *daemon,
                         const unsigned *max_requests);
void request_server_free(struct request_server *server);

// Binds the address, unless the server has it open, and adds it to `sockets`.
int request_sockets_add(struct request_server *server, struct request_sockets *sockets,
                        const struct address *address, struct failure *failure);

// Listens on these sockets from now on, and empties `sockets`. Connected clients stay.
void request_sockets_commit(struct request_server *server, struct request_sockets *sockets);
void request_sockets_drop(struct request_server *server, struct request_sockets *sockets);

// Waits for a new client's request.
void request_start(struct request *request);

void request_reply(struct request *request);

// For a transport: the client has taken more of the reply.
void request_note_progress(struct request *request);

// Stops watching the client until request_reply.
void request_suspend(struct request *request, enum request_phase phase);

// Closes the connection. If the request has arrived meanwhile, handles the request instead.
void request_evict(struct request *request);
void request_close(struct request *request);

// Instead of a reply: frees the request and returns its socket, which the caller then owns.
int request_take_socket(struct request *request);

// Stops accepting, so that new clients wait in the kernel's queue, or starts again.
void request_server_pause(struct request_server *server, bool pauses);

// How many clients may wait for a report or be sent one.
unsigned request_server_max_readers(const struct request_server *server);

// Whether a request is being read, or a reply sent.
bool request_server_is_busy(const struct request_server *server);

// A listening socket, as an upgrade passes it on.
struct request_socket_view {
    struct address address;
    ino_t file_inode;
    int fd;
};

struct request_socket_view request_socket_view(const struct request_socket *socket);

// Takes over a listening socket. The next sweep closes it unless request_sockets_add has asked for
// it. Returns 0 or -ENOMEM.
int request_socket_adopt(struct request_server *server, const struct request_socket_view *view);

// Takes over a client's socket, as a request that waits for its reply. When out of memory, closes
// the socket and returns NULL.
struct request *request_adopt(struct request_server *server, int fd);
