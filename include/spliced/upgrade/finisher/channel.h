// The line between the daemon and a finisher: a SOCK_SEQPACKET socket, on which each message is
// whole records, so an exec never finds one half read. For the upgrade's own use.
#pragma once

#include "spliced/base/list.h"
#include "spliced/wire/state/codec.h"

struct channel {
    int fd;
    struct list outbox;
};

void channel_init(struct channel *channel, int fd);
void channel_close(struct channel *channel);

// A carrier for one more record, which waits for a flush. Its `out` is NULL when out of memory.
struct state_codec channel_add(struct channel *channel);

// Adds `KIND id=ID reason=REASON`, less what is 0 or NULL.
void channel_add_command(struct channel *channel, const char *kind, uint64_t id,
                         const char *reason);

// Never waits. Returns whether all has gone, or never can.
bool channel_flush(struct channel *channel);

// Takes one message, and hands over its records. Returns 0, -EAGAIN, or -EPIPE at the end.
int channel_receive(struct channel *channel, void (*take)(struct state *message, void *argument),
                    void *argument);
