#include "conf/checks/checks.h"

struct conflict {
    const struct conf_given *given;
    const char *what, *why;
};

static struct conflict find_conflict(const struct listen_conf *listener)
{
    static const char must_encrypt[] = "since the kernel relay would bypass the encryption";
    if (listener->mirror_count)
        return (struct conflict){
            item_given(listener, "mirror"), "a mirror",
            "since a mirror must see every byte; use splicectl tap for occasional captures"};
    if (listener->certificate_count)
        return (struct conflict){item_given(listener, "tls"), "tls", must_encrypt};
    if (item_has(listener, "bandwidth"))
        return (struct conflict){item_given(listener, "bandwidth"), "bandwidth",
                                 "since the kernel relay cannot limit its rate"};
    if (item_has(listener, "coalesce") && listener->relay.coalesce != DURATION_OFF)
        return (struct conflict){item_given(listener, "coalesce"), "coalesce",
                                 "since the kernel relay forwards each segment at once"};
    const struct target_conf *target;
    for (size_t at = 0; (target = listen_target(listener, at)); at++)
        if (target->upstream && target->upstream->tls)
            return (struct conflict){item_given(target->upstream, "tls"), "an upstream's tls",
                                     must_encrypt};
    return (struct conflict){0};
}

void check_kernel_relays(struct loader *loader)
{
    for (size_t i = 0; i < loader->conf->listener_count; i++) {
        const struct listen_conf *listener = &loader->conf->listeners[i];
        if (!item_has(listener, "relay") || listener->relay.mode != RELAY_KERNEL ||
            !listen_may_serve_streams(listener))
            continue;
        struct conflict conflict = find_conflict(listener);
        if (conflict.given)
            loader_error(loader, conflict.given->location,
                         "\"relay kernel\" at %s cannot go with %s, %s",
                         loader_location(loader, item_given(listener, "relay")->location).text,
                         conflict.what, conflict.why);
    }
}
