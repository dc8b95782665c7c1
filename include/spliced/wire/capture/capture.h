// Writes captures of connections, in any format.
//
// A flow is one connection as a capture sees it. Its life is a series of events: an open, data, a
// finish (end of stream) in each direction, and a close. The caller passes each event with its
// stream offset. This module tracks the offsets, and inserts a gap event where bytes are missing. A
// format (pcapng.h, dump.h or raw) then turns each event into bytes. Nothing here does I/O.
//
// A UDP flow has datagrams in place of data, and no finish. Its offsets count payload bytes.
//
// blocks.h, segment.h and comment.h do the opposite: they read captures.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/text.h"

// The largest payload of one IPv4 TCP packet.
#define CAPTURE_DATA_LONGEST ((size_t)65495)

// The largest payload of one UDP packet, which is over IPv6.
#define CAPTURE_DATAGRAM_LONGEST ((size_t)65527)

// Longer names are truncated.
#define CAPTURE_NAME_LONGEST ((size_t)255)

enum capture_flow_kind {
    CAPTURE_STREAM,
    CAPTURE_SESSION, // UDP, with an id
    CAPTURE_ONE_WAY, // a single datagram: it has no id, and shows no open or close
};

// Arrays are indexed by sender.
struct capture_flow {
    enum capture_flow_kind kind;
    uint64_t id;
    const char *listener, *server;
    uint64_t first;        // how many bytes of each direction are captured; 0: all
    uint64_t offsets[2];   // of the next byte to show
    uint64_t datagrams[2]; // shown so far, as themselves or in gaps
    struct endpoint client, local;
    uint16_t server_port;
    bool is_taken[2]; // whether the direction is captured
    bool is_finished[2];
    bool has_packet;                       // pcapng has shown a datagram since the open
    uint32_t sequence[2], acknowledged[2]; // pcapng's synthetic TCP
};

enum capture_event_kind {
    CAPTURE_OPEN,
    CAPTURE_DATA,
    CAPTURE_DATAGRAM,
    CAPTURE_GAP,
    CAPTURE_FINISH,
    CAPTURE_CLOSE,
};

// Who reset the connection.
enum capture_reset {
    CAPTURE_RESET_NONE,
    CAPTURE_RESET_CLIENT,
    CAPTURE_RESET_SERVER,
    CAPTURE_RESET_PROXY,
};

// Delivers a payload straight into the output, which saves a copy. `load` is called once, or not at
// all if the output has failed.
struct payload_source {
    void (*load)(struct payload_source *source, void *to, size_t length);
};

struct capture_event {
    enum capture_event_kind kind;
    enum side sender;
    nanoseconds time;
    uint64_t offset;               // of data, a datagram, a gap or a finish
    uint64_t length;               // of data, a datagram or a gap
    const void *bytes;             // of data or a datagram
    struct payload_source *source; // if set, it replaces `bytes`; only for data in pcapng
    uint64_t number; // for UDP: how many of the sender's datagrams came before this event
    uint64_t lost;   // set by capture_add: the datagrams in a gap, or in the gap before a datagram
    uint64_t seed;   // of an open: picks the initial sequence numbers
    const char *reason;  // of a close
    uint64_t relayed[2]; // of a close: the bytes relayed, whether captured or not
    enum capture_reset reset;
};

static inline bool capture_has_payload(const struct capture_event *event)
{
    return event->kind == CAPTURE_DATA || event->kind == CAPTURE_DATAGRAM;
}

struct capture_format {
    void (*add_header)(struct text *out);
    // Sees the flow as it was before the event.
    void (*add_event)(struct text *out, struct capture_flow *flow,
                      const struct capture_event *event);
};

// The payload alone.
extern const struct capture_format capture_raw;

// Writes an open event for the flow at its current offsets. Each file or reader needs this before
// the flow's other events.
void capture_join(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                  nanoseconds time, uint64_t seed);

// Writes data, a datagram, a finish or a close. If the event's offset or number is past the flow's,
// a gap is written first. Empty data writes only that gap. A repeated finish writes nothing.
void capture_add(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                 const struct capture_event *event);

// Appends the event without its payload, as a word and `key=value` pairs separated by single
// spaces. Values are printable ASCII without spaces.
void capture_describe(struct text *out, const struct capture_flow *flow,
                      const struct capture_event *event);

// Appends the flow's `listener` and `server` pairs, each after a space.
void capture_describe_names(struct text *out, const struct capture_flow *flow);
