// What a capture says about connections, whatever its format. A format turns events into bytes;
// this module keeps each flow's place and finds its gaps.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/text.h"

// What fits into one IPv4 packet.
#define CAPTURE_DATA_LONGEST ((size_t)65495)

// Longer names are cut.
#define CAPTURE_NAME_LONGEST ((size_t)255)

// Arrays are indexed by sender.
struct capture_flow {
    uint64_t id;
    const char *listener, *server;
    uint64_t first;      // bytes taken of each direction; 0: all
    uint64_t offsets[2]; // of the next byte to show
    struct endpoint client, local;
    uint16_t server_port;
    bool is_taken[2];
    bool is_finished[2];
    uint32_t sequence[2], acknowledged[2]; // pcapng's synthetic TCP
};

enum capture_event_kind {
    CAPTURE_OPEN,
    CAPTURE_DATA,
    CAPTURE_GAP,
    CAPTURE_FINISH,
    CAPTURE_CLOSE,
};

// Who broke a connection off.
enum capture_reset {
    CAPTURE_RESET_NONE,
    CAPTURE_RESET_CLIENT,
    CAPTURE_RESET_SERVER,
    CAPTURE_RESET_PROXY,
};

struct capture_event {
    enum capture_event_kind kind;
    enum side sender;
    nanoseconds time;
    uint64_t offset;     // of data, a gap or a finish
    uint64_t length;     // of data or a gap
    const void *bytes;   // of data
    uint64_t seed;       // of an open: picks the initial sequence numbers
    const char *reason;  // of a close
    uint64_t relayed[2]; // of a close: the streams' whole lengths, taken or not
    enum capture_reset reset;
};

struct capture_format {
    void (*add_header)(struct text *out);
    // Sees the flow as it was before the event.
    void (*add_event)(struct text *out, struct capture_flow *flow,
                      const struct capture_event *event);
};

// The payload alone.
extern const struct capture_format capture_raw;

// Introduces the flow at its present offsets. Each file or reader needs this before other events.
void capture_join(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                  nanoseconds time, uint64_t seed);

// Adds data, a finish or a close. An offset past the flow's shows as a gap first. Empty data shows
// that gap alone, and a second finish shows nothing.
void capture_add(const struct capture_format *format, struct text *out, struct capture_flow *flow,
                 const struct capture_event *event);

// Adds the event, but not its payload, as a word and `key=value` pairs, one space between each.
// Values hold printable ASCII and no space.
void capture_describe(struct text *out, const struct capture_flow *flow,
                      const struct capture_event *event);
