#include "spliced/wire/capture/tap_options.h"

#include <errno.h>

#include "spliced/base/units.h"

const char *const tap_format_words[] = {"pcapng", "text", "hex", "raw", NULL};
static const char *const direction_words[] = {"both", "client", "server", NULL};

static int find_word(const char *const *words, const char *word)
{
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -ENOENT;
}

static bool is_size_in_range(const char *word, uint64_t min, uint64_t max, uint64_t *size)
{
    return size_parse(word, size) == 0 && *size >= min && *size <= max;
}

// Returns NULL on success, or else a description of the valid values.
static const char *read_option(const char *key, const char *word, struct tap_options *options)
{
    if (strcmp(key, "format") == 0) {
        int index = find_word(tap_format_words, word);
        options->format = (enum tap_format)MAX(index, 0);
        return index >= 0 ? NULL : "pcapng, text, hex or raw";
    }
    if (strcmp(key, "direction") == 0) {
        int index = find_word(direction_words, word);
        options->direction = (enum tap_direction)MAX(index, 0);
        return index >= 0 ? NULL : "both, client or server";
    }
    if (strcmp(key, "first") == 0)
        return is_size_in_range(word, 1, INT64_MAX, &options->first) ? NULL : "a size, such as 4k";
    if (strcmp(key, "buffer") == 0)
        return is_size_in_range(word, 64 * KIB, KIB * MIB, &options->buffer)
                   ? NULL
                   : "a size from 64k to 1g";
    if (strcmp(key, "port") == 0) {
        uint64_t port = 0;
        bool is_good = number_parse(word, UINT16_MAX, &port) == 0 && port > 0;
        options->port = (uint16_t)port;
        return is_good ? NULL : "a number from 1 to 65535";
    }
    if (strcmp(key, "duration") == 0)
        return duration_parse(word, &options->duration) == 0 && options->duration > 0
                   ? NULL
                   : "a duration with a unit, such as 30s";
    return NULL;
}

int tap_options_read(json_t *request, struct tap_options *options, struct failure *failure)
{
    *options = (struct tap_options){.buffer = 16 * MIB, .duration = DURATION_OFF};
    for (void *at = json_object_iter(request); at; at = json_object_iter_next(request, at)) {
        const char *key = json_object_iter_key(at);
        const char *word = json_string_value(json_object_iter_value(at));
        const char *wanted = read_option(key, word ? word : "", options);
        if (wanted && !word)
            return failure_set(failure, -EINVAL, "%s takes a string: %s", key, wanted);
        if (wanted)
            return failure_set(failure, -EINVAL, "%s takes %s, not '%.100s'", key, wanted, word);
    }
    return 0;
}
