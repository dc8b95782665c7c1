// What the optional features add to transfer.c. Every hook needs relay->extra. They are inline
// because transfer_read must be one function.
#pragma once

#include "relay/kernel/kernel_path.h"
#include "relay/stream/bandwidth.h"
#include "relay/stream/coalesce.h"
#include "relay/stream/extra_state.h"
#include "spliced/base/socket.h"

static inline bool hook_allows_splice(const struct relay *relay, enum side sender)
{
    const struct relay_extra *extra = relay->extra;
    return !extra->kernel && !extra->tls[sender] &&
           extra_takes_plaintext(extra, other_side(sender));
}

static inline bool hook_encrypts(const struct relay *relay, enum side receiver)
{
    return relay->extra->tls[receiver] != NULL;
}

static inline size_t hook_read_allowance(const struct relay *relay, enum side sender, size_t wanted)
{
    size_t max = bandwidth_allowance(relay, wanted);
    // tls_read can return one record more than was asked for, and all should fit in one tls_write.
    return max == TLS_MAX_PER_CALL && relay->extra->tls[sender] ? max - TLS_RECORD_SIZE : max;
}

// Reads into the worker's buffer. Returns a count, 0 at the end, or a negative errno.
static inline ssize_t hook_receive(struct relay_context *context, struct relay *relay,
                                   enum side sender, size_t max, bool is_first_read)
{
    struct tls_session *tls = relay->extra->tls[sender];
    ssize_t result =
        tls ? tls_read(tls, context->buffer, max)
            : count_or_errno(socket_receive(relay_fd(relay, sender), context->buffer, max));
    return relay->extra->kernel
               ? kernel_path_check_read(relay, sender, result, is_first_read, context->now)
               : result;
}

// Call before the bytes are added to the direction's offset.
static inline void hook_note_read(struct relay *relay, enum side sender, size_t length,
                                  nanoseconds now)
{
    if (relay->extra->kernel)
        kernel_path_note_read(relay, sender, length);
    if (relay->conf->bandwidth)
        bandwidth_note_read(relay, sender, length, now);
    if (relay->conf->coalesce != DURATION_OFF)
        coalesce_note_read(relay, sender, length, now);
}

// Returns 0, or -EAGAIN after closing the direction's gate.
static inline int hook_prepare_send(struct relay *relay, enum side sender, nanoseconds now)
{
    return relay->extra->kernel ? kernel_path_prepare_send(relay, sender, now) : 0;
}

// Returns a count or a negative errno.
static inline ssize_t hook_send(struct relay *relay, enum side receiver, const uint8_t *bytes,
                                size_t length)
{
    struct tls_session *tls = relay->extra->tls[receiver];
    return tls ? tls_write(tls, bytes, length)
               : count_or_errno(socket_send(relay_fd(relay, receiver), bytes, length));
}

static inline void hook_note_written(struct relay *relay, enum side sender, enum byte_path path,
                                     size_t length)
{
    struct tls_session *tls = relay->extra->tls[other_side(sender)];
    if (relay->extra->kernel)
        kernel_path_note_written(relay, sender, length);
    if (tls && path != PATH_COPY)
        tls_note_direct_write(tls, length);
}

// Replaces shutdown() where hook_encrypts is true.
static inline void hook_close_output(struct relay *relay, enum side receiver)
{
    // A server that has ended its TLS stream may still be waiting for our FIN.
    if (receiver == SIDE_SERVER)
        relay->has_shut_server_first = true;
    int error = tls_close_output(relay->extra->tls[receiver]);
    if (error)
        relay_fail(relay, receiver, error);
}
