// A capture's TCP connections and UDP flows, and the events that a reader reports for them.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/wire/capture/layers.h"

// What one side sent, up to the current event.
struct flow_stream {
    uint64_t start;  // the offset at which our own capture joined; else 0
    uint64_t offset; // of the next byte
    uint64_t bytes, gaps, missing_bytes;
    uint64_t relayed; // from our close comment: the whole length, mirrored or not
    bool lacks_start; // earlier bytes may be missing from the capture
    bool is_left_out; // by the mirror's `direction=`
    bool is_finished;
    bool may_lack_end; // at FLOW_END: its last bytes may have been in IP fragments with no start
};

// The datagrams of one side of a UDP flow, up to the current event.
struct flow_datagrams {
    uint64_t captured;
    uint64_t dropped;  // by the mirror
    uint64_t unjoined; // only some of their IP fragments have come
};

enum flow_ending {
    FLOW_STILL_OPEN, // when the capture ended, or its ports were used again
    FLOW_CLOSED,
    FLOW_RESET,
    FLOW_FORGOTTEN, // too many were open: later packets count as a new flow
};

// Arrays are indexed by side. Without a handshake, the lower port is assumed to be the server's.
struct flow {
    uint64_t number; // from 0 for each transport, as Wireshark's tcp.stream and udp.stream
    struct endpoint ends[2];
    int64_t tunnel; // the first VNI or GRE key that it was seen with, or NO_TUNNEL
    struct flow_stream streams[2];
    struct flow_datagrams *datagrams; // NULL for TCP
    nanoseconds first_time, last_time;
    enum flow_ending ending;
    enum side resetter;
    void *user; // the handler's own; NULL at first
    bool is_udp;

    // From the comments of our own captures.
    bool has_id;
    bool is_one_way; // all datagrams of a `one-way` listener between these two ends
    uint64_t id;
    uint64_t first;                   // the mirror's `first=`, or 0
    char *listener, *server, *reason; // any bytes, or NULL
};

enum flow_event_kind {
    FLOW_OPEN,   // first; in the order of the numbers
    FLOW_DATA,   // TCP: never empty, each byte once and in order. UDP: one datagram, maybe empty
    FLOW_GAP,    // bytes or datagrams that were sent but are not in the capture
    FLOW_FINISH, // the sender's FIN, after all its bytes
    FLOW_END,    // always comes, and last; after a reset, up to a second of capture time later
};

// Events come in the file's order, but bytes that arrived early wait for those before them.
struct flow_event {
    enum flow_event_kind kind;
    struct flow *flow; // valid up to its FLOW_END; its counts include this event
    enum side sender;
    nanoseconds time; // of the packet, so it can go backwards
    uint64_t offset, length;
    const char *bytes;   // valid during the call
    int64_t file_offset; // of `bytes`, or -1: from a pipe, unpacked, or joined from fragments
};

typedef void flow_handler(void *context, const struct flow_event *event);

// These read the comments of our own captures, and return 0 or -ENOMEM.
int flow_read_open(struct flow *flow, struct bytes comment);
int flow_read_close(struct flow *flow, struct bytes comment);

// Frees the names that came from comments.
void flow_free_names(struct flow *flow);

static inline bool flow_is_same_end(const struct endpoint *one, const struct endpoint *other)
{
    return one->port == other->port && memcmp(one->ip, other->ip, sizeof(one->ip)) == 0;
}

// Whether bytes of this side may be missing without a gap, because IP fragments were lost.
static inline bool flow_lost_fragment(const struct flow *flow, enum side side)
{
    return flow->is_udp ? flow->datagrams[side].unjoined > 0 : flow->streams[side].may_lack_end;
}

// Whether the mirror's `first=` kept the end of this side's bytes out of the capture.
static inline bool flow_is_cut(const struct flow *flow, enum side side)
{
    const struct flow_stream *stream = &flow->streams[side];
    return flow->first && !stream->is_left_out && stream->offset >= flow->first &&
           (!flow->reason || stream->relayed > stream->offset);
}

// These take an `open` comment. Each rotated file has one for every connection that is open.
uint64_t flow_open_offset(struct bytes comment, enum side side);
bool flow_is_continued_by(const struct flow *flow, struct bytes comment);
