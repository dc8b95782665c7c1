#include "spliced/base/loop.h"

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

// libev adds new sockets to epoll just before it sleeps, and sleeps even if that has failed.
static void before_sleep(struct ev_loop *loop)
{
    if (ev_pending_count(loop) > 0)
        ev_async_send(loop, &(ev_async){0});
}

void loop_report_errors_at_once(struct ev_loop *loop)
{
    ev_set_loop_release_cb(loop, before_sleep, NULL);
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
