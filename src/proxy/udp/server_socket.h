// The UDP sockets towards servers.
#pragma once

#include "proxy/udp/udp_worker.h"
#include "spliced/proxy/listen/listener.h"
#include "spliced/upstream/upstream.h"
#include "spliced/wire/proxy_header.h"

typedef void socket_callback(struct ev_loop *loop, ev_io *io, int events);

// Connects to the server that `request` was granted, from a port that no earlier client's answers
// can reach. A socket `is_brief` if it will carry one request. The caller must then start it.
// Returns 0, -EHOSTUNREACH if another server should be tried, or a shortage of ours.
int server_socket_open(struct udp_worker *udp, const struct server_request *request,
                       const struct endpoint *client, uint16_t dialled_port, bool is_brief,
                       struct datagram_socket **socket);

// For a socket from before an upgrade. Takes `fd`, and returns NULL when out of memory.
struct datagram_socket *server_socket_adopt(int fd);

void server_socket_start(struct udp_worker *udp, struct datagram_socket *socket,
                         struct listener_counts *counts, socket_callback *on_ready, void *owner);

enum socket_end {
    SOCKET_REUSABLE,        // its one request was answered, so a later request may have it
    SOCKET_QUIET,           // no more answers are expected
    SOCKET_MAY_GET_ANSWERS, // so no other client may have its port for a while
};

void server_socket_close(struct udp_worker *udp, struct datagram_socket *socket,
                         enum socket_end end); // takes NULL

// Counts ICMP's verdict against the server's health, and logs it.
void server_note_errors(struct server *server, uint16_t dialled_port,
                        struct datagram_errors errors);

// The PROXY header that the request's server expects, which is empty if it expects none. It is
// valid until the next call. Returns 0 or -ENOMEM.
int server_header(struct udp_worker *udp, const struct server_request *request,
                  const struct proxy_header *origin, struct bytes *header);
