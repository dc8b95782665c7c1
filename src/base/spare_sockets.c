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

// In any state but this one something is still unacknowledged, and dissolving would cut it off.
static bool may_dial_again(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_state == TCP_CLOSE && info.tcpi_options & TCPI_OPT_TIMESTAMPS;
}

void spare_sockets_keep(struct spare_sockets *spares, int fd, const struct address *server)
{
    if (!may_dial_again(fd) || socket_dissolve(fd) < 0) {
        socket_reset_on_close(fd, false);
        close(fd);
        return;
    }
    spares->sockets[spares->count++] = (struct spare_socket){fd, *server};
    if (!ev_is_active(&spares->expiry))
        timer_restart(spares->loop, &spares->expiry, LONGEST_KEPT);
}

int spare_sockets_take(struct spare_sockets *spares, const struct address *server)
{
    for (unsigned i = spares->count; i-- > 0;) {
        int fd = spares->sockets[i].fd;
        const struct address *known = &spares->sockets[i].server;
        if (known->length == server->length && memcmp(known, server, server->length) == 0) {
            spares->sockets[i] = spares->sockets[--spares->count];
            return fd;
        }
    }
    return -1;
}
