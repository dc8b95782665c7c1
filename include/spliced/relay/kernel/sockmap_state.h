// What the BPF program and the relay share about one direction, in a map that both have in memory.
#pragma once

#include <linux/types.h>

// Must grow with any change to the maps or to what their fields mean, since upgrades inherit them.
#define SOCKMAP_LAYOUT 1

// The most bytes that the kernel may have redirected and the receiver not yet acknowledged.
#define SOCKMAP_BUDGET 65536U
// A longer segment is bulk, which user space moves faster.
#define SOCKMAP_LONGEST 16384U
#define SOCKMAP_HELD (~0ULL)

// The program redirects only while `passed` equals `resume_at`. So once it has passed a byte to
// user space, all that follow go that way, until user space has written the last of them and says
// so. Each field has one writer, and that needs no lock.
struct sockmap_direction {
    // The program's.
    __u64 redirected, passed;
    __u64 moved_at;   // on the monotonic clock
    __u64 is_damaged; // what it passes up is no longer the stream

    // The relay's.
    __u64 resume_at;
    __u64 written; // what the receiver's bytes_acked will reach, but for the redirected bytes
    __u64 received_before; // the sender's bytes_received at the insertion
    __u64 padding;
};
