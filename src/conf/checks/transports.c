// Checks that a listener's directives and targets suit the transports of its binds.
#include "conf/checks/checks.h"

struct unix_servers {
    const struct server_conf *first; // or NULL
    size_t count;
};

struct listener_check {
    struct loader *loader;
    const struct listen_conf *listener;
    const struct unix_servers *by_upstream;
    const struct bind_conf *udp_bind; // the first
};

// After a mistake in a bind, the listener's transports are not known.
static bool knows_binds(const struct listen_conf *listener)
{
    for (size_t i = 0; i < listener->bind_count; i++)
        if (!item_is_valid(&listener->binds[i]))
            return false;
    const struct conf_given *note = item_given(listener, "bind");
    return note && !note->is_bad && !item_note(listener, NULL);
}

// The note of a directive that stands in the block itself with a valid value, or NULL.
static const struct conf_given *written(const struct listen_conf *listener, const char *name)
{
    const struct conf_given *note = item_given(listener, name);
    return note && !note->is_bad && !note->is_inherited ? note : NULL;
}

static void reject_short_coalesce(struct loader *loader, const struct conf_given *note,
                                  const char *owner)
{
    loader_error(loader, note->location,
                 "coalesce below 2ms applies only to UDP, and this %s has no udp: bind; write 2ms "
                 "or more, or off",
                 owner);
}

static void check_without_udp(struct loader *loader, const struct listen_conf *listener)
{
    if (listener->datagram_line)
        loader_error(loader, listener->datagram_line->location,
                     "\"datagrams\" needs a UDP bind in this block, as in: bind udp:*:53");
    if (written(listener, "coalesce") && listener->datagrams.coalesce < MIN_STREAM_COALESCE)
        reject_short_coalesce(loader, written(listener, "coalesce"), "listener");
}

