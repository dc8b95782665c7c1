#include "spliced/base/loop.h"

#include <errno.h>

#include "spliced/base/basics.h"
#include "spliced/base/thread.h"

static void *reallocate(void *memory, long size)
{
    if (size == 0) {
        free(memory);
        return NULL;
    }
    nanoseconds waited = 0;
    void *moved;
    do
        moved = realloc(memory, (size_t)size);
    while (!moved && thread_wait_out_shortage(&waited));
    return moved;
}

void loops_wait_for_memory(void)
{
    ev_set_allocator(reallocate);
}

// Signals and messages wake a loop through one descriptor. If epoll refuses that, libev tells
// nobody, and later aborts or hangs. It only counts one watcher too few, so ev_run returns 0.
static struct ev_loop *watch_wake_descriptor(struct ev_loop *loop)
{
    if (!loop)
        return NULL;
    ev_async wake;
    ev_async_init(&wake, NULL);
    ev_async_start(loop, &wake);
    nanoseconds waited = 0;
    bool has_room = true;
    while (has_room && !ev_run(loop, EVRUN_NOWAIT)) {
        ev_ref(loop);
        // A new start makes libev offer the descriptor again.
        ev_async_stop(loop, &wake);
        ev_async_start(loop, &wake);
        has_room = thread_wait_out_shortage(&waited);
    }
    ev_async_stop(loop, &wake);
    if (has_room)
        return loop;
    ev_loop_destroy(loop);
    errno = ENOMEM;
    return NULL;
}

struct ev_loop *loop_new(void)
{
    return watch_wake_descriptor(ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOSIGMASK));
}

struct ev_loop *loop_new_main(void)
{
    return watch_wake_descriptor(ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV));
}

// libev adds new sockets to epoll just before it sleeps, and sleeps even if that has failed.
void loop_before_sleep(struct ev_loop *loop)
{
    if (ev_pending_count(loop) > 0)
        ev_async_send(loop, &(ev_async){0});
}

void loop_report_errors_at_once(struct ev_loop *loop)
{
    ev_set_loop_release_cb(loop, loop_before_sleep, NULL);
}

// libev reveals the descriptor only to a watcher that embeds the loop.
int loop_descriptor(struct ev_loop *loop, struct ev_loop *other)
{
    ev_embed embed;
    ev_embed_init(&embed, NULL, loop);
    ev_embed_start(other, &embed);
    int fd = embed.io.fd;
    ev_embed_stop(other, &embed);
    return fd;
}
