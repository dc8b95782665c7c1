// Decides for each segment of a mapped socket whether it goes to the other socket or to user space.
// A slot is a connection's number times two, plus the side.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "spliced/relay/kernel/sockmap_state.h"

#define LONGEST_CUT 4095U // the most that one bpf_skb_adjust_room removes
#define MAX_CUTS 128
#define PERIOD_BITS 20 // a period is about a millisecond
#define BUSY_DIRECTIONS 32

// Only the fields that we read. The loader finds their offsets in the running kernel.
struct sock {
    int sk_sndbuf, sk_wmem_queued;
} __attribute__((preserve_access_index));

struct inet_sock {
    struct sock sk;
} __attribute__((preserve_access_index));

struct inet_connection_sock {
    struct inet_sock icsk_inet;
} __attribute__((preserve_access_index));

struct tcp_sock {
    struct inet_connection_sock inet_conn;
    __u64 bytes_acked, bytes_received;
    __u32 rcv_nxt;
} __attribute__((preserve_access_index));

// A redirect to a socket that is in no map drops the bytes, so both sockets first enter
// `receivers`, which has no program, and only then `senders`.
struct {
    __uint(type, BPF_MAP_TYPE_SOCKMAP);
    __type(key, __u32);
    __type(value, __u64);
} receivers SEC(".maps"), senders SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64); // a socket's cookie
    __type(value, __u32);
} slots SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct sockmap_direction);
} directions SEC(".maps");

struct activity {
    __u64 period;
    __u32 directions,
        previous_directions; // that had a segment in the period, and in the one before
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct activity);
} activities SEC(".maps");

// A redirect saves waking spliced, but wakes a kernel thread for each segment. When many
// connections are busy, spliced is awake anyway, and serves them all in one round for less.
static int is_busy(struct sockmap_direction *direction, __u64 now)
{
    struct activity *activity = bpf_map_lookup_elem(&activities, &(__u32){0});
    if (!activity)
        return 0;
    __u64 period = now >> PERIOD_BITS;
    if (activity->period != period) {
        activity->previous_directions = activity->period + 1 == period ? activity->directions : 0;
        activity->directions = 0;
        activity->period = period;
    }
    activity->directions += direction->active_period != period;
    direction->active_period = period;
    return activity->directions > BUSY_DIRECTIONS ||
           activity->previous_directions > BUSY_DIRECTIONS;
}

// A redirect has no backpressure. It must also never wait for the send buffer: what the receiver
// itself sends would queue behind it.
static int has_room(__u32 receiver, const struct sockmap_direction *direction, __u32 length)
{
    struct bpf_sock *socket = bpf_map_lookup_elem(&receivers, &receiver);
    if (!socket)
        return 0;
    const struct tcp_sock *tcp = bpf_skc_to_tcp_sock(socket);
    int fits = 0;
    if (tcp) {
        const struct sock *common = &tcp->inet_conn.icsk_inet.sk;
        __u64 unacknowledged =
            direction->written + direction->redirected + length - tcp->bytes_acked;
        __u32 buffer = (__u32)common->sk_sndbuf;
        fits = unacknowledged <= SOCKMAP_BUDGET && unacknowledged <= buffer / 4 &&
               (__u32)common->sk_wmem_queued <= buffer / 2;
    }
    bpf_sk_release(socket);
    return fits;
}

// A retransmission may begin with bytes that arrived earlier. recv would skip them, but this
// program gets the whole segment. Returns their number, which is negative if bytes are missing.
static int repeated_bytes(struct __sk_buff *segment, const struct sockmap_direction *direction)
{
    struct bpf_sock *socket = segment->sk;
    const struct tcp_sock *tcp = socket ? bpf_skc_to_tcp_sock(socket) : NULL;
    if (!tcp)
        return -1;
    __u64 seen = direction->received_before + direction->redirected + direction->passed;
    __u32 expected = tcp->rcv_nxt - (__u32)(tcp->bytes_received - seen);
    // TCP has left the sequence number here. The self-test fails on a kernel where it has not.
    return (int)(expected - segment->cb[0]);
}

static int cut_front(struct __sk_buff *segment, __u32 count)
{
    for (int i = 0; i < MAX_CUTS && count > 0; i++) {
        __u32 cut = count < LONGEST_CUT ? count : LONGEST_CUT;
        if (bpf_skb_adjust_room(segment, -(int)cut, 0, 0) < 0)
            return 0;
        count -= cut;
    }
    return count == 0;
}

SEC("sk_skb/verdict")
int verdict(struct __sk_buff *segment)
{
    __u32 length = segment->len;
    __u64 cookie = bpf_get_socket_cookie(segment);
    const __u32 *slot = bpf_map_lookup_elem(&slots, &cookie);
    // TCP has noted a bare FIN, and wakes user space for it. Passed up, it might queue behind
    // redirects to this socket, where the kernel takes its length for an error and stops sending.
    if (length == 0)
        return SK_DROP;
    if (!slot)
        return SK_PASS;
    struct sockmap_direction *direction = bpf_map_lookup_elem(&directions, slot);
    if (!direction)
        return SK_PASS;
    int repeated = repeated_bytes(segment, direction);
    if (repeated == (int)length) // only its FIN is new
        return SK_DROP;
    if (repeated < 0 || !cut_front(segment, (__u32)repeated))
        direction->is_damaged = 1;
    if (direction->is_damaged)
        return SK_PASS;
    length = segment->len;
    __u32 receiver = *slot ^ 1;
    __u64 now = bpf_ktime_get_ns();
    if (!is_busy(direction, now) && direction->passed == direction->resume_at &&
        length <= SOCKMAP_LONGEST && has_room(receiver, direction, length) &&
        bpf_sk_redirect_map(segment, &receivers, receiver, 0) == SK_PASS) {
        direction->moved_at = now;
        direction->redirected += length;
    } else {
        direction->passed += length;
    }
    return SK_PASS;
}

// The kernel lets only a GPL-compatible program read its structures.
char program_license[] SEC("license") = "Dual BSD/GPL";