static void reject_stream_directives(const struct listener_check *check)
{
    static const struct {
        const char *name, *remedy;
    } directives[] = {
        {"tls", "QUIC and DTLS pass through to the server, so delete the line"},
        {"starttls", "delete the line"},
        {"relay", "delete the line"},
        {"bandwidth", "delete the line"},
        {"idle-timeout", "write it as in \"datagrams session idle-timeout=30s\""},
        {"half-close-timeout", "delete the line"},
        {"keepalive", "delete the line"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(directives); i++) {
        const struct conf_given *note = written(check->listener, directives[i].name);
        if (note)
            loader_error(
                check->loader, note->location,
                "\"%s\" applies only to streams, and this listener has only udp: binds; %s",
                directives[i].name, directives[i].remedy);
    }
}

static void reject_limits(const struct listener_check *check)
{
    static const char *const names[] = {"max-connections", "connection-rate"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        const struct conf_given *note = written(check->listener, names[i]);
        if (note)
            loader_error(check->loader, note->location,
                         "\"datagrams one-way\" keeps nothing for a client, so \"%s\" has nothing "
                         "to count; delete the line, or write \"datagrams session\"",
                         names[i]);
    }
}

static void reject_stream_routes(const struct listener_check *check)
{
    const struct listen_conf *listener = check->listener;
    for (size_t i = 0; i < listener->route_count; i++) {
        const struct route_conf *route = &listener->routes[i];
        if (!item_is_valid(route) || route_takes_udp(route, listener->datagrams.mode))
            continue;
        loader_error(check->loader, route->location, "this route can match no datagram: %s",
                     route_takes_udp(route, DATAGRAMS_SESSION)
                         ? "only \"datagrams session\" reads a QUIC client's hello; write that, or "
                           "route by client="
                         : "host=, prefix=, protocol=ssh and protocol=http match only streams; "
                           "delete the route, or add a bind without udp:");
    }
}

// Returns whether the target has a server that a datagram can go to, or its name is in error.
static bool check_target(const struct listener_check *check, size_t index)
{
    struct loader *loader = check->loader;
    const struct listen_conf *listener = check->listener;
    const struct target_conf *target = listen_target(listener, index);
    const struct upstream_conf *upstream = target->upstream;
    const struct conf_given *note = target_given(listener, index);
    bool has_only_udp = !listen_may_serve_streams(listener);
    bool is_shadow = index >= listen_real_target_count(listener);
    if (target->file && has_only_udp && !is_shadow)
        loader_error(loader, note->location,
                     "a file: target answers only streams, and this listener has only udp: binds; "
                     "name an upstream or an address");
    if (!upstream)
        return note && !target->file;

    const char *problem = upstream_udp_problem(upstream, listener->datagrams.mode);
    const struct unix_servers *unix_servers =
        &check->by_upstream[upstream - loader->conf->upstreams];
    // check_names refuses every shadow with TLS.
    if (problem && !(is_shadow && upstream->tls))
        loader_error(loader, note->location, "%s would get the datagrams of the bind at %s, but %s",
                     loader_quote(loader, target->name, note->secret).text,
                     loader_location(loader, check->udp_bind->location).text, problem);
    else if (unix_servers->first && has_only_udp)
        loader_error(loader, note->location,
                     "the unix: server at %s takes only streams, and this listener has only udp: "
                     "binds; give the server as HOST:PORT",
                     loader_location(loader, unix_servers->first->location).text);
    return !unix_servers->first || unix_servers->count < upstream->server_count;
}

static void check_targets(const struct listener_check *check)
{
    const struct listen_conf *listener = check->listener;
    bool has_server = false;
    for (size_t at = 0; listen_target(listener, at); at++)
        if (listen_target_takes_udp(listener, at))
            has_server |= check_target(check, at) && at < listen_real_target_count(listener);
    if (!has_server && listen_may_serve_streams(listener) && check->loader->error_count == 0)
        loader_warn(check->loader, check->udp_bind->location,
                    "every datagram will be dropped, since this listener's routes and targets "
                    "serve only streams; give this bind a listen block of its own");
}

static void warn_of_unverified_clients(const struct listener_check *check)
{
    const struct listen_conf *listener = check->listener;
    for (size_t i = 0; i < listener->certificate_count; i++) {
        if (!listener->certificates[i].client_authorities)
            continue;
        loader_warn(check->loader, check->udp_bind->location,
                    "client-ca= at %s verifies only stream clients, so this bind lets anyone reach "
                    "the servers over UDP; if that is meant, give it a listen block of its own",
                    loader_location(check->loader, listener->certificates[i].location).text);
        return;
    }
}

static void check_with_udp(struct listener_check *check)
{
    const struct listen_conf *listener = check->listener;
    check->udp_bind = listener->binds;
    while (!check->udp_bind->address.is_udp)
        check->udp_bind++;
    if (listen_may_serve_streams(listener)) {
        warn_of_unverified_clients(check);
    } else {
        reject_stream_directives(check);
        reject_stream_routes(check);
        if (listener->datagrams.mode == DATAGRAMS_ONE_WAY)
            reject_limits(check);
    }
    check_targets(check);
}

static struct unix_servers find_unix_servers(const struct upstream_conf *upstream)
{
    struct unix_servers found = {0};
    for (size_t i = 0; i < upstream->server_count; i++)
        if (upstream->servers[i].address.kind == ADDRESS_UNIX && found.count++ == 0)
            found.first = &upstream->servers[i];
    return found;
}

void check_transports(struct loader *loader)
{
    const struct conf *conf = loader->conf;
    struct unix_servers *by_upstream =
        arena_take(&loader->scratch, conf->upstream_count * sizeof(*by_upstream));
    if (!by_upstream)
        return;
    for (size_t i = 0; i < conf->upstream_count; i++)
        by_upstream[i] = find_unix_servers(&conf->upstreams[i]);

    bool may_serve_udp = false;
    for (size_t i = 0; i < conf->listener_count; i++) {
        const struct listen_conf *listener = &conf->listeners[i];
        bool is_known = knows_binds(listener);
        may_serve_udp |= !is_known || listen_may_serve_udp(listener);
        if (is_known && listener->bind_kinds & BINDS_UDP)
            check_with_udp(&(struct listener_check){loader, listener, by_upstream, NULL});
        else if (is_known && !listen_may_serve_udp(listener))
            check_without_udp(loader, listener);
    }
    const struct conf_given *top = item_given(conf, "coalesce");
    if (!may_serve_udp && top && top->inherited &&
        *(const nanoseconds *)top->inherited < MIN_STREAM_COALESCE)
        reject_short_coalesce(loader, top, "conf");
}
