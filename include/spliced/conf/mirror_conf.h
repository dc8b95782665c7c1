// The `mirror` line of a listener.
#pragma once

#include "spliced/conf/upstream_conf.h"

enum mirror_kind {
    MIRROR_PIPE,
    MIRROR_FILE,
    MIRROR_STDOUT, // also `--mirror -`
    MIRROR_SHADOW, // uses `target`; of `sink` it uses only `kind` and `buffer`
    MIRROR_RECENT, // uses `size`; of `sink` the same
};

enum mirror_format {
    MIRROR_PCAPNG,
    MIRROR_TEXT,
    MIRROR_HEX,
    MIRROR_RAW,
};

enum mirror_direction {
    MIRROR_BOTH,
    MIRROR_FROM_CLIENT,
    MIRROR_FROM_SERVER,
};

#define SAMPLE_ALL 1000000U

// Where mirrored bytes go. Mirrors with the same path share one sink, so their settings must match.
struct sink_conf {
    enum mirror_kind kind;
    const char *path; // "-" for MIRROR_STDOUT
    enum mirror_format format;
    uint64_t buffer;
    uint64_t max_size; // 0: never rotate
    unsigned keep;     // rotated files kept beside the current one; 0: all
};

// Which connections and bytes are mirrored.
struct mirror_selection {
    enum mirror_direction direction;
    unsigned sample; // connections per million
    bool has_client;
    struct cidr client;
    uint64_t first; // bytes of each direction; 0: all
    uint16_t port;  // the server port that a capture shows; 0: the real one
};

struct mirror_conf {
    struct conf_location location;
    struct conf_given *given;
    struct sink_conf sink;
    struct mirror_selection selection;
    struct target_conf target;
    uint64_t size; // of each direction's last bytes
};

// Whether this kind of mirror writes to a sink.
static inline bool mirror_is_capture(enum mirror_kind kind)
{
    return kind != MIRROR_SHADOW && kind != MIRROR_RECENT;
}
