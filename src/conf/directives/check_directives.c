// The `check` directive of `upstream` blocks, with its defaults and ranges.
#include "conf/directives/directives.h"

#include "conf/syntax/printer.h"

#define IN_CHECK(member) VALUE_AT(struct check_conf, member)
#define IN_STEP(member) VALUE_AT(struct script_step, member)

// The most that UDP over IPv4 carries, less a PROXY header.
#define LONGEST_UDP_SEND (65507 - 16)

const char *const check_kind_words[] = {"tcp",      "http",  "script", "exec", "dns",
                                        "postgres", "mysql", "redis",  "ldap", NULL};

static void finish_expect(struct loader *loader UNUSED, void *item)
{
    ((struct script_step *)item)->is_expect = true;
}

static void reject_off(struct loader *loader, const void *item, const char *name, nanoseconds value)
{
    if (value == DURATION_OFF && item_has(item, name))
        loader_error(loader, item_given(item, name)->location, "a check's %s cannot be off", name);
}

static void check_udp_options(struct loader *loader, const struct check_conf *check)
{
    if (check->has_tls && check->tls != CHECK_TLS_OFF)
        loader_error(loader, check->location,
                     "a check over UDP cannot use TLS; remove tls=, ca= and name=");
    if (check->has_send_proxy && check->send_proxy == PROXY_V1)
        loader_error(loader, item_given(check, "send-proxy")->location,
                     "version 1 of the PROXY protocol does not support UDP; write send-proxy=v2");
}

static void check_udp_steps(struct loader *loader, const struct check_conf *check)
{
    bool has_expect = false;
    for (size_t i = 0; i < check->step_count; i++) {
        const struct script_step *step = &check->steps[i];
        has_expect |= step->is_expect;
        if (!step->is_expect && step->text.length > LONGEST_UDP_SEND)
            loader_error(loader, step->location,
                         "over UDP, a \"send\" is one datagram of at most %d bytes",
                         LONGEST_UDP_SEND);
    }
    if (check->steps[0].is_expect)
        loader_error(loader, check->steps[0].location,
                     "over UDP, a script must start with \"send\", since the server cannot speak "
                     "first");
    if (!has_expect)
        loader_error(loader, check->location,
                     "over UDP, a script needs an \"expect\", since a dead server is silent too; "
                     "for a server that never answers, use another kind of check or none");
}

static void finish_check(struct loader *loader, void *item)
{
    struct check_conf *check = item;
    if (!item_given(check, "timeout"))
        check->timeout = check->interval;
    check->has_send_proxy = item_has(check, "send-proxy");
    check->has_tls = item_has(check, "tls") || check->authorities || check->name;
    if (check->has_tls && !item_given(check, "tls"))
        check->tls = CHECK_TLS_ON;
    if (item_has(check, "tls") && check->tls == CHECK_TLS_OFF &&
        (check->authorities || check->name))
        loader_error(loader, item_given(check, "tls")->location,
                     "ca= and name= have no use with tls=off");
    reject_off(loader, check, "interval", check->interval);
    reject_off(loader, check, "timeout", check->timeout);
    if (check->kind == CHECK_SCRIPT && check->step_count == 0 && item_is_valid(check))
        loader_error(loader, check->location,
                     "this check script needs a \"send\" or an \"expect\"");
    if ((check->kind == CHECK_POSTGRES || check->kind == CHECK_MYSQL) && !check->user &&
        item_is_valid(check))
        loader_error(loader, check->location, "\"check %s\" needs user=, the user to log in as",
                     check_kind_words[check->kind]);
    if (check_uses_udp(check) && item_is_valid(check)) {
        check_udp_options(loader, check);
        if (check->step_count)
            check_udp_steps(loader, check);
    }
    if (loader->error_count == 0)
        check->probe_hash = item_hash(loader, &check_shape, check);
}

static bool uses_traffic_port(const struct check_conf *check, const struct server_conf *server)
{
    uint16_t port = server->check_port ? server->check_port : check->port;
    return port == 0 || port == server->address.port;
}

static void check_udp_servers(struct loader *loader, const struct upstream_conf *upstream,
                              const struct check_conf *check)
{
    // On the traffic's port, a check takes the upstream's `tls` and `send-proxy`.
    bool inherits = false;
    for (size_t i = 0; i < upstream->server_count; i++) {
        const struct server_conf *server = &upstream->servers[i];
        if (!item_is_valid(server))
            continue;
        inherits |= uses_traffic_port(check, server);
        if (server->address.kind == ADDRESS_UNIX) {
            loader_error(loader, check->location,
                         "a check over UDP cannot reach the unix socket of the server at %s",
                         loader_location(loader, server->location).text);
            return;
        }
    }
    if (inherits && upstream->tls && !check->has_tls)
        loader_error(loader, check->location,
                     "a check over UDP cannot use this upstream's TLS; add tls=off to the check, "
                     "or give it another port=");
    if (inherits && upstream->send_proxy == PROXY_V1 && !check->has_send_proxy)
        loader_error(loader, check->location,
                     "a check over UDP cannot use this upstream's \"send-proxy v1\"; add "
                     "send-proxy=v2 or send-proxy=off to the check");
}

