// An sni-map file, read once for all the routes that name it. For the conf layer's own use.
#pragma once

#include "spliced/conf/conf.h"

struct sni_map_line {
    const char *pattern;
    size_t target; // among the map's
    struct conf_location location;
    struct sni_map_line *next;
};

// It lives in the conf's arena.
struct sni_map {
    struct map by_pattern; // to the line
    struct sni_map_line *lines;
    struct route_target *targets; // the distinct ones
    size_t target_count;
};

// Returns NULL when out of memory.
struct loader;
const struct sni_map *sni_map_load(struct loader *loader, const struct route_conf *route);
