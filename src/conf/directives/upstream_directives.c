// The directives of `upstream` blocks, with their defaults and ranges.
#include "conf/directives/directives.h"

#define IN_UPSTREAM(member) VALUE_AT(struct upstream_conf, member)
#define IN_SERVER(member) VALUE_AT(struct server_conf, member)
#define IN_BACKUPS(member) VALUE_AT(struct backups_conf, member)
#define IN_TLS(member) VALUE_AT(struct upstream_tls_conf, member)

static void check_family(struct loader *loader, const struct server_conf *server)
{
    if (!item_is_valid(server) || server->family == FAMILY_ANY)
        return;
    struct conf_location location = item_given(server, "family")->location;
    if (server->address.kind == ADDRESS_UNIX)
        loader_error(loader, location, "family= has no use with a unix socket");
    if (server->address.kind != ADDRESS_IP)
        return;
    bool is_v4 = endpoint_of(&server->address.address).family == AF_INET;
    if (is_v4 != (server->family == FAMILY_IPV4))
        loader_error(loader, location, "family=%s rules out this server, whose address is %s",
                     is_v4 ? "ipv6" : "ipv4", is_v4 ? "IPv4" : "IPv6");
}

static void finish_server(struct loader *loader, void *item)
{
    struct server_conf *server = item;
    server->has_name = item_given(server, "name") != NULL;
    if (!server->has_name && item_is_valid(server))
        server->name = arena_string(loader->kept, address_spec_text(&server->address).text);
    check_family(loader, server);
}

static void finish_tls(struct loader *loader, void *item)
{
    const struct upstream_tls_conf *tls = item;
    if (tls->key && !item_given(tls, "cert") && item_is_valid(tls))
        loader_error(loader, item_given(tls, "key")->location, "key= needs cert=");
}

static void check_sources(struct loader *loader, const struct upstream_conf *upstream)
{
    bool has_client = false;
    for (size_t i = 0; i < upstream->source_count; i++)
        has_client |= upstream->sources[i].family == AF_UNSPEC;
    if (has_client && upstream->source_count > 1 && item_has(upstream, "source"))
        loader_error(loader, item_given(upstream, "source")->location,
                     "write either client or addresses after source");
}

static void warn_of_srv_target(struct loader *loader, struct conf_location location)
{
    loader_warn(loader, location,
                "without name=, a certificate is verified against the SRV record's target, so "
                "whoever can forge a DNS answer chooses the name; add name=HOST here");
}

static void check_srv_verification(struct loader *loader, const struct upstream_conf *upstream)
{
    const struct upstream_tls_conf *tls = upstream->tls;
    bool has_srv = false;
    for (size_t i = 0; i < upstream->server_count; i++)
        has_srv |= upstream->servers[i].address.kind == ADDRESS_SERVICE;
    if (!has_srv || (tls && (tls->name || !item_is_valid(tls))))
        return;
    // Checks inherit name= from the `tls` line, so one warning covers them too.
    if (tls && tls->verifies) {
        warn_of_srv_target(loader, tls->location);
        return;
    }
    for (size_t i = 0; i < upstream->check_count; i++) {
        const struct check_conf *check = &upstream->checks[i];
        if (check->has_tls && check->tls == CHECK_TLS_ON && !check->name && item_is_valid(check))
            warn_of_srv_target(loader, check->location);
    }
}

static void check_single(struct loader *loader, const struct upstream_conf *upstream)
{
    const struct backups_conf *backups = upstream->backups;
    if (upstream->balance == BALANCE_SINGLE && backups && item_is_valid(backups) &&
        (backups->use == BACKUPS_ALL || backups->when == BACKUPS_WHEN_FULL))
        loader_error(loader, backups->location,
                     "this would use several servers at once, which \"balance single\" rules out");
}

static void finish_upstream(struct loader *loader, void *item)
{
    const struct upstream_conf *upstream = item;
    check_sources(loader, upstream);
    check_single(loader, upstream);
    check_srv_verification(loader, upstream);
    finish_checks(loader, upstream);
}

static bool is_implicit_upstream(const void *item)
{
    return ((const struct upstream_conf *)item)->is_implicit;
}

