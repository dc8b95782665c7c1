#include "upstream/health/probe_udp.h"

#include <errno.h>

#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/upstream/upstream.h"
#include "spliced/wire/check_reply.h"

// A server that floods a check must not hold up the main loop.
#define READS_PER_EVENT 64

static enum progress finish_failed(struct probe *probe, int error)
{
    struct address target = probe_target(probe);
    if (error == -ECONNREFUSED)
        probe_finish(probe, PROBE_FAILED, "UDP port %u is closed", address_port(&target));
    else if (error == -EPERM)
        probe_finish(probe, PROBE_FAILED, "this machine's firewall dropped the datagram");
    else
        probe_finish_error(probe, error);
    return STEP_FINISHED_PROBE;
}

static bool needs_proxy_header(const struct probe *probe)
{
    if (probe_proxy_version(probe) != PROXY_V2)
        return false;
    return probe->conf->has_send_proxy || !probe->server->upstream->conf->sends_proxy_once ||
           probe->step == 0;
}

enum progress probe_udp_send(struct probe *probe, struct bytes payload)
{
    AUTO_TEXT struct text datagram = {0};
    if (needs_proxy_header(probe))
        proxy_header_add_v2(&datagram,
                            &(struct proxy_header){.is_local = true, .is_datagram = true});
    text_add_bytes(&datagram, payload.data, payload.length);
    if (datagram.failed)
        return finish_failed(probe, -ENOMEM);
    if (send(probe->io.fd, datagram.data, datagram.length, 0) >= 0)
        return STEP_DONE;
    if (!error_is_transient(-errno))
        return finish_failed(probe, -errno);
    io_watch(probe->loop, &probe->io, EV_WRITE);
    return STEP_WAITS;
}

enum progress probe_udp_receive(struct probe *probe)
{
    char datagram[CHECK_REPLY_LIMIT];
    ssize_t length = probe->udp.reads_left
                         ? count_or_errno(recv(probe->io.fd, datagram, sizeof(datagram), 0))
                         : -EAGAIN;
    if (length < 0 && !error_is_transient((int)length))
        return finish_failed(probe, (int)length);
    if (length < 0) {
        io_watch(probe->loop, &probe->io, EV_READ);
        return STEP_WAITS;
    }
    probe->udp.reads_left--;
    text_clear(&probe->reply);
    text_add_bytes(&probe->reply, datagram, (size_t)length);
    return probe->reply.failed ? finish_failed(probe, -ENOMEM) : STEP_DONE;
}

static void on_socket(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct probe *probe = CONTAINER_OF(io, struct probe, io);
    probe->udp.reads_left = READS_PER_EVENT;
    if (events & EV_ERROR)
        probe_finish_error(probe, -ENOMEM);
    else
        probe->udp.run(probe);
}

void probe_udp_start(struct probe *probe, void (*run)(struct probe *probe))
{
    struct address target = probe_target(probe);
    int fd = socket(target.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        probe_finish_error(probe, -errno);
        return;
    }
    ev_io_init(&probe->io, on_socket, fd, 0);
    probe->udp.run = run;
    struct endpoint source = upstream_source(probe->server, 0);
    int error = socket_connect(fd, &source, &target);
    // For UDP, connect reports a lack of local ports as EAGAIN.
    if (error < 0)
        probe_finish_unconnected(probe, error == -EAGAIN ? -EADDRINUSE : error);
    else
        run(probe);
}
