#include "spliced/proxy/recent/tail_store.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "spliced/proxy/recent/recent_list.h"

enum queue_name {
    QUEUE_OPEN,
    QUEUE_CLEAN,
    QUEUE_BAD,
    QUEUE_COUNT
};

struct slot {
    struct tail_state state;
    uint64_t id;
    uint32_t previous, next; // in its queue
    bool was_used;           // since the search for a quiet connection last passed it
};

// Oldest first. The links at its two ends mean nothing.
struct queue {
    uint32_t first, last, count;
};

// A worker's part starts zeroed. The slots' rings follow the slots.
struct part {
    struct queue queues[QUEUE_COUNT];
    uint32_t used; // later slots have never been touched, and take no memory
    _Alignas(CACHE_LINE) struct slot slots[];
};

static int map(struct tail_store *store, bool is_new)
{
    size_t length = store->part_length * store->workers;
    struct stat status;
    if ((is_new && ftruncate(store->fd, (off_t)length) < 0) || fstat(store->fd, &status) < 0)
        return -errno;
    if ((uint64_t)status.st_size != length)
        return -EINVAL;
    store->memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, store->fd, 0);
    if (store->memory == MAP_FAILED)
        return -errno;
    // A finisher must not keep the memory alive after the daemon has dropped it.
    madvise(store->memory, length, MADV_DONTFORK);
    return 0;
}

int tail_store_open(uint64_t size, uint64_t buffer, unsigned workers, int fd,
                    struct tail_store **store)
{
    AUTO_CLOSE int made = fd < 0 ? memfd_create("spliced-recent", MFD_CLOEXEC) : -1;
    if (fd < 0 && made < 0)
        return -errno;
    struct tail_store *opened = malloc(sizeof(*opened));
    if (!opened)
        return -ENOMEM;
    size_t slot_length = sizeof(struct slot) + tail_memory((size_t)size);
    size_t part_length = MAX((size_t)buffer / workers / CACHE_LINE * CACHE_LINE,
                             sizeof(struct part) + (slot_length / CACHE_LINE + 1) * CACHE_LINE);
    *opened = (struct tail_store){
        .fd = MAX(fd, made),
        .size = size,
        .buffer = buffer,
        .workers = workers,
        .slot_count = (uint32_t)((part_length - sizeof(struct part)) / slot_length),
        .part_length = part_length,
    };
    int result = map(opened, fd < 0);
    if (result < 0) {
        free(opened);
        return result;
    }
    take_fd(&made);
    *store = opened;
    return 0;
}

void tail_store_close(struct tail_store *store)
{
    if (!store)
        return;
    munmap(store->memory, store->part_length * store->workers);
    close(store->fd);
    free(store);
}

static struct part *part_of(const struct tail_store *store, unsigned worker)
{
    return (struct part *)(void *)(store->memory + worker * store->part_length);
}

static struct tail tail_of(const struct tail_store *store, struct part *part, uint32_t slot)
{
    char *rings = (char *)&part->slots[store->slot_count];
    size_t size = (size_t)store->size;
    return (struct tail){&part->slots[slot].state, rings + slot * tail_memory(size), size};
}

static void enqueue(struct part *part, enum queue_name name, uint32_t slot)
{
    struct queue *queue = &part->queues[name];
    if (queue->count++ == 0)
        queue->first = slot;
    else
        part->slots[queue->last].next = slot;
    part->slots[slot].previous = queue->last;
    queue->last = slot;
}

static uint32_t dequeue(struct part *part, enum queue_name name, uint32_t slot)
{
    struct queue *queue = &part->queues[name];
    const struct slot *gone = &part->slots[slot];
    queue->count--;
    if (slot == queue->first)
        queue->first = gone->next;
    else
        part->slots[gone->previous].next = gone->next;
    if (slot == queue->last)
        queue->last = gone->previous;
    else
        part->slots[gone->next].previous = gone->previous;
    return slot;
}

static uint32_t take_oldest(struct part *part, enum queue_name name)
{
    return dequeue(part, name, part->queues[name].first);
}

// A busy connection gets a second chance. Unlike a strict order, that costs a message nothing.
static uint32_t take_quiet(struct part *part)
{
    uint32_t slot = take_oldest(part, QUEUE_OPEN);
    while (part->slots[slot].was_used) {
        part->slots[slot].was_used = false;
        enqueue(part, QUEUE_OPEN, slot);
        slot = take_oldest(part, QUEUE_OPEN);
    }
    return slot;
}

static uint32_t take_slot(const struct tail_store *store, struct part *part)
{
    const struct queue *queues = part->queues;
    // These are no longer listed, so nobody can ask for their bytes.
    for (enum queue_name name = QUEUE_CLEAN; name <= QUEUE_BAD; name++)
        if (queues[name].count > RECENT_COUNT)
            return take_oldest(part, name);
    if (part->used < store->slot_count)
        return part->used++;
    if (queues[QUEUE_CLEAN].count)
        return take_oldest(part, QUEUE_CLEAN);
    if (queues[QUEUE_BAD].count > store->slot_count / 2)
        return take_oldest(part, QUEUE_BAD);
    return take_quiet(part);
}

static bool holds(const struct part *part, uint32_t slot, uint64_t id)
{
    return slot < part->used && part->slots[slot].id == id;
}

struct tail tail_store_use(struct tail_store *store, unsigned worker, uint64_t id, uint32_t *slot)
{
    struct part *part = part_of(store, worker);
    if (!holds(part, *slot, id)) {
        *slot = take_slot(store, part);
        part->slots[*slot] = (struct slot){.id = id};
        enqueue(part, QUEUE_OPEN, *slot);
    }
    part->slots[*slot].was_used = true;
    return tail_of(store, part, *slot);
}

void tail_store_end(struct tail_store *store, unsigned worker, uint64_t id, uint32_t slot,
                    bool is_bad)
{
    struct part *part = part_of(store, worker);
    if (holds(part, slot, id))
        enqueue(part, is_bad ? QUEUE_BAD : QUEUE_CLEAN, dequeue(part, QUEUE_OPEN, slot));
}

bool tail_store_copy(const struct tail_store *store, unsigned worker, uint64_t id, struct tail copy)
{
    struct part *part = part_of(store, worker);
    for (uint32_t slot = 0; slot < part->used; slot++) {
        if (part->slots[slot].id != id)
            continue;
        struct tail tail = tail_of(store, part, slot);
        *copy.state = *tail.state;
        memcpy(copy.rings, tail.rings, tail_memory(tail.size));
        return true;
    }
    return false;
}
