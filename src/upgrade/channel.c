#include "spliced/upgrade/channel.h"

#include <errno.h>

// A message is closed once it is this long. With one more record it still fits a socket's buffer.
#define FULL_MESSAGE (16 * KIB)

struct outgoing {
    struct list node;
    struct text records;
};

void channel_init(struct channel *channel, int fd)
{
    channel->fd = fd;
    list_init(&channel->outbox);
}

static void discard(struct outgoing *message)
{
    list_remove(&message->node);
    text_free(&message->records);
    free(message);
}

void channel_close(struct channel *channel)
{
    list_for_each (struct outgoing, message, &channel->outbox, node)
        discard(message);
    close_fd(&channel->fd);
}

struct carrier channel_add(struct channel *channel)
{
    struct outgoing *last = list_is_empty(&channel->outbox)
                                ? NULL
                                : CONTAINER_OF(channel->outbox.previous, struct outgoing, node);
    if (!last || last->records.length >= FULL_MESSAGE || last->records.failed) {
        last = calloc(1, sizeof(*last));
        if (last)
            list_append(&channel->outbox, &last->node);
    }
    return (struct carrier){.out = last ? &last->records : NULL};
}

void channel_add_order(struct channel *channel, const char *kind, uint64_t id, const char *reason)
{
    struct carrier carrier = channel_add(channel);
    if (!carrier.out)
        return;
    carrier_begin(&carrier, kind);
    carry_count(&carrier, "id", &id);
    carry_string(&carrier, "reason", &reason);
    carrier_end(&carrier);
}

bool channel_flush(struct channel *channel)
{
    list_for_each (struct outgoing, message, &channel->outbox, node) {
        const struct text *records = &message->records;
        if (!records->failed && records->length &&
            send(channel->fd, records->data, records->length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
            (errno == EAGAIN || errno == EINTR || errno == ENOBUFS || errno == ENOMEM))
            return false;
        discard(message);
    }
    return true;
}

int channel_receive(struct channel *channel, void (*take)(struct state *message, void *argument),
                    void *argument)
{
    char first;
    ssize_t length = recv(channel->fd, &first, 1, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
    // A peer that left with orders unread shows as a reset, once and before its last messages.
    if (length < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
        return errno == EAGAIN ? -EAGAIN : 0;
    if (length <= 0)
        return -EPIPE;
    AUTO_FREE char *text = malloc((size_t)length);
    if (!text || recv(channel->fd, text, (size_t)length, MSG_DONTWAIT) != length)
        return -EAGAIN;
    struct state message = {0};
    struct failure ignored;
    if (state_parse(text, (size_t)length, &message, &ignored) == 0)
        take(&message, argument);
    state_free(&message);
    return 0;
}
