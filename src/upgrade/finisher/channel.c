#include "spliced/upgrade/finisher/channel.h"

#include <errno.h>

#include "spliced/base/thread.h"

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

struct state_codec channel_add(struct channel *channel)
{
    if (!list_is_empty(&channel->outbox)) {
        struct text *records =
            &CONTAINER_OF(channel->outbox.previous, struct outgoing, node)->records;
        if (records->length < FULL_MESSAGE && !records->failed)
            return (struct state_codec){.out = records};
    }
    struct outgoing *message = calloc(1, sizeof(*message));
    if (message)
        list_append(&channel->outbox, &message->node);
    return (struct state_codec){.out = message ? &message->records : NULL};
}

static int add_command(struct channel *channel, const char *kind, uint64_t id, const char *reason)
{
    struct state_codec codec = channel_add(channel);
    if (!codec.out)
        return -ENOMEM;
    codec_begin(&codec, kind);
    codec_count(&codec, "id", &id);
    codec_string(&codec, "reason", &reason);
    codec_end(&codec);
    return codec.out->failed ? -ENOMEM : 0;
}

// A finisher that never got its `go` would leave its connections stalled.
void channel_add_command(struct channel *channel, const char *kind, uint64_t id, const char *reason)
{
    nanoseconds waited = 0;
    while (add_command(channel, kind, id, reason) < 0 && thread_wait_out_shortage(&waited))
        continue;
}

bool channel_flush(struct channel *channel)
{
    list_for_each (struct outgoing, message, &channel->outbox, node) {
        const struct text *records = &message->records;
        if (!records->failed && records->length &&
            send(channel->fd, records->data, records->length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
            (error_is_transient(-errno) || error_is_our_shortage(-errno)))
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
    // A peer that left with commands unread shows as a reset, once and before its last messages.
    if (length < 0 && (error_is_transient(-errno) || errno == ECONNRESET))
        return errno == EAGAIN ? -EAGAIN : 0;
    if (length <= 0)
        return -EPIPE;
    AUTO_FREE char *text = malloc((size_t)length);
    if (text && recv(channel->fd, text, (size_t)length, MSG_DONTWAIT | MSG_PEEK) != length)
        return -EAGAIN;
    struct state message = {0};
    struct failure ignored;
    int result = text ? state_parse(text, (size_t)length, &message, &ignored) : -ENOMEM;
    // Without memory to read it, the message stays in the socket for the next try.
    if (result == -ENOMEM)
        thread_wait_out_shortage(&(nanoseconds){0});
    else
        recv(channel->fd, &first, 1, MSG_DONTWAIT);
    if (result == 0)
        take(&message, argument);
    state_free(&message);
    return result == -ENOMEM ? -EAGAIN : 0;
}
