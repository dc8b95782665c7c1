// The SOCK_SEQPACKET socket between the daemon and a finisher. Each message holds whole records, so
// that a new program never finds one half read.
#pragma once

#include "spliced/base/list.h"
#include "spliced/wire/state/codec.h"

struct channel {
    int fd;
    struct list outbox;
};

void channel_init(struct channel *channel, int fd);
void channel_close(struct channel *channel);

// A codec for one more record, which the next flush sends. Its `out` is NULL when out of memory.
struct state_codec channel_add(struct channel *channel);

// Adds `KIND id=ID reason=REASON`, without a field that is 0 or NULL.
void channel_add_command(struct channel *channel, const char *kind, uint64_t id,
                         const char *reason);

// Never waits. Returns whether nothing is left to send. What can never be sent is dropped.
bool channel_flush(struct channel *channel);

// Takes one message, and hands over its records. Returns 0, -EAGAIN, or -EPIPE at the end.
int channel_receive(struct channel *channel, void (*take)(struct state *message, void *argument),
                    void *argument);
