// Checks that `starttls` suits the `tls` lines of a listener and of its upstreams.
#include "conf/checks/checks.h"

static void check_upstream(struct loader *loader, const struct upstream_conf *upstream)
{
    bool uses_tls = item_given(upstream, "tls") || item_note(upstream, NULL);
    for (size_t i = 0; i < upstream->check_count; i++)
        uses_tls |= upstream->checks[i].has_tls && upstream->checks[i].tls != CHECK_TLS_OFF;
    if (upstream->starttls && !uses_tls)
        loader_error(loader, item_given(upstream, "starttls")->location,
                     "\"starttls\" in an upstream needs a \"tls\" line; to pass the clients' own "
                     "TLS through, write it only in the listener");
}

static void check_routes(struct loader *loader, const struct listen_conf *listener)
{
    for (size_t i = 0; i < listener->route_count; i++)
        if (route_reads_content(&listener->routes[i]))
            loader_error(loader, listener->routes[i].location,
                         "host= and prefix= do not work with \"starttls\"; route by sni= or "
                         "client=");
}

// Without a `tls` line, a listener must say whether it offers TLS before it knows the route.
static void check_listener(struct loader *loader, struct listen_conf *listener)
{
    if (listener->starttls)
        check_routes(loader, listener);
    const struct upstream_conf *plain = NULL;
    const struct upstream_conf *encrypted = NULL;
    for (size_t at = 0; at < listen_real_target_count(listener); at++) {
        const struct upstream_conf *upstream = listen_target(listener, at)->upstream;
        if (upstream)
            *(upstream->tls ? &encrypted : &plain) = upstream;
    }
    if (!encrypted || item_given(listener, "tls") || item_note(listener, NULL))
        return;
    listener->declines_tls = true;
    if (listener->starttls && plain)
        loader_error(loader, item_given(listener, "starttls")->location,
                     "the clients' own TLS cannot pass through the \"tls\" line at %s; add \"tls\" "
                     "to this listener, or give that upstream a listener of its own",
                     loader_location(loader, encrypted->tls->location).text);
    else if (!item_given(listener, "starttls") && encrypted->starttls)
        loader_warn(loader, listener->location,
                    "a client that asks for TLS, as psql does, will fail, since the upstream at %s "
                    "has begun TLS already; add \"starttls postgres\" to this listener",
                    loader_location(loader, encrypted->location).text);
}

void check_starttls(struct loader *loader)
{
    const struct conf *conf = loader->conf;
    for (size_t i = 0; i < conf->upstream_count; i++)
        check_upstream(loader, &conf->upstreams[i]);
    for (size_t i = 0; i < conf->listener_count; i++)
        check_listener(loader, &conf->listeners[i]);
}
