// A listener's settings under one conf, and the state that they keep in use.
#include "spliced/proxy/listen/listener.h"

#include <errno.h>

#include "spliced/proxy/proxy.h"

static int add_targets(struct proxy *proxy, struct listener_settings *settings,
                       const struct listen_conf *conf)
{
    size_t count = TARGET_FALLBACK + 1;
    while (listen_target(conf, count))
        count++;
    settings->targets = calloc(count, sizeof(*settings->targets));
    if (!settings->targets)
        return -ENOMEM;
    settings->target_count = count;
    for (size_t i = 0; i < count; i++) {
        const struct target_conf *target_conf = listen_target(conf, i);
        struct target *target = &settings->targets[i];
        if (target_conf->upstream) {
            target->upstream = upstream_set_find(&proxy->upstreams, target_conf->upstream->name);
            target->upstream->entry.users++;
        } else if (target_conf->file && !(target->file = strdup(target_conf->file))) {
            return -ENOMEM;
        }
    }
    return 0;
}

static int add_shadows(struct proxy *proxy, struct listener_settings *settings,
                       const struct listen_conf *conf)
{
    if (conf->mirror_count == 0)
        return 0;
    settings->shadows = calloc(conf->mirror_count, sizeof(*settings->shadows));
    if (!settings->shadows)
        return -ENOMEM;
    for (size_t i = 0; i < conf->mirror_count; i++) {
        const struct mirror_conf *mirror = &conf->mirrors[i];
        if (mirror->sink.kind != MIRROR_SHADOW)
            continue;
        struct shadow_stats *stats = shadow_stats_get(&proxy->shadow_stats, conf->name,
                                                      mirror->target.name, proxy->worker_count);
        if (!stats)
            return -ENOMEM;
        stats->entry.wanted++;
        stats->entry.users++;
        struct upstream *upstream = upstream_set_find(&proxy->upstreams, mirror->target.name);
        settings->shadows[settings->shadow_count++] = (struct listener_shadow){
            stats, upstream, mirror->selection, (size_t)mirror->sink.buffer};
    }
    return 0;
}

struct listener_settings *listener_settings_new(struct proxy *proxy,
                                                struct loaded_conf *loaded_conf,
                                                const struct listen_conf *conf)
{
    struct listener *listener = listener_get(proxy, conf->name);
    if (!listener)
        return NULL;
    struct listener_settings *settings =
        calloc(1, sizeof(*settings) + conf->mirror_count * sizeof(settings->mirrors[0]));
    if (!settings)
        return NULL;
    settings->references = 1;
    settings->conf = conf;
    settings->loaded_conf = loaded_conf;
    settings->relay = conf->relay;
    settings->datagrams = conf->datagrams;
    settings->listener = listener;
    listener->entry.wanted++;
    listener->entry.users++;
    if (add_shadows(proxy, settings, conf) < 0 || add_targets(proxy, settings, conf) < 0) {
        listener_settings_retire(settings);
        return NULL;
    }
    for (size_t i = 0; i < conf->mirror_count; i++) {
        if (conf->mirrors[i].sink.kind == MIRROR_RECENT)
            settings->recent = conf->mirrors[i].selection;
        if (!mirror_is_capture(conf->mirrors[i].sink.kind))
            continue;
        struct sink *sink = sink_set_find(&proxy->sinks, conf->mirrors[i].sink.path);
        sink->entry.users++;
        settings->mirrors[settings->mirror_count++] =
            (struct listener_mirror){sink, conf->mirrors[i].selection};
    }
    return settings;
}

struct listener_settings *
listener_settings_new_bare(struct proxy *proxy, const char *name, const struct relay_conf *relay,
                           const struct target targets[static TARGET_FALLBACK + 1])
{
    struct listener *listener = listener_get(proxy, name);
    struct listener_settings *settings = listener ? calloc(1, sizeof(*settings)) : NULL;
    if (!settings)
        return NULL;
    settings->references = 1;
    settings->relay = *relay;
    settings->listener = listener;
    listener->entry.users++;
    settings->targets = calloc(TARGET_FALLBACK + 1, sizeof(*settings->targets));
    bool has_memory = settings->targets != NULL;
    for (; has_memory && settings->target_count <= TARGET_FALLBACK; settings->target_count++) {
        const struct target *given = &targets[settings->target_count];
        struct target *target = &settings->targets[settings->target_count];
        if ((target->upstream = given->upstream))
            target->upstream->entry.users++;
        has_memory = !given->file || (target->file = strdup(given->file));
    }
    if (has_memory)
        return settings;
    listener_settings_drop(settings);
    return NULL;
}

void listener_settings_retire(struct listener_settings *settings)
{
    if (!settings)
        return;
    settings->listener->entry.wanted--;
    for (size_t i = 0; i < settings->shadow_count; i++)
        settings->shadows[i].stats->entry.wanted--;
    listener_settings_drop(settings);
}

struct listener_settings *listener_settings_hold(struct listener_settings *settings)
{
    settings->references++;
    return settings;
}

void listener_settings_drop(struct listener_settings *settings)
{
    if (--settings->references > 0)
        return;
    settings->listener->entry.users--;
    for (size_t i = 0; i < settings->target_count; i++) {
        if (settings->targets[i].upstream)
            settings->targets[i].upstream->entry.users--;
        free(settings->targets[i].file);
    }
    free(settings->targets);
    for (size_t i = 0; i < settings->mirror_count; i++)
        settings->mirrors[i].sink->entry.users--;
    for (size_t i = 0; i < settings->shadow_count; i++)
        settings->shadows[i].stats->entry.users--;
    free(settings->shadows);
    free(settings);
}
