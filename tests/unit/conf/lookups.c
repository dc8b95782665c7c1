// The prefix tree and routing must return the same results as a linear search of the lines.
#include "conf/match/prefix_tree.h"
#include "spliced/conf/match/routing.h"
#include "spliced/wire/server_name.h"

#include "unit.h"

#define ROUTES 6
#define PICK(array) ((array)[random_below(ARRAY_LENGTH(array))])

static unsigned random_below(size_t limit)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)((seed >> 33) % limit);
}

// Few bits are set, so that networks often nest and overlap.
static struct endpoint random_endpoint(void)
{
    struct address address = address_wildcard(random_below(2) ? AF_INET : AF_INET6, 0);
    struct endpoint endpoint = endpoint_of(&address);
    for (int i = 0; i < 2; i++)
        endpoint.ip[15 - random_below(endpoint.family == AF_INET ? 4 : 16)] |=
            (uint8_t)(1 << random_below(8));
    return endpoint;
}

static struct cidr network_of(const char *word)
{
    struct cidr network;
    assert_int_equal(cidr_parse(word, &network), 0);
    return network;
}

UNIT_TEST(the_prefix_tree_agrees_with_a_linear_search)
{
    for (int round = 0; round < 100; round++) {
        struct arena arena = {0};
        struct prefix_tree tree = {0};
        struct cidr networks[200];
        uint32_t count = random_below(ARRAY_LENGTH(networks));
        for (uint32_t rule = 0; rule < count; rule++) {
            struct endpoint base = random_endpoint();
            unsigned width = base.family == AF_INET ? 32 : 128;
            // Wide networks tend to come late, or they would hide all the others.
            unsigned bits = width - random_below(width * (rule + 1) / count + 1);
            networks[rule] =
                network_of(arena_printf(&arena, "%s/%u", endpoint_ip_text(&base).text, bits));
            prefix_tree_add(&tree, &arena, &networks[rule], rule);
        }
        for (int i = 0; i < 300; i++) {
            struct endpoint client = random_endpoint();
            uint32_t first = 0;
            while (first < count && !cidr_contains(&networks[first], &client))
                first++;
            assert_int_equal(prefix_tree_find(&tree, &client), first < count ? first : NO_RULE);
        }
        assert_int_equal(prefix_tree_find(&tree, &(struct endpoint){.family = AF_UNIX}), NO_RULE);
        arena_free(&arena);
    }
}

static const char *const patterns[] = {NULL, NULL, "a", "b.a", "c.b.a", "*.a", "*.b.a", "*.c"};
static const char *const names[] = {"", "a", "b.a", "c.b.a", "d.c.b.a", "bb.a", "c", "a.c"};
static const char *const alpns[] = {NULL, NULL, NULL, "h2", "x"};
static const char *const alpn_lists[] = {"", "\2h2", "\1x\2h2", "\1x"};
static const char *const protocols[] = {NULL, NULL, NULL, NULL, "tls", "ssh", "http"};
static const char *const networks[] = {NULL, NULL, NULL, "0.0.0.0/1", "0.0.0.0/16", "::/0"};

static void add_option(struct text *text, const char *key, const char *value)
{
    if (value)
        text_printf(text, " %s=%s", key, value);
}

static const struct conf *random_conf(struct text *report)
{
    AUTO_TEXT struct text text = {0};
    text_add(&text, "listen a { bind :1; to z:1");
    for (int i = 0; i < ROUTES; i++) {
        text_printf(&text, "\nroute to=t:%d", i + 2);
        add_option(&text, "sni", PICK(patterns));
        add_option(&text, "alpn", PICK(alpns));
        add_option(&text, "protocol", PICK(protocols));
        add_option(&text, "client", PICK(networks));
    }
    text_add(&text, " }");
    const struct conf *conf = conf_parse("/tmp/test.conf", text.data, text.length, false, report);
    assert_non_null(conf);
    return conf;
}

static bool matches_client(const struct route_conf *route, const struct endpoint *client)
{
    return !route->has_client || cidr_contains(&route->client, client);
}

static bool matches(const struct route_conf *route, const struct route_facts *facts)
{
    return matches_client(route, facts->client) &&
           (!route->sni || server_name_matches(route->sni, facts->server_name)) &&
           (!route->alpn.length || strstr(facts->alpn_list.data, route->alpn.data)) &&
           (!route->has_protocol || route->protocol == facts->protocol);
}

static void check_one_client(const struct listen_conf *listener, const char *report)
{
    struct endpoint client = random_endpoint();
    bool is_tls = random_below(2);
    const char *list = is_tls ? PICK(alpn_lists) : "";
    struct route_facts facts = {&client,
                                is_tls ? PROTOCOL_TLS : PROTOCOL_SSH + random_below(3),
                                is_tls ? PICK(names) : "",
                                {list, strlen(list)}};
    const struct route_conf *route = listener->routes;
    const struct route_conf *end = route + ROUTES;
    while (route < end && !matches_client(route, &client))
        route++;
    assert_int_equal(routing_needs_bytes(listener, &client),
                     route < end && (route->sni || route->alpn.length || route->has_protocol));
    while (route < end && !matches(route, &facts))
        route++;
    assert_string_equal(listen_target(listener, routing_choose(listener, &facts))->name,
                        route < end ? route->to.name : "z:1");

    // A route that has matched must have had no warning.
    AUTO_TEXT struct text location = {0};
    text_printf(&location, "\n/tmp/test.conf:%td:", route - listener->routes + 2);
    assert_null(strstr(report, location.data));
}

UNIT_TEST(routing_agrees_with_a_linear_search)
{
    int warned = 0;
    for (int round = 0; round < 500; round++) {
        AUTO_TEXT struct text report = {0};
        text_add(&report, "\n");
        const struct conf *conf = random_conf(&report);
        warned += strstr(report.data, "\n/tmp/test.conf:4:") != NULL;
        for (int i = 0; i < 100; i++)
            check_one_client(&conf->listeners[0], report.data);
        conf_release(conf);
    }
    assert_true(warned > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prefix_tree_agrees_with_a_linear_search),
        cmocka_unit_test(routing_agrees_with_a_linear_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