// clang-format off

static const struct field server_fields[] = {
    {"address", FIELD_WORD, IN_SERVER(address), .type = &server_address_type},
    {"name", FIELD_OPTION, IN_SERVER(name), .type = &name_type},
    {"weight", FIELD_OPTION, IN_SERVER(weight), NUMBER(0, MAX_WEIGHT), .preset = "1"},
    {"backup", FIELD_FLAG, IN_SERVER(is_backup)},
    {"disabled", FIELD_FLAG, IN_SERVER(is_disabled)},
    {"max-connections", FIELD_OPTION, IN_SERVER(max_connections), NUMBER(1, 1000000000)},
    {"check-port", FIELD_OPTION, IN_SERVER(check_port), NUMBER(1, UINT16_MAX)},
    {"family", FIELD_OPTION, IN_SERVER(family), CHOICES("any", "ipv4", "ipv6")},
    {0},
};

static const struct shape server_shape = {.fields = server_fields, .finish = finish_server};

static const struct field backups_fields[] = {
    {"use", FIELD_WORD, IN_BACKUPS(use), CHOICES("first", "all")},
    {"when", FIELD_OPTION, IN_BACKUPS(when), CHOICES("down", "full"), .preset = "down"},
    {0},
};

static const struct shape backups_shape = {.fields = backups_fields};

static const struct field tls_fields[] = {
    {"ca", FIELD_OPTION, IN_TLS(authorities), .type = &pem_path_type},
    {"name", FIELD_OPTION, IN_TLS(name), .type = &host_type},
    {"cert", FIELD_OPTION, IN_TLS(certificate), .type = &pem_path_type},
    {"key", FIELD_OPTION, IN_TLS(key), .type = &pem_path_type},
    {"verify", FIELD_OPTION, IN_TLS(verifies), CHOICES("off", "on"), .preset = "on"},
    {"alpn", FIELD_OPTION, IN_TLS(alpn_list), .type = &alpn_list_type},
    {"close-notify", FIELD_OPTION, IN_TLS(close_notify), CHOICES("required", "optional"),
        .preset = "required"},
    {0},
};

static const struct shape tls_shape = {.fields = tls_fields, .finish = finish_tls};

static const struct field upstream_fields[] = {
    {"name", FIELD_WORD, IN_UPSTREAM(name), .type = &upstream_name_type},
    {"server", ARRAY_AT(struct upstream_conf, servers, server_count), .shape = &server_shape,
        .repeats = true, .is_required = true},
    {"balance", IN_UPSTREAM(balance), .type = &balance_type, .preset = "round-robin",
        .inherits = true},
    {"slow-start", IN_UPSTREAM(slow_start), TIMEOUT},
    {"backups", ARRAY_AT(struct upstream_conf, backups, backups_count), .shape = &backups_shape},
    {"connect-timeout", IN_UPSTREAM(connect_timeout), TIMEOUT, .preset = "5s", .inherits = true},
    {"retries", IN_UPSTREAM(retries), NUMBER(0, 100), .preset = "2", .inherits = true},
    {"queue-timeout", IN_UPSTREAM(queue_timeout), .type = &duration_type, .preset = "5s",
        .inherits = true},
    {"check", ARRAY_AT(struct upstream_conf, checks, check_count), .shape = &check_shape,
        .repeats = true},
    {"on-down", IN_UPSTREAM(on_down), CHOICES("keep", "close"), .preset = "keep"},
    {"on-up", IN_UPSTREAM(on_up), CHOICES("keep", "close-backups"), .preset = "keep"},
    {"source", ARRAY_AT(struct upstream_conf, sources, source_count), .type = &source_type},
    {"send-proxy", IN_UPSTREAM(send_proxy), .type = &send_proxy_type, .preset = "off"},
    {"tls", ARRAY_AT(struct upstream_conf, tls, tls_count), .shape = &tls_shape},
    {"starttls", IN_UPSTREAM(starttls), CHOICES("off", "postgres")},
    {0},
};

// clang-format on

const struct shape upstream_shape = {upstream_fields, finish_upstream, is_implicit_upstream};
