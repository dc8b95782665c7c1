#include "upgrade/settings_cache.h"

#include <inttypes.h>

#include "spliced/proxy/plan.h"

static bool is_same_target(const struct target *target, const struct saved_target *saved)
{
    const char *name = target->upstream ? target->upstream->entry.key : target->file;
    const char *saved_name = target->upstream ? saved->upstream : saved->file;
    if (!name)
        return !saved->upstream && !saved->file;
    return saved_name && strcmp(name, saved_name) == 0;
}

// Until it relays, a connection needs what only a conf has: routes, mirrors and shadows.
static struct listener_settings *live_settings(const struct settings_cache *cache,
                                               const struct saved_connection *saved,
                                               unsigned *target)
{
    struct listener_settings *settings = map_get(&cache->live, saved->listener);
    if (!settings || saved->phase == PHASE_HEADER || saved->phase == PHASE_HELLO)
        return settings;
    if (saved->phase != PHASE_DIAL ||
        !is_same_target(&settings->targets[TARGET_FALLBACK], &saved->fallback))
        return NULL;
    for (unsigned i = 0; i < listen_real_target_count(settings->conf); i++) {
        if (is_same_target(&settings->targets[i], &saved->target)) {
            *target = i;
            return settings;
        }
    }
    return NULL;
}

static struct listener_settings *shared_settings(struct settings_cache *cache,
                                                 const struct saved_connection *saved)
{
    const struct relay_conf *relay_conf = &saved->relay_conf;
    const char *names[] = {saved->listener, saved->target.upstream, saved->target.file,
                           saved->fallback.upstream, saved->fallback.file};
#define X(type, member, key, codec) (uint64_t) relay_conf->member,
    const struct datagram_conf *datagrams = &saved->datagrams;
    uint64_t numbers[] = {datagrams->mode, (uint64_t)datagrams->timeout, datagrams->responses,
                          (uint64_t)datagrams->coalesce, RELAY_SETTINGS(X)};
#undef X
    struct text *key = &cache->key;
    text_clear(key);
    text_printf(key, "%" PRIx64, hash_bytes(numbers, sizeof(numbers), 0));
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        text_add(key, "\n");
        text_add(key, names[i] ? names[i] : "");
    }
    struct listener_settings *settings = key->failed ? NULL : map_get(&cache->shared, key->data);
    if (settings || key->failed)
        return settings;
    char *copy = strdup(key->data);
    settings = copy ? listener_settings_for_saved(cache->proxy, saved) : NULL;
    if (settings && map_put(&cache->shared, copy, settings) == 0)
        return settings;
    if (settings)
        listener_settings_drop(settings);
    free(copy);
    return NULL;
}

void settings_cache_init(struct settings_cache *cache, struct proxy *proxy)
{
    const struct plan *plan = proxy->plan;
    *cache = (struct settings_cache){.proxy = proxy};
    for (size_t i = 0; plan && i < plan->conf->listener_count; i++)
        map_put(&cache->live, plan->conf->listeners[i].name, plan->listener_settings[i]);
}

struct listener_settings *settings_cache_find(struct settings_cache *cache,
                                              const struct saved_connection *saved,
                                              unsigned *target)
{
    *target = TARGET_TO;
    struct listener_settings *settings = live_settings(cache, saved, target);
    bool needs_conf = saved->phase == PHASE_HEADER || saved->phase == PHASE_HELLO;
    return settings || needs_conf ? settings : shared_settings(cache, saved);
}

void settings_cache_free(struct settings_cache *cache)
{
    for (size_t i = 0; i < cache->shared.capacity; i++) {
        if (cache->shared.slots[i].key)
            listener_settings_drop(cache->shared.slots[i].value);
        free((void *)cache->shared.slots[i].key);
    }
    map_free(&cache->shared);
    map_free(&cache->live);
    text_free(&cache->key);
}
