// A real daemon in this process, on unix sockets in the scratch folder. Its main loop runs only
// inside the functions below. It has one worker, and a few open connections for requests to act on.
#pragma once

#include "daemon/daemon.h"
#include "fuzz.h"

#define TEST_CONNECTIONS 3

extern struct daemon test_daemon;

void test_daemon_start(void);

// Opens all the connections again if any was closed.
void test_daemon_reconnect(void);

// Sends the request in pieces to the socket "control" or "metrics", half-closes, and appends the
// response to `reply`. If the request starts a tap, the tap is ended at once.
void test_daemon_request(const char *socket_name, struct bytes request, struct text *reply);
