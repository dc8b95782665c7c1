#include "spliced/base/spare_sockets.h"

#include <netinet/tcp.h>

#include "spliced/base/socket.h"
#include "spliced/base/timer.h"

#define LONGEST_KEPT (100 * MILLISECOND)

static void on_expiry(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    spare_sockets_clear(CONTAINER_OF(timer, struct spare_sockets, expiry));
}

void spare_sockets_init(struct spare_sockets *spares, struct ev_loop *loop)
{
    *spares = (struct spare_sockets){.loop = loop};
    ev_init(&spares->expiry, on_expiry);
}

void spare_sockets_clear(struct spare_sockets *spares)
{
    ev_timer_stop(spares->loop, &spares->expiry);
    while (spares->count > 0)
        close(spares->sockets[--spares->count].fd);
}

// In any other state something is still unacknowledged, and dissolving would cut it off.
static bool is_done_with_peer(int fd)
{
    uint8_t state = 0; // the first field of tcp_info
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &(socklen_t){sizeof(state)});
    return state == TCP_CLOSE;
}

void spare_sockets_keep(struct spare_sockets *spares, int fd, int family)
{
    if (!is_done_with_peer(fd) || socket_dissolve(fd) < 0) {
        socket_reset_on_close(fd, false);
        close(fd);
        return;
    }
    spares->sockets[spares->count++] = (struct spare_socket){fd, family};
    if (!ev_is_active(&spares->expiry))
        timer_restart(spares->loop, &spares->expiry, LONGEST_KEPT);
}

int spare_sockets_take(struct spare_sockets *spares, int family)
{
    for (unsigned i = spares->count; i-- > 0;) {
        int fd = spares->sockets[i].fd;
        if (spares->sockets[i].family == family) {
            spares->sockets[i] = spares->sockets[--spares->count];
            return fd;
        }
    }
    return -1;
}
