// Replaces sockmap.c in a build without libbpf. No map can be opened, so the rest never runs.
#include "spliced/relay/kernel/sockmap.h"

#include <errno.h>

int sockmap_open(UNUSED unsigned connections, UNUSED struct sockmap **map, struct failure *failure)
{
    return failure_set(failure, -ENOSYS, "this spliced was built without libbpf");
}

void sockmap_close(UNUSED struct sockmap *map)
{
}

void sockmap_save(UNUSED const struct sockmap *map, UNUSED struct saved_sockmap *saved)
{
}

bool sockmap_can_inherit(UNUSED const struct saved_sockmap *saved)
{
    return false;
}

int sockmap_inherit(UNUSED const struct saved_sockmap *saved, UNUSED struct sockmap **map)
{
    return -ENOSYS;
}

int sockmap_find(UNUSED struct sockmap *map, UNUSED uint32_t number,
                 UNUSED struct sockmap_pair *pair)
{
    return -ENOENT;
}

unsigned sockmap_capacity(UNUSED const struct sockmap *map)
{
    return 0;
}

unsigned sockmap_in_use(UNUSED const struct sockmap *map)
{
    return 0;
}

int sockmap_reserve(UNUSED struct sockmap *map, UNUSED struct sockmap_pair *pair)
{
    return -ENOSPC;
}

int sockmap_insert(UNUSED struct sockmap_pair *pair, UNUSED const int fds[2])
{
    return -ENOSYS;
}

void sockmap_release(UNUSED struct sockmap_pair *pair)
{
}
