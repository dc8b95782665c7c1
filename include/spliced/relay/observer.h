// An observer sees each byte of a connection once, when it is read. Mirrors, taps and shadows are
// observers. Those of one connection form a list. For UDP, each call of `copied` is one datagram,
// which may be empty, and the only other call is `closed`.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/relay/close_reason.h"

struct pending_buffer;

struct relay_observer {
    struct relay_observer *next;
    const struct relay_observer_calls *calls;
    nanoseconds read_at; // during a stream's `copied`: when the bytes were read, by the wall clock
};

// Only `closed` may free the observer, and no call may change the list.
struct relay_observer_calls {
    void (*copied)(struct relay_observer *observer, enum side sender, uint64_t offset,
                   const void *bytes, size_t length);
    // The pipe holds exactly these bytes, and they must stay in it.
    void (*spliced)(struct relay_observer *observer, enum side sender, uint64_t offset,
                    const struct pending_buffer *pipe, size_t length);
    void (*finished)(struct relay_observer *observer, enum side sender);
    void (*closed)(struct relay_observer *observer, enum close_reason reason);
    // The observer did not see the bytes up to this offset: another process or sendfile moved them.
    void (*missed)(struct relay_observer *observer, enum side sender, uint64_t offset);
};

static inline void observers_add(struct relay_observer **list, struct relay_observer *observer)
{
    observer->next = *list;
    *list = observer;
}

static inline void observers_remove(struct relay_observer **list, struct relay_observer *observer)
{
    while (*list != observer)
        list = &(*list)->next;
    *list = observer->next;
}

// Empties the list.
static inline void observers_close(struct relay_observer **list, enum close_reason reason)
{
    while (*list) {
        struct relay_observer *observer = *list;
        *list = observer->next;
        observer->calls->closed(observer, reason);
    }
}
