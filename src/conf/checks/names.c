#include "conf/checks/checks.h"

#include <string.h>

#include "conf/syntax/spelling.h"

// Finding a suggestion scans every name, so only the first few errors get one.
#define MAX_SUGGESTIONS 20

const struct conf_given *target_given(const struct listen_conf *listener, size_t index)
{
    size_t real = listen_real_target_count(listener);
    if (index >= real)
        return item_given(&listener->mirrors[index - real], "target");
    if (index > TARGET_FALLBACK)
        return listener->route_targets[index - TARGET_FALLBACK - 1].written;
    return item_given(listener, index == TARGET_TO ? "to" : "fallback");
}

static void add_unique_name(struct loader *loader, struct map *names, const char *what,
                            const void *item, const char *name)
{
    if (!name)
        return;
    const struct item *first = map_get(names, name);
    if (!first) {
        loader_map_put(loader, names, name, item);
        return;
    }
    const char *field = item_given(item, "name") ? "name" : "address";
    loader_error(
        loader, ((const struct item *)item)->location, "duplicate %s %s; the first is at %s", what,
        item_quote(loader, item, field, name).text, loader_location(loader, first->location).text);
}

static void add_implicit_upstream(struct loader *loader, const struct target_conf *target,
                                  const struct conf_given *written)
{
    struct conf *conf = loader->conf;
    const struct field *upstreams = shape_find(&conf_shape, true, "upstream", strlen("upstream"));
    const struct field *servers = shape_find(upstreams->shape, true, "server", strlen("server"));
    struct server_conf *server = arena_take(loader->kept, sizeof(*server));
    struct upstream_conf *upstream =
        arena_append(loader->kept, &conf->upstreams, &conf->upstream_count, sizeof(*upstream));
    if (!server || !upstream)
        return;
    *server = (struct server_conf){.location = written->location, .address = *target->address};
    *upstream = (struct upstream_conf){.location = written->location,
                                       .name = target->name,
                                       .is_implicit = true,
                                       .servers = server,
                                       .server_count = 1};
    struct conf_given *address =
        item_add_note(loader, server, &servers->shape->fields[0], written->location);
    if (!address || !item_add_note(loader, upstream, servers, written->location))
        return;
    address->secret = written->secret;
    item_complete(loader, upstreams->name, upstreams->shape, upstream);
}

static void add_implicit_upstreams(struct loader *loader)
{
    struct map made = {0};
    for (size_t i = 0; i < loader->conf->listener_count && loader_is_running(loader); i++) {
        const struct listen_conf *listener = &loader->conf->listeners[i];
        const struct target_conf *target;
        for (size_t at = 0; (target = listen_target(listener, at)); at++) {
            if (!target->address || map_get(&made, target->name))
                continue;
            loader_map_put(loader, &made, target->name, listener);
            add_implicit_upstream(loader, target, target_given(listener, at));
        }
    }
    map_free(&made);
}

static void report_undefined(struct loader *loader, const char *name,
                             const struct conf_given *written)
{
    struct nearest nearest = {.typed = name, .length = strlen(name)};
    const struct upstream_conf *meant = NULL;
    bool suggests = loader->error_count < MAX_SUGGESTIONS && !written->secret;
    for (size_t i = 0; suggests && i < loader->conf->upstream_count; i++) {
        const struct upstream_conf *upstream = &loader->conf->upstreams[i];
        if (!upstream->is_implicit && nearest_offer(&nearest, upstream->name))
            meant = upstream;
    }
    struct phrase shown = loader_quote(loader, name, written->secret);
    if (meant)
        loader_error(loader, written->location, "no upstream is named %s; did you mean %s?",
                     shown.text, item_quote(loader, meant, "name", meant->name).text);
    else
        loader_error(loader, written->location,
                     "no upstream is named %s; define it, or write an address as HOST:PORT",
                     shown.text);
}

void check_names(struct loader *loader)
{
    struct conf *conf = loader->conf;
    add_implicit_upstreams(loader);

    struct map upstreams = {0};
    bool knows_all_names = !item_note(conf, NULL);
    for (size_t i = 0; i < conf->upstream_count && loader_is_running(loader); i++) {
        const struct upstream_conf *upstream = &conf->upstreams[i];
        knows_all_names &= upstream->name != NULL;
        add_unique_name(loader, &upstreams, "upstream", upstream, upstream->name);
        struct map servers = {0};
        for (size_t j = 0; j < upstream->server_count; j++)
            add_unique_name(loader, &servers, "server", &upstream->servers[j],
                            upstream->servers[j].name);
        map_free(&servers);
    }

    struct map listeners = {0};
    for (size_t i = 0; i < conf->listener_count && loader_is_running(loader); i++) {
        struct listen_conf *listener = &conf->listeners[i];
        add_unique_name(loader, &listeners, "listener", listener, listener->name);
        struct target_conf *target;
        for (size_t at = 0; (target = (struct target_conf *)listen_target(listener, at)); at++) {
            if (!target->name || target->file)
                continue;
            target->upstream = map_get(&upstreams, target->name);
            if (!target->upstream && knows_all_names)
                report_undefined(loader, target->name, target_given(listener, at));
            else if (target->upstream && target->upstream->tls &&
                     at >= listen_real_target_count(listener))
                loader_error(loader, target_given(listener, at)->location,
                             "a shadow cannot speak TLS; point it at a local listener whose "
                             "upstream has \"tls\"");
        }
    }
    map_free(&listeners);
    map_free(&upstreams);

    if (conf->listener_count == 0 && loader->error_count == 0)
        loader_error(loader, (struct conf_location){conf->location.file, 1, 1, 0},
                     "the conf has no listener; add one, as in: "
                     "listen web { bind 127.0.0.1:8080; to 127.0.0.1:80 }");
}
