#include "spliced/base/loop.h"

#include <time.h>

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

#define MEMORY_PATIENCE (10 * SECOND)
#define LONGEST_PAUSE (200 * MILLISECOND)

static void *reallocate(void *memory, long size)
{
    if (size == 0) {
        free(memory);
        return NULL;
    }
    for (nanoseconds waited = 0;;) {
        void *moved = realloc(memory, (size_t)size);
        if (moved || waited >= MEMORY_PATIENCE)
            return moved;
        nanoseconds pause = MIN(waited + MILLISECOND, LONGEST_PAUSE);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        waited += pause;
    }
}

void loops_wait_for_memory(void)
{
    ev_set_allocator(reallocate);
}

// libev tells epoll of new sockets just before it sleeps, and sleeps even if that has failed.
static void before_sleep(struct ev_loop *loop)
{
    if (ev_pending_count(loop) > 0)
        ev_async_send(loop, &(ev_async){0});
}

void loop_report_errors_at_once(struct ev_loop *loop)
{
    ev_set_loop_release_cb(loop, before_sleep, NULL);
}
