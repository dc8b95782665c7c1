#include "spliced/relay/stream/saved.h"

#include <errno.h>

#include "relay/kernel/kernel_path.h"
#include "relay/stream/extra_state.h"
#include "relay/stream/file_source.h"
#include "spliced/base/socket.h"

static const char *path_word(unsigned path)
{
    return byte_path_word((enum byte_path)path);
}

static const char *reason_word(unsigned reason)
{
    return close_reason_word((enum close_reason)reason);
}

enum close_reason codec_close_reason(struct state_codec *codec, const char *key,
                                     enum close_reason reason)
{
    return (enum close_reason)codec_word(codec, key, reason, reason_word, CLOSE_REASON_COUNT,
                                         CLOSE_KILLED);
}

static void codec_side(struct state_codec *codec, struct saved_side *side, bool is_in_kernel)
{
    codec_descriptor(codec, "fd", &side->fd);
    side->is_tcp = codec_flag(codec, "tcp", side->is_tcp);
    codec_count(codec, "offset", &side->offset);
    codec_time(codec, "moved_at", &side->moved_at);
    side->last_path = (enum byte_path)codec_word(codec, "path", side->last_path, path_word,
                                                 PATH_COUNT, PATH_COPY);
    side->has_failed = codec_flag(codec, "failed", side->has_failed);
    side->is_at_end = codec_flag(codec, "ended", side->is_at_end);
    side->is_streaming = codec_flag(codec, "streaming", side->is_streaming);
    side->limits_unsent = codec_flag(codec, "limits_unsent", side->limits_unsent);
    codec_time(codec, "rests_until", &side->paused_until);
    codec_bytes(codec, "buffered", &side->buffered);
    codec_unsigned(codec, "piped", &side->piped);
    if (side->piped) {
        codec_descriptor(codec, "pipe_read_fd", &side->pipe_read_fd);
        codec_descriptor(codec, "pipe_write_fd", &side->pipe_write_fd);
        if (side->pipe_read_fd < 0 || side->pipe_write_fd < 0 || side->buffered.length)
            codec_refuse(codec, "piped");
    }
    if (side->piped + side->buffered.length > MIN(side->offset, UINT32_MAX))
        codec_refuse(codec, "offset");
    if (is_in_kernel) {
        codec_count(codec, "cookie", &side->kernel.cookie);
        codec_count(codec, "consumed", &side->kernel.consumed);
        codec_count(codec, "redirected", &side->kernel.seen);
        codec_count(codec, "confirmed", &side->kernel.confirmed);
    }
}

void saved_relay_codec(struct state_codec *codec, struct saved_relay *saved)
{
    saved->abort_reason = codec_close_reason(codec, "abort", saved->abort_reason);
    saved->wants_kernel = codec_flag(codec, "wants_kernel", saved->wants_kernel);
    saved->is_in_kernel = codec_flag(codec, "in_kernel", saved->is_in_kernel);
    codec_unsigned(codec, "kernel_place", &saved->kernel_slot);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        codec->group = side_word(side);
        codec_side(codec, &saved->sides[side], saved->is_in_kernel);
    }
    codec->group = "file";
    codec_string(codec, "path", &saved->file.path);
    if (saved->file.path) {
        codec_descriptor(codec, "fd", &saved->file.fd);
        saved->file.size = codec_number(codec, "size", saved->file.size, INT64_MAX);
        saved->file.offset = codec_number(codec, "offset", saved->file.offset, saved->file.size);
        saved->file.modified = (nanoseconds)codec_number(
            codec, "modified", (uint64_t)saved->file.modified, UINT64_MAX);
    }
    codec->group = NULL;
}

void relay_save(const struct relay *relay, struct saved_relay *saved)
{
    const struct relay_extra *extra = relay->extra;
    *saved = (struct saved_relay){.abort_reason = (enum close_reason)relay->abort_reason,
                                  .wants_kernel = extra && extra->wants_kernel};
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        const struct direction *direction = &relay->directions[sender];
        const struct pending_buffer *buffer = direction->buffer;
        struct saved_side *side = &saved->sides[sender];
        *side = (struct saved_side){
            .fd = relay_fd(relay, sender),
            .is_tcp = relay_is_tcp(relay, sender),
            .has_failed = relay->has_failed[sender],
            .is_at_end = direction->is_at_end,
            .is_streaming = direction->is_streaming,
            .limits_unsent = direction->limits_unsent,
            .last_path = (enum byte_path)direction->last_path,
            .offset = direction->offset,
            .moved_at = direction->moved_at,
            .paused_until = extra ? gate_paused_until(&extra->gates[sender]) : 0,
        };
        if (buffer && pending_buffer_is_pipe(buffer)) {
            side->piped = direction->pending;
            side->pipe_read_fd = buffer->read_fd;
            side->pipe_write_fd = buffer->write_fd;
        } else if (buffer) {
            side->buffered =
                (struct bytes){(const char *)buffer->bytes + buffer->start, direction->pending};
        }
    }
    if (extra && extra->file)
        file_source_save(extra->file, &saved->file);
    if (extra && extra->kernel)
        kernel_path_save(extra->kernel, saved);
}

static int restore_direction(struct relay_context *context, struct direction *direction,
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
        direction->buffer =
            pool_adopt_pipe(&context->pool, side->pipe_read_fd, side->pipe_write_fd);
    else if (direction->pending)
        direction->buffer =
            pool_borrow_buffer(&context->pool, side->buffered.data, side->buffered.length);
    return direction->buffer || !direction->pending ? 0 : -ENOMEM;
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
    // A conf cannot combine `relay kernel` with `bandwidth`, so a pause has only one possible
    // reason.
    enum gate_reason reason = saved->is_in_kernel ? GATE_KERNEL : GATE_BANDWIDTH;
    for (enum side sender = SIDE_CLIENT; sender <= SIDE_SERVER; sender++) {
        extra->gates[sender] =
            gate_restore(reason, saved->sides[sender].paused_until, context->now);
        // Batching is not saved, so no tick would fetch the bytes below the old low-water mark.
        if (relay->conf->coalesce != DURATION_OFF && relay_is_tcp(relay, sender))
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
        relay_attach(relay, sender, side->fd, side->is_tcp ? TRANSPORT_TCP : TRANSPORT_UNIX);
        relay->has_failed[sender] = side->has_failed;
        is_whole &= restore_direction(context, &relay->directions[sender], side) == 0;
    }
    if (saved->file.path || saved->wants_kernel || saved->is_in_kernel || relay->conf->bandwidth ||
        relay->conf->coalesce != DURATION_OFF)
        is_whole &= restore_extra(context, relay, saved) == 0;
    return is_whole ? 0 : -ENOMEM;
}
