#include "conf/checks/checks.h"

// TLS inside TLS cannot work with `starttls`. Without it, it can be a tunnel to another proxy.
static void check_listener(struct loader *loader, const struct listen_conf *listener)
{
    for (size_t i = 0; i < listener->route_target_count; i++) {
        const struct route_target *use = &listener->route_targets[i];
        if (!use->passthrough || !use->target.upstream || !use->target.upstream->tls)
            continue;
        struct phrase tls = loader_location(loader, use->target.upstream->tls->location);
        if (listener->starttls)
            loader_error(loader, use->passthrough->location,
                         "the clients' own TLS cannot pass through the \"tls\" line at %s; leave "
                         "out \"passthrough\", or name an upstream without \"tls\"",
                         tls.text);
        else if (!route_wants_plain_protocol(use->passthrough))
            loader_warn(loader, use->passthrough->location,
                        "a TLS client of this route reaches the server as TLS inside TLS, because "
                        "of the \"tls\" line at %s; leave out \"passthrough\", or name an upstream "
                        "without \"tls\"",
                        tls.text);
    }
}

void check_passthrough(struct loader *loader)
{
    for (size_t i = 0; i < loader->conf->listener_count; i++)
        check_listener(loader, &loader->conf->listeners[i]);
}
