// Counts the packets in which no TCP or UDP was found, by their kind. A zeroed one has none.
#pragma once

#include "spliced/base/text.h"
#include "spliced/wire/capture/layers.h"

#define SKIPPED_KINDS 16

struct skipped {
    struct skipped_kind {
        struct layer layer;
        uint64_t count;
    } kinds[SKIPPED_KINDS];
    size_t kind_count;
    uint64_t others; // packets of kinds that did not fit in `kinds`
};

void skipped_count(struct skipped *skipped, struct layer layer);

// Adds a list such as "12 ARP, 1 EtherType 0x88b5".
void skipped_describe(const struct skipped *skipped, struct text *out);
