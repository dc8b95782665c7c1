#include "spliced/upgrade/service_stock.h"

#include <inttypes.h>

#include "spliced/proxy/plan.h"

static struct target find_target(struct proxy *proxy, const struct saved_target *saved)
{
    return (struct target){saved->upstream ? upstream_set_find(&proxy->upstreams, saved->upstream)
                                           : NULL,
                           (char *)saved->file};
}

struct service *service_for_saved(struct proxy *proxy, const struct saved_connection *saved)
{
    struct target targets[] = {[TARGET_TO] = find_target(proxy, &saved->target),
                               [TARGET_FALLBACK] = find_target(proxy, &saved->fallback)};
    return service_new_bare(proxy, saved->listener, &saved->settings, targets);
}

static bool is_same_target(const struct target *target, const struct saved_target *saved)
{
    const char *name = target->upstream ? target->upstream->entry.key : target->file;
    const char *saved_name = target->upstream ? saved->upstream : saved->file;
    if (!name)
        return !saved->upstream && !saved->file;
    return saved_name && strcmp(name, saved_name) == 0;
}

// Until it relays, a connection needs what only a conf has: routes, mirrors and shadows.
static struct service *live_service(const struct service_stock *stock,
                                    const struct saved_connection *saved, unsigned *target)
{
    struct service *service = map_get(&stock->live, saved->listener);
    if (!service || saved->phase == PHASE_HEADER || saved->phase == PHASE_HELLO)
        return service;
    if (saved->phase != PHASE_DIAL ||
        !is_same_target(&service->targets[TARGET_FALLBACK], &saved->fallback))
        return NULL;
    for (unsigned i = 0; i < listen_real_target_count(service->conf); i++) {
        if (is_same_target(&service->targets[i], &saved->target)) {
            *target = i;
            return service;
        }
    }
    return NULL;
}

static struct service *shared_service(struct service_stock *stock,
                                      const struct saved_connection *saved)
{
    const struct relay_conf *settings = &saved->settings;
    const char *names[] = {saved->listener, saved->target.upstream, saved->target.file,
                           saved->fallback.upstream, saved->fallback.file};
    uint64_t numbers[] = {settings->mode,
                          (uint64_t)settings->idle_timeout,
                          (uint64_t)settings->half_close_timeout,
                          (uint64_t)settings->keepalive,
                          (uint64_t)settings->coalesce,
                          settings->bandwidth,
                          settings->socket_buffer};
    struct text *key = &stock->key;
    text_clear(key);
    text_printf(key, "%" PRIx64, hash_bytes(numbers, sizeof(numbers), 0));
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        text_add(key, "\n");
        text_add(key, names[i] ? names[i] : "");
    }
    struct service *service = key->failed ? NULL : map_get(&stock->shared, key->data);
    if (service || key->failed)
        return service;
    char *copy = strdup(key->data);
    service = copy ? service_for_saved(stock->proxy, saved) : NULL;
    if (service && map_put(&stock->shared, copy, service) == 0)
        return service;
    if (service)
        service_drop(service);
    free(copy);
    return NULL;
}

void service_stock_init(struct service_stock *stock, struct proxy *proxy)
{
    const struct plan *plan = proxy->plan;
    *stock = (struct service_stock){.proxy = proxy};
    for (size_t i = 0; plan && i < plan->conf->listener_count; i++)
        map_put(&stock->live, plan->conf->listeners[i].name, plan->services[i]);
}

struct service *service_stock_find(struct service_stock *stock,
                                   const struct saved_connection *saved, unsigned *target)
{
    *target = TARGET_TO;
    struct service *service = live_service(stock, saved, target);
    bool needs_conf = saved->phase == PHASE_HEADER || saved->phase == PHASE_HELLO;
    return service || needs_conf ? service : shared_service(stock, saved);
}

void service_stock_free(struct service_stock *stock)
{
    for (size_t i = 0; i < stock->shared.capacity; i++) {
        if (stock->shared.slots[i].key)
            service_drop(stock->shared.slots[i].value);
        free((void *)stock->shared.slots[i].key);
    }
    map_free(&stock->shared);
    map_free(&stock->live);
    text_free(&stock->key);
}