void finish_checks(struct loader *loader, const struct upstream_conf *upstream)
{
    for (size_t i = 0; i < upstream->check_count; i++)
        if (check_uses_udp(&upstream->checks[i]) && item_is_valid(&upstream->checks[i]))
            check_udp_servers(loader, upstream, &upstream->checks[i]);
    for (size_t i = 0; i < upstream->server_count && upstream->check_count == 0; i++)
        if (upstream->servers[i].check_port && item_is_valid(upstream) &&
            !item_given(upstream, "check"))
            loader_error(loader, item_given(&upstream->servers[i], "check-port")->location,
                         "check-port= needs a check in this upstream, such as \"check tcp\"");
}

static int parse_login(const struct value_input *input, void *value, struct failure *failure)
{
    return argument_type.parse(input, value, failure);
}

static const struct value_type login_type = {"a string", parse_login, value_print_string, false};

// clang-format off

static const struct field send_fields[] = {
    {"text", FIELD_WORD, IN_STEP(text), BYTES, .is_secret = true},
    {0},
};

static const struct field expect_fields[] = {
    {"text", FIELD_WORD, IN_STEP(text), BYTES},
    {"fail", FIELD_OPTION, IN_STEP(fail), BYTES},
    {0},
};

static const struct shape send_shape = {.fields = send_fields};
static const struct shape expect_shape = {.fields = expect_fields, .finish = finish_expect};

#define HTTP .kinds = KIND(CHECK_HTTP)
#define SOCKET .kinds = ~KIND(CHECK_EXEC)
#define EXEC .kinds = KIND(CHECK_EXEC)
#define DNS .kinds = KIND(CHECK_DNS)
#define LOGIN .kinds = (KIND(CHECK_POSTGRES) | KIND(CHECK_MYSQL) | KIND(CHECK_REDIS))
#define STEP ARRAY_AT(struct check_conf, steps, step_count), .repeats = true, .shares_list = true, \
    .kinds = KIND(CHECK_SCRIPT)

// A new option of an existing kind must have no preset, or it would change every probe_hash.
static const struct field check_fields[] = {
    {"kind", FIELD_WORD, IN_CHECK(kind), .type = &choice_type, .choices = check_kind_words},
    {"path", FIELD_WORD, IN_CHECK(path), .type = &http_path_type, HTTP},
    {"program", FIELD_WORD, IN_CHECK(program), .type = &program_type, EXEC},
    {"argument", FIELD_WORD, ARRAY_AT(struct check_conf, arguments, argument_count),
        .type = &argument_type, .may_be_empty = true, EXEC},
    {"domain", FIELD_WORD, IN_CHECK(domain), .type = &domain_type, DNS},
    {"type", FIELD_OPTION, IN_CHECK(record_type), .type = &record_type_type, .preset = "A", DNS},
    {"transport", FIELD_OPTION, IN_CHECK(transport), CHOICES("tcp", "udp"),
        .kinds = KIND(CHECK_SCRIPT)},
    {"status", FIELD_OPTION, IN_CHECK(statuses), .type = &status_set_type, .preset = "200-299",
        HTTP},
    {"method", FIELD_OPTION, IN_CHECK(method), .type = &http_word_type, .preset = "GET", HTTP},
    {"host", FIELD_OPTION, IN_CHECK(host), .type = &http_word_type, HTTP},
    {"header", FIELD_OPTION, ARRAY_AT(struct check_conf, headers, header_count),
        .type = &http_header_type, .repeats = true, HTTP},
    {"user", FIELD_OPTION, IN_CHECK(user), .type = &login_type, LOGIN},
    {"password", FIELD_OPTION, IN_CHECK(password), .type = &login_type, .is_secret = true, LOGIN},
    {"database", FIELD_OPTION, IN_CHECK(database), .type = &login_type,
        .kinds = KIND(CHECK_POSTGRES)},
    {"role", FIELD_OPTION, IN_CHECK(role), CHOICES("any", "primary", "replica"), LOGIN},
    {"port", FIELD_OPTION, IN_CHECK(port), NUMBER(1, UINT16_MAX)},
    {"send-proxy", FIELD_OPTION, IN_CHECK(send_proxy), CHOICES("off", "v1", "v2"), SOCKET},
    {"tls", FIELD_OPTION, IN_CHECK(tls), CHOICES("off", "on", "no-verify"), SOCKET},
    {"ca", FIELD_OPTION, IN_CHECK(authorities), .type = &pem_path_type, SOCKET},
    {"name", FIELD_OPTION, IN_CHECK(name), .type = &host_type, SOCKET},
    {"interval", FIELD_OPTION, IN_CHECK(interval), TIMEOUT, .preset = "2s", .is_timing = true},
    {"timeout", FIELD_OPTION, IN_CHECK(timeout), TIMEOUT, .preset = "2s", .is_timing = true},
    {"rise", FIELD_OPTION, IN_CHECK(rise), NUMBER(1, 1000), .preset = "2", .is_timing = true},
    {"fall", FIELD_OPTION, IN_CHECK(fall), NUMBER(1, 1000), .preset = "3", .is_timing = true},
    {"wrong-answer", FIELD_OPTION, IN_CHECK(wrong_answer), CHOICES("down", "count"),
        .preset = "down", .is_timing = true},
    {"close", FIELD_OPTION, IN_CHECK(close), CHOICES("reset", "fin"), .preset = "reset",
        .is_timing = true, .kinds = KIND(CHECK_TCP)},
    {"send", STEP, .shape = &send_shape},
    {"expect", STEP, .shape = &expect_shape},
    {0},
};

const struct shape check_shape = {.fields = check_fields, .finish = finish_check};

// clang-format on
