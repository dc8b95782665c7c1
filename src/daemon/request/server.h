// Serves one request and one reply on each connection, from the main loop. The control socket and
// the metrics endpoint are both built on it. A slow, silent or rude client costs only itself.
#pragma once

#include <ev.h>

#include "daemon/request/report.h"
#include "spliced/base/registry.h"
#include "spliced/base/text.h"
#include "spliced/base/timeout.h"
#include "spliced/proxy/listen/binding.h"

// How long a client gets to speak, or to start reading, before a newcomer may take its place.
#define REQUEST_GRACE (300 * MILLISECOND)

struct daemon;

enum request_phase {
    REQUEST_READING,
    REQUEST_HANDLING, // the handler has put off the reply
    REQUEST_QUEUED,   // for a report
    REQUEST_REPLYING,
    REQUEST_CLOSING, // the kernel has the whole reply
};

struct request {
    struct request_server *server;
    struct list node;
    struct list waiting; // for the handler's use, while it puts off the reply
    enum request_phase phase;
    ev_io io;
    struct timeout timeout;
    struct text input, reply;
    struct report *report; // sent in place of `reply`
    size_t sent;
    nanoseconds connected_at, first_sent_at, last_sent_at;
    bool is_too_long;
};

struct request_protocol {
    size_t limit;
    mode_t socket_mode; // of a unix socket's file
    bool (*is_complete)(const struct text *input);
    // Gets a request that is complete, too long, or ended by EOF. It fills `reply` and calls
    // request_reply, now or later, or it calls report_ask.
    void (*handle)(struct request *request);
    // Writes the whole reply to a request that was given to report_ask.
    void (*write_report)(struct daemon *daemon, const struct text *input, struct text *out);
    // Answers a request for a report that there is no room for.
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
    struct daemon *daemon;
    struct registry sockets;
    struct request_sockets live;
    struct list requests; // the one that has been quiet longest comes first
    ev_timer resume;
    nanoseconds backlog_since; // when the kernel's queue stopped being empty; 0 while it is
    struct report_queue reports;
};

void request_server_init(struct request_server *server, struct ev_loop *loop,
                         const struct request_protocol *protocol, struct daemon *daemon);
void request_server_free(struct request_server *server);

// Binds the address, unless the server has it open, and adds it to `sockets`.
int request_sockets_add(struct request_server *server, struct request_sockets *sockets,
                        const struct address *address, struct failure *failure);

// Serves on these from now on, and empties `sockets`. Clients that are connected stay.
void request_sockets_commit(struct request_server *server, struct request_sockets *sockets);
void request_sockets_drop(struct request_server *server, struct request_sockets *sockets);

// Waits for a new client's request.
void request_start(struct request *request);

void request_reply(struct request *request);

// Stops watching the client until request_reply.
void request_suspend(struct request *request, enum request_phase phase);

// Closes the connection. A request that has arrived meanwhile is handled instead.
void request_evict(struct request *request);
void request_close(struct request *request);

// In place of a reply: frees the request and returns its socket, which is then the caller's.
int request_take_socket(struct request *request);

// Leaves new clients waiting in the kernel, or takes them again.
void request_server_hold(struct request_server *server, bool holds);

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

// It is not wanted yet. Returns 0 or -ENOMEM.
int request_socket_adopt(struct request_server *server, const struct request_socket_view *view);

// For a client that awaits its reply. Closes the socket and returns NULL when out of memory.
struct request *request_adopt(struct request_server *server, int fd);
