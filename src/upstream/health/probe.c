#include "upstream/health/probe.h"

#include <errno.h>
#include <signal.h>

#include "spliced/upstream/upstream.h"
#include "upstream/health/protocol/dialogue.h"

void probe_stop(struct probe *probe)
{
    if (ev_is_active(&probe->child) && !ev_is_pending(&probe->child))
        kill(-probe->child.pid, SIGKILL);
    ev_child_stop(probe->loop, &probe->child);
    ev_timer_stop(probe->loop, &probe->timeout.timer);
    // Servers log an error if a TLS connection ends without close_notify.
    if (probe->phase == PROBE_EXCHANGING && probe->handshake && probe->handshake->tls)
        tls_close_output(probe->handshake->tls);
    if (ev_cb(&probe->io)) {
        ev_io_stop(probe->loop, &probe->io);
        close(probe->io.fd);
    }
    if (probe->handshake)
        server_handshake_free(probe->handshake);
    free(probe->handshake);
    if (probe->dialogue)
        dialogue_free(probe->dialogue);
    free(probe->dialogue);
    text_free(&probe->reply);
    *probe = (struct probe){.loop = probe->loop,
                            .conf = probe->conf,
                            .server = probe->server,
                            .on_result = probe->on_result,
                            .scram_cache = probe->scram_cache};
}

void probe_finish(struct probe *probe, enum probe_result result, const char *format, ...)
{
    AUTO_TEXT struct text reason = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&reason, format, arguments);
    va_end(arguments);
    // While this process was paused, the server may have timed out waiting for our request.
    if (result != PROBE_PASSED && result != PROBE_OTHER_ROLE &&
        was_long_paused_since(probe->loop, probe->started_at)) {
        result = PROBE_INCONCLUSIVE;
        text_add(&reason, ", but spliced stood still during the check");
    }
    probe_stop(probe);
    probe->on_result(probe, result, text_string(&reason));
}

void probe_finish_error(struct probe *probe, int error)
{
    probe_finish(probe, error_is_our_shortage(error) ? PROBE_INCONCLUSIVE : PROBE_FAILED, "%s",
                 error_text(error));
}

void probe_finish_unconnected(struct probe *probe, int error)
{
    struct address target = probe_target(probe);
    struct endpoint source = upstream_source(probe->server, 0);
    if (error == -EADDRINUSE)
        probe_finish(probe, PROBE_INCONCLUSIVE, "no local port is free");
    else if (error == -EADDRNOTAVAIL && source.family != AF_UNSPEC)
        probe_finish(probe, PROBE_INCONCLUSIVE, "this machine does not have the source address %s",
                     endpoint_ip_text(&source).text);
    else if ((error == -EPERM || error == -EACCES) &&
             stream_transport(target.any.sa_family) == TRANSPORT_TCP)
        probe_finish(probe, PROBE_INCONCLUSIVE, "a rule on this machine forbids connecting: %s",
                     error_text(error));
    else
        probe_finish_error(probe, error);
}

struct bytes probe_reply(const struct probe *probe)
{
    return (struct bytes){text_string(&probe->reply), probe->reply.length};
}

struct address probe_target(const struct probe *probe)
{
    struct address address = probe->server->address;
    uint16_t port = probe->server->check_port ? probe->server->check_port : probe->conf->port;
    if (port)
        address_set_port(&address, port);
    return address;
}

bool probe_uses_traffic_port(const struct probe *probe)
{
    struct address target = probe_target(probe);
    return address_port(&target) == address_port(&probe->server->address);
}

enum proxy_version probe_proxy_version(const struct probe *probe)
{
    if (probe->conf->has_send_proxy)
        return probe->conf->send_proxy;
    return probe_uses_traffic_port(probe) ? probe->server->upstream->conf->send_proxy : PROXY_OFF;
}

static const struct probe_ops *ops_of(const struct check_conf *conf)
{
    if (conf->kind == CHECK_EXEC)
        return &program_probe_ops;
    if (conf->kind == CHECK_DNS)
        return &dns_probe_ops;
    return check_uses_udp(conf) ? &udp_script_probe_ops : &stream_probe_ops;
}

static void on_timeout(struct timeout *timeout)
{
    struct probe *probe = CONTAINER_OF(timeout, struct probe, timeout);
    ops_of(probe->conf)->time_out(probe);
}

void probe_start(struct probe *probe)
{
    timeout_init(&probe->timeout, on_timeout);
    // If the loop was busy, an answer that arrived meanwhile is read before the timeout fires.
    ev_set_priority(&probe->timeout.timer, EV_MINPRI);
    probe->started_at = clock_now();
    timeout_start(probe->loop, &probe->timeout, probe->started_at, probe->conf->timeout);
    ops_of(probe->conf)->start(probe);
}
