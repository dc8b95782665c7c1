#include "conf/checks/checks.h"

enum {
    HAS_LIMIT = 1,
    HAS_UNIX = 2,
};

// How an upstream is used.
struct use {
    const struct listen_conf *listener; // the latest listener seen that sends it real traffic
    unsigned traits;
};

static void note_real_targets(const struct conf *conf, const struct listen_conf *listener,
                              struct use *uses)
{
    for (size_t at = 0; at < listen_real_target_count(listener); at++) {
        const struct upstream_conf *upstream = listen_target(listener, at)->upstream;
        if (upstream)
            uses[upstream - conf->upstreams].listener = listener;
    }
}

static void check_shadow(struct loader *loader, const struct listen_conf *listener,
                         const struct mirror_conf *mirror, const struct use *use)
{
    struct conf_location location = item_given(mirror, "target")->location;
    struct phrase name = item_quote(loader, mirror, "target", mirror->target.name);
    if (use->listener == listener)
        loader_error(loader, location,
                     "%s already gets this listener's real traffic, so it would get every request "
                     "twice; choose another shadow target",
                     name.text);
    else if (use->listener && use->traits & HAS_LIMIT)
        loader_error(loader, location,
                     "shadows would use up the max-connections of %s, which the listener at %s "
                     "needs for real traffic; use a separate upstream for the shadow",
                     name.text, loader_location(loader, use->listener->location).text);
    else if (use->traits & HAS_UNIX)
        loader_warn(loader, location,
                    "a unix socket cannot be reset, so %s will see a normal close when a shadow "
                    "connection is aborted; use TCP if it must detect aborts",
                    name.text);
}

void check_shadows(struct loader *loader)
{
    const struct conf *conf = loader->conf;
    struct use *uses = arena_take(&loader->scratch, conf->upstream_count * sizeof(*uses));
    if (!uses)
        return;
    for (size_t i = 0; i < conf->upstream_count; i++) {
        for (size_t j = 0; j < conf->upstreams[i].server_count; j++) {
            const struct server_conf *server = &conf->upstreams[i].servers[j];
            uses[i].traits |= (server->max_connections ? HAS_LIMIT : 0U) |
                              (server->address.kind == ADDRESS_UNIX ? HAS_UNIX : 0U);
        }
    }
    for (size_t i = 0; i < conf->listener_count; i++)
        note_real_targets(conf, &conf->listeners[i], uses);
    for (size_t i = 0; i < conf->listener_count; i++) {
        const struct listen_conf *listener = &conf->listeners[i];
        note_real_targets(conf, listener, uses);
        for (size_t j = 0; j < listener->mirror_count; j++) {
            const struct mirror_conf *mirror = &listener->mirrors[j];
            if (mirror->target.upstream)
                check_shadow(loader, listener, mirror,
                             &uses[mirror->target.upstream - conf->upstreams]);
        }
    }
}
