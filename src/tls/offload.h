// A socket on which the kernel encrypts what is sent (kernel TLS).
//
// A send may succeed while its records still wait in the kernel's TLS layer for room in TCP. No
// call reports those, and a FIN or a close loses them. So we compute how many bytes TCP should
// have been given, from the plaintext and the number of records, and compare that with TCP's count.
#pragma once

#include "spliced/base/basics.h"

struct offload {
    uint64_t plain;  // sent since offload_begin; the caller adds to it
    uint64_t origin; // what TCP had been given by then, less the overhead of the records so far
};

void offload_begin(struct offload *offload, int fd);

// False also if the connection is dead, or if the kernel does not report its counts.
bool offload_holds_records(const struct offload *offload, int fd);

// Sends close_notify. Returns 0 or a negative errno.
int offload_send_notify(struct offload *offload, int fd);
