#include "spliced/relay/saved.h"

#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/relay/file_source.h"
#include "spliced/relay/transfer.h"

static const char *path_word(unsigned path)
{
    return byte_path_word((enum byte_path)path);
}

static const char *reason_word(unsigned reason)
{
    return close_reason_word((enum close_reason)reason);
}

enum close_reason carry_close_reason(struct carrier *carrier, const char *key,
                                     enum close_reason reason)
{
    return (enum close_reason)carry_word(carrier, key, reason, reason_word, CLOSE_REASON_COUNT,
                                         CLOSE_KILLED);
}

static void carry_side(struct carrier *carrier, struct saved_side *side, bool is_in_kernel)
{
    carry_descriptor(carrier, "fd", &side->fd);
    side->is_tcp = carry_flag(carrier, "tcp", side->is_tcp);
    carry_count(carrier, "offset", &side->offset);
    carry_time(carrier, "moved_at", &side->moved_at);
    side->last_path = (enum byte_path)carry_word(carrier, "path", side->last_path, path_word,
                                                 PATH_COUNT, PATH_COPY);
    side->has_failed = carry_flag(carrier, "failed", side->has_failed);
    side->is_at_end = carry_flag(carrier, "ended", side->is_at_end);
    side->is_streaming = carry_flag(carrier, "streaming", side->is_streaming);
    side->limits_unsent = carry_flag(carrier, "limits_unsent", side->limits_unsent);
    carry_time(carrier, "rests_until", &side->rests_until);
    carry_bytes(carrier, "buffered", &side->buffered);
    carry_unsigned(carrier, "piped", &side->piped);
    if (side->piped) {
        carry_descriptor(carrier, "pipe_read_fd", &side->pipe_read_fd);
        carry_descriptor(carrier, "pipe_write_fd", &side->pipe_write_fd);
        if (side->pipe_read_fd < 0 || side->pipe_write_fd < 0 || side->buffered.length)
            carrier_refuse(carrier, "piped");
    }
    if (side->piped + side->buffered.length > MIN(side->offset, UINT32_MAX))
        carrier_refuse(carrier, "offset");
    if (is_in_kernel) {
        carry_count(carrier, "cookie", &side->kernel.cookie);
        carry_count(carrier, "consumed", &side->kernel.consumed);
        carry_count(carrier, "redirected", &side->kernel.seen);
        carry_count(carrier, "confirmed", &side->kernel.confirmed);
    }
}

void saved_relay_carry(struct carrier *carrier, struct saved_relay *saved)
{
    saved->abort_reason = carry_close_reason(carrier, "abort", saved->abort_reason);
    saved->wants_kernel = carry_flag(carrier, "wants_kernel", saved->wants_kernel);
    saved->is_in_kernel = carry_flag(carrier, "in_kernel", saved->is_in_kernel);
    carry_unsigned(carrier, "kernel_place", &saved->kernel_place);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        carrier->group = side_word(side);
        carry_side(carrier, &saved->sides[side], saved->is_in_kernel);
    }
    carrier->group = "file";
    carry_string(carrier, "path", &saved->file.path);
    if (saved->file.path) {
        carry_descriptor(carrier, "fd", &saved->file.fd);
        saved->file.size = carry_number(carrier, "size", saved->file.size, INT64_MAX);
        saved->file.offset = carry_number(carrier, "offset", saved->file.offset, saved->file.size);
        saved->file.modified = (nanoseconds)carry_number(
            carrier, "modified", (uint64_t)saved->file.modified, UINT64_MAX);
    }
    carrier->group = NULL;
}

void relay_save(const struct relay *relay, struct saved_relay *saved)
{
    const struct relay_extra *extra = relay_extra(relay);
    *saved = (struct saved_relay){.abort_reason = (enum close_reason)relay->abort_reason,
                                  .wants_kernel = extra && extra->wants_kernel};
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        const struct direction *direction = &relay->directions[sender];
        const struct parcel *parcel = direction->parcel;
        struct saved_side *side = &saved->sides[sender];
        *side = (struct saved_side){
            .fd = relay_fd(relay, sender),
            .is_tcp = relay->is_tcp[sender],
            .has_failed = relay->has_failed[sender],
            .is_at_end = direction->is_at_end,
            .is_streaming = direction->is_streaming,
            .limits_unsent = direction->limits_unsent,
            .last_path = (enum byte_path)direction->last_path,
            .offset = direction->offset,
            .moved_at = direction->moved_at,
            .rests_until = extra && direction->is_resting ? extra->rests_until[sender] : 0,
        };
        if (parcel && parcel_is_pipe(parcel)) {
            side->piped = direction->pending;
            side->pipe_read_fd = parcel->read_fd;
            side->pipe_write_fd = parcel->write_fd;
        } else if (parcel) {
            side->buffered =
                (struct bytes){(const char *)parcel->bytes + parcel->start, direction->pending};
        }
    }
    if (relay_file(relay))
        file_source_save(relay_file(relay), &saved->file);
    if (relay_kernel(relay))
        kernel_path_save(relay_kernel(relay), saved);
}

