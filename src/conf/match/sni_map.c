#include "conf/match/sni_map.h"

#include <errno.h>

#include "conf/syntax/list_file.h"

struct reader {
    struct sni_map *map;
    struct map by_pattern;
    struct map target_numbers; // by name; a number plus 1 is stored as a pointer
    struct sni_map_line **end;
};

static size_t number_target(struct loader *loader, struct reader *reader,
                            const struct target_conf *target, const struct word *word)
{
    struct sni_map *map = reader->map;
    size_t known = (size_t)map_get(&reader->target_numbers, target->name);
    if (known)
        return known - 1;
    struct conf_given *written = arena_take(loader->kept, sizeof(*written));
    struct route_target *added =
        written ? arena_append(loader->kept, &map->targets, &map->target_count, sizeof(*added))
                : NULL;
    if (!added)
        return 0;
    written->location = word->location;
    written->secret = word->secret ? "[hidden]" : NULL;
    *added = (struct route_target){.target = *target, .written = written};
    loader_map_put(loader, &reader->target_numbers, target->name, (void *)map->target_count);
    return map->target_count - 1;
}

static int parse_word(struct loader *loader, struct word *word, const char *folder,
                      const struct value_type *type, void *value)
{
    struct value_input input = {.loader = loader, .word = word, .folder = folder};
    struct failure failure;
    if (word->is_bad)
        return -EINVAL;
    if (type->parse(&input, value, &failure) == 0)
        return 0;
    loader_error(loader, word->location, "%s is not %s: %s",
                 loader_quote(loader, word->text, word->secret).text, type->noun, failure.message);
    return -EINVAL;
}

static void take_line(struct loader *loader, const struct statement *line, const char *folder,
                      void *argument)
{
    struct reader *reader = argument;
    if (line->count != 2) {
        loader_error(loader, line->location,
                     "each line of an sni-map needs two words: PATTERN TARGET");
        return;
    }
    const char *pattern = NULL;
    struct target_conf target = {0};
    if (parse_word(loader, &line->words[0], folder, &sni_pattern_type, (void *)&pattern) < 0 ||
        parse_word(loader, &line->words[1], folder, &target_type, &target) < 0 || !pattern)
        return;
    size_t number = number_target(loader, reader, &target, &line->words[1]);
    if (map_get(&reader->by_pattern, pattern)) {
        loader_warn(loader, line->location,
                    "this line can never match: an earlier line already has %s", pattern);
        return;
    }
    struct sni_map_line *added = arena_take(loader->kept, sizeof(*added));
    if (!added)
        return;
    *added =
        (struct sni_map_line){.pattern = pattern, .target = number, .location = line->location};
    *reader->end = added;
    reader->end = &added->next;
    loader_map_put(loader, &reader->by_pattern, pattern, added);
}

// Copies the hash table into the arena, so that the routes that share it need not free it.
static void keep_table(struct loader *loader, struct reader *reader)
{
    size_t size = reader->by_pattern.capacity * sizeof(*reader->by_pattern.slots);
    struct map_slot *slots = size ? arena_take(loader->kept, size) : NULL;
    if (!slots)
        return;
    reader->map->by_pattern = reader->by_pattern;
    reader->map->by_pattern.slots = memcpy(slots, reader->by_pattern.slots, size);
}

const struct sni_map *sni_map_load(struct loader *loader, const struct route_conf *route)
{
    struct sni_map *map = map_get(&loader->sni_maps, route->sni_map);
    if (map || !(map = arena_take(loader->kept, sizeof(*map))))
        return map;
    loader_map_put(loader, &loader->sni_maps, route->sni_map, map);
    struct reader reader = {.map = map, .end = &map->lines};
    list_file_read(loader, route->sni_map, item_given(route, "sni-map"), 0, take_line, &reader);
    keep_table(loader, &reader);
    map_free(&reader.by_pattern);
    map_free(&reader.target_numbers);
    return map;
}
