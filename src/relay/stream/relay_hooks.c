#include "relay/stream/relay_hooks.h"

#include <errno.h>

#include "relay/kernel/kernel_path.h"
#include "relay/stream/coalesce.h"
#include "relay/stream/extra_state.h"
#include "relay/stream/file_source.h"
#include "relay/stream/transfer.h"

int hook_start(const struct relay_context *context, struct relay *relay)
{
    const struct relay_conf *conf = relay->conf;
    // Without memory for the kernel path, the relay works as `auto` does.
    if (conf->mode == RELAY_KERNEL && context->sockmap && relay_is_tcp(relay, SIDE_CLIENT) &&
        relay_is_tcp(relay, SIDE_SERVER) && relay_need_extra(relay))
        relay->extra->wants_kernel = true;
    bool needs_extra = conf->bandwidth || conf->coalesce != DURATION_OFF;
    return needs_extra && !relay_need_extra(relay) ? -ENOMEM : 0;
}

// NULL if that side has failed or does not use TLS.
static struct tls_session *live_tls(const struct relay *relay, enum side side)
{
    return relay->has_failed[side] ? NULL : relay->extra->tls[side];
}

bool hook_has_output(const struct relay *relay, enum side side)
{
    const struct relay_extra *extra = relay->extra;
    const struct tls_session *tls = live_tls(relay, side);
    enum side sender = other_side(side);
    return (relay->directions[sender].pending && gate_allows_write(&extra->gates[sender])) ||
           (tls && tls_wants_flush(tls)) || (extra->file && file_source_wants_turn(extra->file));
}

void hook_writable(struct relay *relay, enum side side)
{
    struct tls_session *tls = live_tls(relay, side);
    if (tls && tls_wants_flush(tls)) {
        int error = tls_flush(tls);
        if (error)
            relay_fail(relay, side, error);
    } else {
        file_source_take_turn(relay->extra->file);
    }
}

void hook_timer(struct relay_context *context, struct relay *relay)
{
    coalesce_tick(context, relay, transfer_read);
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        struct gate *gate = &relay->extra->gates[sender];
        if (relay->extra->kernel)
            kernel_path_catch_up(relay, sender);
        // Waiting for our own limit does not count as idle time.
        if (gate->reasons & GATE_BANDWIDTH)
            relay->directions[sender].moved_at = context->now;
        gate_open_if_due(gate, context->now);
    }
}

void hook_settle(struct relay_context *context, struct relay *relay)
{
    // The end of a TLS stream can arrive in one read with its last bytes. No event follows then.
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct tls_session *tls = relay->extra->tls[side];
        if (tls && tls_read_is_over(tls) && relay_may_read(relay, side)) {
            transfer_read(context, relay, side);
            transfer_drop_undeliverable(context, relay);
        }
    }
    kernel_path_settle(context, relay);
}

bool hook_delays_close(const struct relay *relay)
{
    if (relay->extra->file && file_source_is_busy(relay->extra->file))
        return true;
    // A clean close waits for close_notify. An abort waits only for the data.
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        const struct tls_session *tls = live_tls(relay, side);
        if (tls &&
            (relay_is_aborting(relay) ? tls_kernel_holds_records(tls) : tls_wants_flush(tls)))
            return true;
    }
    return false;
}

uint64_t hook_in_transit(const struct relay *relay, enum side sender)
{
    return relay->extra->kernel ? kernel_path_unconfirmed(relay, sender) : 0;
}

void hook_close_socket(struct relay *relay, enum side side)
{
    tls_session_free(relay->extra->tls[side]);
    if (relay->extra->file)
        file_source_free(relay->extra->file);
    else
        close(relay_fd(relay, side));
}

void hook_free(struct relay *relay)
{
    kernel_path_free(relay->extra->kernel);
    free(relay->extra);
    relay->extra = NULL;
}
