// The process's connection limit. Each connection holds one slot, from accept to close. Workers
// that find no slot wait for one, and the worker that has waited longest is woken first.
#pragma once

#include "spliced/proxy/proxy.h"

// Returns 0, or -EBUSY at the limit.
int slot_reserve(struct proxy *proxy);

// Frees a slot for which no client was accepted. It wakes no worker.
void slot_cancel(struct proxy *proxy);

// Frees a connection's slot, and wakes a worker that waits for one.
void slot_release(struct proxy *proxy);

// A worker that is waiting already keeps its position.
void slot_set_waiting(struct worker *worker, bool is_waiting);

// Wakes the worker that has waited longest, if any is waiting.
void slot_wake_waiter(struct proxy *proxy);
