// The state of one load, with the errors and warnings found so far. Loads share no state.
#pragma once

#include "conf/arena.h"
#include "spliced/base/map.h"
#include "spliced/conf/conf.h"

#define CONF_MAX_BYTES (64 * MIB)
#define CONF_MAX_FILES 100000
#define CONF_MAX_INCLUDE_DEPTH 16
#define CONF_MAX_WORD_LENGTH (64 * KIB)
#define CONF_MAX_WORDS 1000000 // of one directive
#define CONF_MAX_MESSAGES 1000

// See syntax/unquoted_secret.h.
struct unquoted_secret {
    struct conf_location location;
    const char *noun;
    bool is_reported;
};

struct loader {
    struct conf *conf;
    struct arena *kept;     // lives as long as the conf
    struct arena scratch;   // lives as long as the load
    struct arena statement; // lives until the next statement is read
    bool show_secrets;
    const char *const *flag_of_line; // for a conf made from flags: each line's name in messages

    // Keyed by path, so that each file is read and stored once, however many lines name it.
    struct map network_lists, sni_maps;

    size_t bytes_read, files_read;
    unsigned last_sequence;
    bool has_stopped; // a limit was exceeded

    struct loader_message *messages;
    size_t message_count, error_count;
    bool has_dropped_messages;

    struct hidden_location *hidden; // sorted by sequence
    size_t hidden_count;
};

// A piece of a message. It is returned by value, so it can be an argument of printf.
struct phrase {
    char text[1024];
};

// A location with line 0 stands for the whole file.
void loader_error(struct loader *loader, struct conf_location location, const char *format, ...)
    PRINTF_LIKE(3);
void loader_warn(struct loader *loader, struct conf_location location, const char *format, ...)
    PRINTF_LIKE(3);
void loader_out_of_memory(struct loader *loader);

// False once the load has exceeded a limit or run out of memory.
bool loader_is_running(const struct loader *loader);

// Counts bytes towards the conf's size limit. Past the limit it reports an error, stops the load
// and returns -EFBIG.
int loader_count_bytes(struct loader *loader, struct conf_location location, size_t bytes);

// Like map_put, but records a lack of memory in the loader. A NULL key counts as a failed
// allocation.
void loader_map_put(struct loader *loader, struct map *map, const char *key, const void *value);

struct phrase loader_location(const struct loader *loader, struct conf_location location);

// Quotes, escapes and shortens a value for a message. If `secret` is not NULL, it is shown in place
// of the value; see struct word.
struct phrase loader_quote(const struct loader *loader, const char *value, const char *secret);

// Registers a value that logs and later errors must hide.
void loader_keep_secret(struct loader *loader, const char *bytes, size_t length);

// Returns the sequence of a new location. If `secret` is not NULL, the location may be inside it,
// so an error there is replaced by one about the secret.
unsigned loader_next_sequence(struct loader *loader, struct unquoted_secret *secret);

// Shows errors at a location that has turned out not to be inside a secret.
void loader_unhide(struct loader *loader, struct conf_location location);

// Appends the messages to `report` in file order, and frees the load's temporary memory. Returns 0
// if the conf is valid.
int loader_finish(struct loader *loader, struct text *report);
