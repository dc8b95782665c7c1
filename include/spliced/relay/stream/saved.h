// A relay as plain values, on its way into a new program.
#pragma once

#include "spliced/relay/stream/relay.h"
#include "spliced/wire/state/codec.h"

struct saved_file {
    const char *path; // NULL if there is no file
    int fd;           // -1 until it has been opened
    uint64_t offset, size;
    nanoseconds modified;
};

struct saved_kernel_direction {
    uint64_t cookie, consumed, seen, confirmed;
};

struct saved_relay {
    // A side's socket, and the stream that it sends.
    struct saved_side {
        int fd;
        bool is_tcp, has_failed, is_at_end, is_streaming, limits_unsent;
        enum byte_path last_path;
        uint64_t offset;
        nanoseconds moved_at, paused_until;
        unsigned piped; // pending bytes are in a pipe, or else here
        int pipe_read_fd, pipe_write_fd;
        struct bytes buffered;
        struct saved_kernel_direction kernel;
    } sides[2];
    enum close_reason abort_reason;
    struct saved_file file;
    bool wants_kernel, is_in_kernel;
    unsigned kernel_slot;
};

void saved_relay_codec(struct state_codec *codec, struct saved_relay *saved);

enum close_reason codec_close_reason(struct state_codec *codec, const char *key,
                                     enum close_reason reason);

// No turn of a file may be under way. TLS sessions are left out. It points into the relay.
void relay_save(const struct relay *relay, struct saved_relay *saved);

// Into a relay that is only initialized, which owns the descriptors even after -ENOMEM.
int relay_restore(struct relay_context *context, struct relay *relay,
                  const struct saved_relay *saved);

bool relay_is_in_kernel(const struct relay *relay);

// In place of relay_start. May end the relay before it returns.
void relay_resume(struct relay_context *context, struct relay *relay);
