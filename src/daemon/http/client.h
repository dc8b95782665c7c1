// Gives a request's socket to libmicrohttpd, and keeps the request in step with the library.
#pragma once

#include "daemon/http/site.h"
#include "daemon/request/server.h"

struct http_clients {
    struct ev_loop *loop;
    struct MHD_Daemon *library;
    ev_io events; // the library's epoll descriptor
    ev_prepare prepare;
    ev_timer again;
    struct list changed;        // clients whose request has yet to follow their state
    struct http_client *adding; // during MHD_add_connection
};

extern const struct request_transport http_transport;

// Returns 0 or a negative errno. Free the clients even if it fails.
int http_clients_init(struct http_clients *clients, struct ev_loop *loop);
void http_clients_free(struct http_clients *clients);

// Reads and sends what is ready. Any request may be closed meanwhile.
void http_clients_run(struct http_clients *clients);

void http_refuse_report(struct request *request);
