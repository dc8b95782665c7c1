// The state of one load, and the errors that it has found. Loads share nothing.
#pragma once

#include "spliced/base/map.h"
#include "spliced/conf/arena.h"
#include "spliced/conf/conf.h"

#define CONF_MAX_BYTES (64 * MIB)
#define CONF_MAX_FILES 100000
#define CONF_DEEPEST_INCLUDE 16
#define CONF_LONGEST_WORD (64 * KIB)
#define CONF_MAX_WORDS 1000000 // of one directive
#define CONF_MAX_MESSAGES 1000

struct loader {
    struct conf *conf;
    struct arena *kept;     // lives as long as the conf
    struct arena scratch;   // lives as long as the load
    struct arena statement; // lives until the next statement is read
    bool show_secrets;
    const char *const *flag_of_line; // for a conf made from flags: what messages call each line

    // By path, so that each file is read and held once, however many lines name it.
    struct map network_lists, sni_maps;

    size_t bytes_read, files_read;
    unsigned last_order;
    bool has_stopped; // past a limit, or out of memory

    struct loader_message *messages;
    size_t message_count, error_count;
    bool has_left_out_messages;
};

// Returned by value, so that it can stand among printf's arguments.
struct phrase {
    char text[1024];
};

// A place with line 0 stands for its whole file.
void loader_error(struct loader *loader, struct conf_location location, const char *format, ...)
    PRINTF_LIKE(3);
void loader_warn(struct loader *loader, struct conf_location location, const char *format, ...)
    PRINTF_LIKE(3);
void loader_out_of_memory(struct loader *loader);

// False once going on makes no sense.
bool loader_runs(const struct loader *loader);

// Counts bytes towards the conf's size limit. Past it, reports that, stops the load and returns
// false.
bool loader_count_bytes(struct loader *loader, struct conf_location location, size_t bytes);

// map_put that takes a NULL key, as a failed allocation leaves it, and notes a lack of memory.
void loader_map_put(struct loader *loader, struct map *map, const char *key, const void *value);

struct phrase loader_location(const struct loader *loader, struct conf_location location);

// A value for a message: quoted, escaped and cut short. `secret`, unless NULL, is how it was
// spelled, and stands in for it.
struct phrase loader_quote(const struct loader *loader, const char *value, const char *secret);

// Adds to what logs and later errors must hide.
void loader_keep_secret(struct loader *loader, const char *bytes, size_t length);

// Adds the messages in file order, frees the load's own memory, and says whether the conf is good.
bool loader_finish(struct loader *loader, struct text *report);
