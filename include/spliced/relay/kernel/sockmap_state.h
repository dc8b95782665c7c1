// What the BPF program and the relay share about one direction, in a memory-mapped BPF map.
#pragma once

#include <linux/types.h>

// Increase this with any change to the maps or to what their fields mean, since upgrades inherit
// them.
#define SOCKMAP_LAYOUT 1

// The most bytes that the kernel may have redirected and the receiver not yet acknowledged.
#define SOCKMAP_BUDGET 65536U
// A longer segment is bulk, which user space moves faster.
#define SOCKMAP_LONGEST 16384U
// As `resume_at`, this stops all redirects.
#define SOCKMAP_HELD (~0ULL)

// The program redirects only while `passed` equals `resume_at`. So once it has passed a byte to
// user space, all later bytes go there too. When the relay has written them all, it updates
// `resume_at`. Each field has only one writer, so no lock is needed.
struct sockmap_direction {
    // Written by the program.
    __u64 redirected, passed;
    __u64 moved_at;   // on the monotonic clock
    __u64 is_damaged; // the bytes passed up no longer match the stream

    // Written by the relay.
    __u64 resume_at;
    __u64 written;         // what the receiver's bytes_acked will reach, less the redirected bytes
    __u64 received_before; // the sender's bytes_received at the insertion

    __u64 active_period; // the last one with a segment; the program alone uses it
};
