// An sni-map file. It is read once, however many routes name it.
#pragma once

#include "conf/loader.h"

struct sni_map_line {
    const char *pattern;
    size_t target; // an index into the map's `targets`
    struct conf_location location;
    struct sni_map_line *next;
};

// Allocated in the conf's arena.
struct sni_map {
    struct map by_pattern; // pattern -> sni_map_line
    struct sni_map_line *lines;
    struct route_target *targets; // each distinct target once
    size_t target_count;
};

// Returns NULL when out of memory.
const struct sni_map *sni_map_load(struct loader *loader, const struct route_conf *route);