void saved_relay_strip(const struct relay *relay, struct saved_relay *saved)
{
    struct saved_relay whole = *saved;
    *saved = (struct saved_relay){.abort_reason = whole.abort_reason};
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++)
        saved->sides[sender] = (struct saved_side){.fd = -1,
                                                   .is_at_end = relay_is_finished(relay, sender),
                                                   .last_path = whole.sides[sender].last_path,
                                                   .offset = relay_delivered(relay, sender),
                                                   .moved_at = whole.sides[sender].moved_at};
}

static bool restore_direction(struct relay_context *context, struct direction *direction,
                              const struct saved_side *side)
{
    *direction = (struct direction){
        .offset = side->offset,
        .moved_at = MIN(side->moved_at, context->now),
        .pending = (uint32_t)(side->piped + side->buffered.length),
        .last_path = (uint8_t)side->last_path,
        .is_streaming = side->is_streaming,
        .limits_unsent = side->limits_unsent,
        .is_at_end = side->is_at_end,
    };
    if (side->piped)
        direction->parcel =
            pool_adopt_pipe(&context->pool, side->pipe_read_fd, side->pipe_write_fd);
    else if (direction->pending)
        direction->parcel =
            pool_borrow_buffer(&context->pool, side->buffered.data, side->buffered.length);
    return direction->parcel || !direction->pending;
}

static int restore_extra(struct relay_context *context, struct relay *relay,
                         const struct saved_relay *saved)
{
    struct relay_extra *extra = relay_need_extra(relay);
    if (!extra || (saved->file.path && relay_attach_file(context, relay, saved->file.path) < 0)) {
        if (saved->file.path && saved->file.fd >= 0)
            close(saved->file.fd);
        return -ENOMEM;
    }
    if (extra->file)
        file_source_restore(extra->file, &saved->file);
    extra->wants_kernel = saved->wants_kernel && context->sockmap;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        // No rest is longer: `bandwidth` allows at least a byte a second.
        extra->rests_until[sender] = MIN(saved->sides[sender].rests_until, context->now + MINUTE);
        relay->directions[sender].is_resting = extra->rests_until[sender] > context->now;
        // Batching begins anew, and until then no timer would fetch what waits below the mark.
        if (relay->conf->coalesce != DURATION_OFF && relay->is_tcp[sender])
            socket_set(relay_fd(relay, sender), SOL_SOCKET, SO_RCVLOWAT, 1);
    }
    if (saved->is_in_kernel)
        extra->kernel = kernel_path_restore(context->sockmap, saved);
    return saved->is_in_kernel && !extra->kernel ? -ENOMEM : 0;
}

int relay_restore(struct relay_context *context, struct relay *relay,
                  const struct saved_relay *saved)
{
    bool is_whole = true;
    context->now = clock_now();
    relay->abort_reason = (uint8_t)saved->abort_reason;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        const struct saved_side *side = &saved->sides[sender];
        relay_attach(relay, sender, side->fd, side->is_tcp);
        relay->has_failed[sender] = side->has_failed;
        is_whole &= restore_direction(context, &relay->directions[sender], side);
    }
    if (saved->file.path || saved->wants_kernel || saved->is_in_kernel || relay->conf->bandwidth ||
        relay->conf->coalesce != DURATION_OFF)
        is_whole &= restore_extra(context, relay, saved) == 0;
    return is_whole ? 0 : -ENOMEM;
}

void relay_resume(struct relay_context *context, struct relay *relay)
{
    relay_settle(context, relay);
}

void relay_follow(struct relay *relay, const struct saved_relay *saved)
{
    relay->abort_reason = (uint8_t)saved->abort_reason;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        const struct saved_side *side = &saved->sides[sender];
        struct direction *direction = &relay->directions[sender];
        if (side->offset > direction->offset)
            relay_count_delivery(relay, sender, side->last_path, side->offset - direction->offset);
        direction->offset = MAX(direction->offset, side->offset);
        direction->moved_at = side->moved_at;
        bool finishes = side->is_at_end && !direction->is_at_end && !relay_is_aborting(relay);
        direction->is_at_end = side->is_at_end;
        for (struct relay_observer *at = relay->observers; at; at = at->next) {
            at->calls->missed(at, sender, direction->offset);
            if (finishes)
                at->calls->finished(at, sender);
        }
    }
}

bool relay_is_in_kernel(const struct relay *relay)
{
    return relay_kernel(relay) != NULL;
}
