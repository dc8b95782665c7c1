// The thread that serves the metrics port and the status page.
//
// It runs two request servers (request/server.c), which decide who may stay connected.
// libmicrohttpd speaks HTTP with their clients (client.c). Only the main thread can read the
// proxy's state, so it writes the reports, and this thread sends them.
#pragma once

#include <semaphore.h>

#include "daemon/http/client.h"
#include "spliced/base/mailbox.h"

struct http_port {
    struct request_server server;
    struct http_service *service;
    const struct http_site *site;
    struct message write, written; // to the main thread, and back
};

struct http_service {
    struct daemon *daemon;
    struct ev_loop *loop; // NULL until a conf needs the thread
    pthread_t thread;
    bool is_running;
    sem_t may_run;
    struct mailbox mailbox, main_mailbox;
    struct message start, stop, ping;
    _Atomic nanoseconds pinged_at; // 0 once the main loop has answered
    _Atomic bool is_draining;

    // The thread holds the lock except while it waits for events. It guards all that follows.
    pthread_mutex_t lock;
    const struct conf *conf;
    unsigned max_requests;
    struct pause_log pauses;
    struct http_clients clients;
    struct http_port metrics, page;
};

void http_service_init(struct http_service *service, struct daemon *daemon);

// Starts the thread if the conf needs it. It serves nobody before the main loop runs.
int http_service_prepare(struct http_service *service, const struct conf *conf,
                         struct failure *failure);

// Follows the conf that the daemon has just put in force, and empties both sets of sockets.
void http_service_commit(struct http_service *service, struct request_sockets *metrics,
                         struct request_sockets *page);

// As request_server_pause and request_server_is_busy, for both ports.
void http_service_pause(struct http_service *service, bool pauses);
bool http_service_is_busy(struct http_service *service);

// For an upgrade, which may fork: a lock that this thread held would stay locked in the child.
void http_service_stop_thread(struct http_service *service);
int http_service_restart_thread(struct http_service *service);

// For the HTTP thread. Pings the main loop, and returns whether an earlier ping is long overdue.
bool http_service_finds_main_loop_stuck(struct http_service *service);

void http_service_free(struct http_service *service);
