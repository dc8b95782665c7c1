// A listener's settings under one conf, and the state that they keep in use.
#include "spliced/proxy/listener.h"

#include <errno.h>

#include "spliced/proxy/proxy.h"

static int add_targets(struct proxy *proxy, struct service *service, const struct listen_conf *conf)
{
    size_t count = TARGET_FALLBACK + 1;
    while (listen_target(conf, count))
        count++;
    service->targets = calloc(count, sizeof(*service->targets));
    if (!service->targets)
        return -ENOMEM;
    service->target_count = count;
    for (size_t i = 0; i < count; i++) {
        const struct target_conf *written = listen_target(conf, i);
        struct target *target = &service->targets[i];
        if (written->upstream) {
            target->upstream = upstream_set_find(&proxy->upstreams, written->upstream->name);
            target->upstream->entry.users++;
        } else if (written->file && !(target->file = strdup(written->file))) {
            return -ENOMEM;
        }
    }
    return 0;
}

static int add_shadows(struct proxy *proxy, struct service *service, const struct listen_conf *conf)
{
    if (conf->mirror_count == 0)
        return 0;
    service->shadows = calloc(conf->mirror_count, sizeof(*service->shadows));
    if (!service->shadows)
        return -ENOMEM;
    for (size_t i = 0; i < conf->mirror_count; i++) {
        const struct mirror_conf *mirror = &conf->mirrors[i];
        if (mirror->sink.kind != MIRROR_SHADOW)
            continue;
        struct shadow_tally *tally = shadow_tally_get(&proxy->shadow_tallies, conf->name,
                                                      mirror->target.name, proxy->worker_count);
        if (!tally)
            return -ENOMEM;
        tally->entry.wanted++;
        tally->entry.users++;
        struct upstream *upstream = upstream_set_find(&proxy->upstreams, mirror->target.name);
        service->shadows[service->shadow_count++] = (struct service_shadow){
            tally, upstream, mirror->selection, (size_t)mirror->sink.buffer};
    }
    return 0;
}

struct service *service_new(struct proxy *proxy, struct keyring *keyring,
                            const struct listen_conf *conf)
{
    struct listener *listener = listener_get(proxy, conf->name);
    if (!listener)
        return NULL;
    struct service *service =
        calloc(1, sizeof(*service) + conf->mirror_count * sizeof(service->mirrors[0]));
    if (!service)
        return NULL;
    service->references = 1;
    service->conf = conf;
    service->keyring = keyring;
    service->relay = conf->relay;
    service->listener = listener;
    listener->entry.wanted++;
    listener->entry.users++;
    if (add_shadows(proxy, service, conf) < 0 || add_targets(proxy, service, conf) < 0) {
        service_retire(service);
        return NULL;
    }
    for (size_t i = 0; i < conf->mirror_count; i++) {
        if (conf->mirrors[i].sink.kind == MIRROR_SHADOW)
            continue;
        struct sink *sink = sink_set_find(&proxy->sinks, conf->mirrors[i].sink.path);
        sink->entry.users++;
        service->mirrors[service->mirror_count++] =
            (struct service_mirror){sink, conf->mirrors[i].selection};
    }
    return service;
}

struct service *service_new_bare(struct proxy *proxy, const char *name,
                                 const struct relay_conf *relay,
                                 const struct target targets[static TARGET_FALLBACK + 1])
{
    struct listener *listener = listener_get(proxy, name);
    struct service *service = listener ? calloc(1, sizeof(*service)) : NULL;
    if (!service)
        return NULL;
    service->references = 1;
    service->relay = *relay;
    service->listener = listener;
    listener->entry.users++;
    service->targets = calloc(TARGET_FALLBACK + 1, sizeof(*service->targets));
    bool is_whole = service->targets != NULL;
    for (; is_whole && service->target_count <= TARGET_FALLBACK; service->target_count++) {
        const struct target *given = &targets[service->target_count];
        struct target *target = &service->targets[service->target_count];
        if ((target->upstream = given->upstream))
            target->upstream->entry.users++;
        is_whole = !given->file || (target->file = strdup(given->file));
    }
    if (is_whole)
        return service;
    service_drop(service);
    return NULL;
}

void service_retire(struct service *service)
{
    if (!service)
        return;
    service->listener->entry.wanted--;
    for (size_t i = 0; i < service->shadow_count; i++)
        service->shadows[i].tally->entry.wanted--;
    service_drop(service);
}

struct service *service_hold(struct service *service)
{
    service->references++;
    return service;
}

void service_drop(struct service *service)
{
    if (--service->references > 0)
        return;
    service->listener->entry.users--;
    for (size_t i = 0; i < service->target_count; i++) {
        if (service->targets[i].upstream)
            service->targets[i].upstream->entry.users--;
        free(service->targets[i].file);
    }
    free(service->targets);
    for (size_t i = 0; i < service->mirror_count; i++)
        service->mirrors[i].sink->entry.users--;
    for (size_t i = 0; i < service->shadow_count; i++)
        service->shadows[i].tally->entry.users--;
    free(service->shadows);
    free(service);
}
