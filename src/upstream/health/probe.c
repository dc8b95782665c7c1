#include "upstream/health/probe.h"

#include <signal.h>

#include "spliced/base/units.h"

void probe_stop(struct probe *probe)
{
    if (ev_is_active(&probe->child) && !ev_is_pending(&probe->child))
        kill(-probe->child.pid, SIGKILL);
    ev_child_stop(probe->loop, &probe->child);
    ev_timer_stop(probe->loop, &probe->timeout.timer);
    // Servers log a TLS connection that ends without a word as an error.
    if (probe->phase == PROBE_TALKING && probe->handshake && probe->handshake->tls)
        tls_close_output(probe->handshake->tls);
    if (ev_cb(&probe->io)) {
        ev_io_stop(probe->loop, &probe->io);
        close(probe->io.fd);
    }
    if (probe->handshake)
        server_handshake_free(probe->handshake);
    free(probe->handshake);
    text_free(&probe->reply);
    *probe = (struct probe){.loop = probe->loop,
                            .conf = probe->conf,
                            .server = probe->server,
                            .on_verdict = probe->on_verdict};
}

void probe_conclude(struct probe *probe, enum verdict verdict, const char *format, ...)
{
    AUTO_TEXT struct text reason = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&reason, format, arguments);
    va_end(arguments);
    // The server may have grown tired of waiting for our request, and said so.
    if (verdict != VERDICT_PASSED && was_long_paused_since(probe->loop, probe->started_at)) {
        verdict = VERDICT_UNDECIDED;
        text_add(&reason, ", but spliced stood still during the check");
    }
    probe_stop(probe);
    probe->on_verdict(probe, verdict, text_string(&reason));
}

void probe_conclude_error(struct probe *probe, int error)
{
    probe_conclude(probe, error_is_our_shortage(error) ? VERDICT_UNDECIDED : VERDICT_FAILED, "%s",
                   error_text(error));
}

struct address probe_target(const struct probe *probe)
{
    struct address address = probe->server->address;
    uint16_t port = probe->server->check_port ? probe->server->check_port : probe->conf->port;
    if (port)
        address_set_port(&address, port);
    return address;
}

bool probe_is_as_traffic(const struct probe *probe)
{
    struct address target = probe_target(probe);
    return address_port(&target) == address_port(&probe->server->address);
}

static void on_timeout(struct timeout *timeout)
{
    struct probe *probe = CONTAINER_OF(timeout, struct probe, timeout);
    if (probe->conf->kind == CHECK_EXEC)
        probe_conclude(probe, VERDICT_FAILED, "still running after %s",
                       duration_text(probe->conf->timeout).text);
    else
        probe_socket_time_out(probe);
}

void probe_start(struct probe *probe)
{
    timeout_init(&probe->timeout, on_timeout);
    // An answer that came while the loop was busy is read before the timeout is believed.
    ev_set_priority(&probe->timeout.timer, EV_MINPRI);
    probe->started_at = clock_now();
    timeout_start(probe->loop, &probe->timeout, probe->started_at, probe->conf->timeout);
    if (probe->conf->kind == CHECK_EXEC)
        probe_program_start(probe);
    else
        probe_socket_start(probe);
}
