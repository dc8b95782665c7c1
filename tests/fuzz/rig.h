// A real daemon on unix sockets in the scratch folder, whose main loop runs only while we wait for
// it. It has one worker, and a few open connections for requests to act on.
#pragma once

#include "daemon/daemon.h"
#include "fuzz.h"

#define RIG_CONNECTIONS 3

extern struct daemon rig;

void rig_start(void);

// Replaces the connections, if any was closed.
void rig_fill(void);

// Sends the request in pieces to the socket "control" or "metrics", and then its end. Adds the
// reply. A tap is ended at once.
void rig_ask(const char *socket_name, struct bytes request, struct text *reply);
