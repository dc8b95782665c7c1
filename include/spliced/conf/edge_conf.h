// The lines of a listener that face the client: routes, access rules, limits, PROXY, TLS and binds.
#pragma once

#include "spliced/conf/datagram_conf.h"
#include "spliced/conf/upstream_conf.h"
#include "spliced/wire/hello.h"

// A `route` line. A client must match every condition that is set.
struct route_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *sni, *sni_map; // or NULL
    struct bytes alpn;         // may be empty
    const char *host;          // or NULL
    struct bytes prefix;       // may be empty
    bool has_protocol, has_client;
    bool is_passthrough;
    enum protocol protocol;
    struct cidr client;
    struct target_conf to; // as written; routing_choose returns the target to use
};

// Whether the route looks at what a stream carries. If we terminate TLS, that is the plain text.
static inline bool route_reads_content(const struct route_conf *route)
{
    return route->host || route->prefix.length;
}

static inline bool route_wants_plain_protocol(const struct route_conf *route)
{
    return route->has_protocol && route->protocol != PROTOCOL_TLS;
}

// Whether the route can match a datagram. Only a session waits for a QUIC client's hello.
static inline bool route_takes_udp(const struct route_conf *route, enum datagram_mode mode)
{
    if (route_wants_plain_protocol(route) || route_reads_content(route))
        return false;
    return mode == DATAGRAMS_SESSION ||
           !(route->has_protocol || route->sni || route->sni_map || route->alpn.length);
}

// A target of a listener's routes or SNI maps. Each distinct target is listed once.
struct route_target {
    struct target_conf target;
    const struct conf_given *written;
    bool takes_udp;                       // one of its routes can match a datagram
    const struct route_conf *passthrough; // its first route with `passthrough`, or NULL
};

// `all`, a file of networks, or one network.
struct client_set {
    bool is_all;
    const char *path;
    struct cidr network;
};

// An `allow` or `deny` line.
struct access_rule {
    struct conf_location location;
    struct conf_given *given;
    bool allows;
    struct client_set *clients;
    size_t client_count;
};

// The `max-connections` line of a listener.
struct connection_limit {
    struct conf_location location;
    struct conf_given *given;
    unsigned total;
    unsigned per_client; // 0: no limit
};

// The peers that may send a PROXY header.
struct source_list {
    struct cidr *networks;
    size_t count;
    bool has_unix;
};

struct accept_proxy_conf {
    struct conf_location location;
    struct conf_given *given;
    struct source_list from;
};

// A `tls` line of a listener.
struct certificate_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *certificate;
    const char *key;                // NULL: the key is in the certificate's file
    const char *client_authorities; // or NULL
    struct bytes alpn_list;         // in wire format
    bool sends_tickets;
    enum close_notify close_notify;
};

// The `datagrams` line. The settings in force are in listen_conf.datagrams.
struct datagram_line {
    struct conf_location location;
    struct conf_given *given;
    struct datagram_conf values;
};

struct bind_conf {
    struct conf_location location;
    struct conf_given *given;
    struct address_spec address;
    // Permissions of a unix socket's file.
    bool has_mode;
    unsigned mode;
    const char *owner, *group; // or NULL
};
