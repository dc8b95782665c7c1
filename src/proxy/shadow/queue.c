#include "proxy/shadow/queue.h"

#include <errno.h>
#include <sys/socket.h>

// Small messages share chunks, which grow with the queue.
#define SMALLEST_CHUNK ((size_t)256)
#define LARGEST_SHARED_CHUNK (16 * KIB)
#define CHUNKS_PER_SEND 64

struct shadow_chunk {
    struct shadow_chunk *next;
    size_t start, end, capacity;
    uint8_t bytes[];
};

static int add_chunk(struct shadow_queue *queue, size_t capacity)
{
    size_t size = sizeof(struct shadow_chunk) + capacity;
    bool is_allowed = atomic_fetch_add(queue->held, size) + size <= queue->max_held;
    struct shadow_chunk *chunk = is_allowed ? malloc(size) : NULL;
    if (!chunk) {
        *queue->held -= size;
        return is_allowed ? -ENOMEM : -ENOBUFS;
    }
    *chunk = (struct shadow_chunk){.capacity = capacity};
    *(queue->last ? &queue->last->next : &queue->first) = chunk;
    queue->last = chunk;
    return 0;
}

int shadow_queue_extend(struct shadow_queue *queue, size_t length, void **room)
{
    if (!queue->last || queue->last->capacity - queue->last->end < length) {
        size_t shared = MIN(queue->length + SMALLEST_CHUNK, LARGEST_SHARED_CHUNK);
        int result = add_chunk(queue, MAX(length, shared));
        if (result < 0)
            return result;
    }
    *room = queue->last->bytes + queue->last->end;
    queue->last->end += length;
    queue->length += length;
    return 0;
}

static void consume(struct shadow_queue *queue, size_t length)
{
    queue->length -= length;
    while (queue->first && length >= queue->first->end - queue->first->start) {
        struct shadow_chunk *chunk = queue->first;
        length -= chunk->end - chunk->start;
        queue->first = chunk->next;
        *queue->held -= sizeof(*chunk) + chunk->capacity;
        free(chunk);
    }
    if (queue->first)
        queue->first->start += length;
    else
        queue->last = NULL;
}

ssize_t shadow_queue_send(struct shadow_queue *queue, int fd)
{
    struct iovec parts[CHUNKS_PER_SEND];
    struct msghdr message = {.msg_iov = parts};
    for (struct shadow_chunk *at = queue->first; at && message.msg_iovlen < CHUNKS_PER_SEND;
         at = at->next)
        parts[message.msg_iovlen++] = (struct iovec){at->bytes + at->start, at->end - at->start};
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    if (sent < 0)
        return -errno;
    consume(queue, (size_t)sent);
    return sent;
}

void shadow_queue_clear(struct shadow_queue *queue)
{
    consume(queue, queue->length);
}
