// The parts of a `listen` block that face the client: routes, rules, limits, PROXY and TLS.
#include "conf/directives/directives.h"

#define IN_ROUTE(member) VALUE_AT(struct route_conf, member)
#define IN_TLS(member) VALUE_AT(struct certificate_conf, member)
#define IN_LIMIT(member) VALUE_AT(struct connection_limit, member)

// clang-format off

static const struct field route_fields[] = {
    {"sni", FIELD_OPTION, IN_ROUTE(sni), .type = &sni_pattern_type},
    {"sni-map", FIELD_OPTION, IN_ROUTE(sni_map), .type = &path_type},
    {"alpn", FIELD_OPTION, IN_ROUTE(alpn), .type = &alpn_type},
    {"protocol", FIELD_OPTION, IN_ROUTE(protocol), CHOICES("tls", "ssh", "http")},
    {"host", FIELD_OPTION, IN_ROUTE(host), .type = &sni_pattern_type},
    {"prefix", FIELD_OPTION, IN_ROUTE(prefix), .type = &prefix_type, .is_binary = true},
    {"client", FIELD_OPTION, IN_ROUTE(client), .type = &cidr_type},
    {"to", FIELD_OPTION, IN_ROUTE(to), .type = &target_type},
    {"passthrough", FIELD_FLAG, IN_ROUTE(is_passthrough)},
    {0},
};

static const struct field rule_fields[] = {
    {"network", FIELD_WORD, ARRAY_AT(struct access_rule, clients, client_count),
        .type = &client_set_type},
    {0},
};

static const struct field limit_fields[] = {
    {"limit", FIELD_WORD, IN_LIMIT(total), NUMBER(1, 1000000000)},
    {"per-client", FIELD_OPTION, IN_LIMIT(per_client), NUMBER(1, 1000000000)},
    {0},
};

static const struct field accept_proxy_fields[] = {
    {"from", FIELD_OPTION, VALUE_AT(struct accept_proxy_conf, from), .type = &source_list_type,
        .is_required = true},
    {0},
};

static const struct field certificate_fields[] = {
    {"cert", FIELD_OPTION, IN_TLS(certificate), .type = &pem_path_type, .is_required = true},
    {"key", FIELD_OPTION, IN_TLS(key), .type = &pem_path_type},
    {"client-ca", FIELD_OPTION, IN_TLS(client_authorities), .type = &pem_path_type},
    {"alpn", FIELD_OPTION, IN_TLS(alpn_list), .type = &alpn_list_type},
    {"tickets", FIELD_OPTION, IN_TLS(sends_tickets), CHOICES("off", "on"), .preset = "on"},
    {"close-notify", FIELD_OPTION, IN_TLS(close_notify), CHOICES("required", "optional"),
        .preset = "required"},
    {0},
};

// clang-format on

static void finish_route(struct loader *loader, void *item)
{
    struct route_conf *route = item;
    route->has_protocol = item_has(route, "protocol");
    route->has_client = item_has(route, "client");
    if (!item_is_valid(route))
        return;
    if (route->sni_map && (route->sni || route->to.name))
        loader_error(
            loader, route->location,
            "the sni-map= file lists the names and their targets, so leave out sni= and to=");
    else if (!route->sni_map && !route->to.name)
        loader_error(loader, route->location, "this route needs \"to=\"");
}

static void finish_allow(struct loader *loader UNUSED, void *item)
{
    ((struct access_rule *)item)->allows = true;
}

const struct shape route_shape = {.fields = route_fields, .finish = finish_route};
const struct shape allow_shape = {.fields = rule_fields, .finish = finish_allow};
const struct shape deny_shape = {.fields = rule_fields};
const struct shape limit_shape = {.fields = limit_fields};
const struct shape accept_proxy_shape = {.fields = accept_proxy_fields};
const struct shape certificate_shape = {.fields = certificate_fields};
