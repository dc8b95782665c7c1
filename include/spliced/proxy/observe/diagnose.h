// Gathers the facts that tell who a connection waits for.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/wire/diagnosis.h"

// Works in any state, until the sockets close. The kernel's facts cost a system call for each TCP
// socket. Without them there is none, but a slow network cannot be told from a slow peer.
struct diagnosis connection_diagnose(struct connection *connection, bool with_kernel_facts);

// For a TCP socket.
struct leg_facts leg_facts_of_socket(int fd);
