// The types of value that name an address, a network or a target.
#include "conf/directives/values.h"

#include <errno.h>
#include <stdio.h>

#include "conf/syntax/arguments.h"
#include "conf/syntax/spelling.h"

#define DNS_PORT 53

static int parse_cidr(const struct value_input *input, void *value, struct failure *failure)
{
    if (cidr_parse(input->word->text, value) < 0)
        return failure_set(failure, -EINVAL,
                           "write an IP address or a network, such as 10.0.0.0/8");
    return 0;
}

static void print_cidr(const struct field *field UNUSED, const void *value, struct text *out)
{
    text_add(out, cidr_text(value).text);
}

const struct value_type cidr_type = {"a network, such as 10.0.0.0/8", parse_cidr, print_cidr,
                                     false};

static int parse_address(const struct value_input *input, unsigned forms, void *value,
                         struct failure *failure)
{
    const char *text = input->word->text;
    if (strncasecmp(text, "unix:", 5) == 0 && text[5] && text[5] != '@') {
        struct arena *arena = &input->loader->statement;
        const char *path = value_path(input, strlen("unix:"), arena);
        text = path ? arena_printf(arena, "unix:%s", path) : NULL;
    }
    return text ? address_spec_parse_forms(text, NULL, forms, value, failure)
                : failure_out_of_memory(failure);
}

static void print_address(const struct field *field UNUSED, const void *value, struct text *out)
{
    spell_word(out, address_spec_text(value).text);
}

// HAProxy has `udp@:53` and `quic4@:443`, Docker `53:53/udp`, and nginx `53 udp`.
static bool is_foreign_udp(const struct value_input *input)
{
    const char *text = input->word->text;
    const char *slash = strrchr(text, '/');
    const struct arguments *rest = input->rest;
    return (slash && strcasecmp(slash, "/udp") == 0) ||
           (strchr(text, '@') &&
            (strncasecmp(text, "udp", 3) == 0 || strncasecmp(text, "quic", 4) == 0)) ||
           (rest && rest->next < rest->end && strcasecmp(rest->next->text, "udp") == 0);
}

static int parse_own_socket(const struct value_input *input, struct address_spec *spec,
                            struct failure *failure)
{
    int result = parse_address(input, PORTS_RANGE | UDP_PREFIX, spec, failure);
    if (result == -EINVAL && !spec->is_udp && is_foreign_udp(input))
        return failure_set(failure, result, "for UDP, write udp:HOST:PORT, as in udp:*:53");
    if (result == 0 && !spec->is_udp && strcasecmp(spec->host, "udp") == 0)
        loader_warn(input->loader, input->word->location,
                    "this binds TCP on a host named udp; for UDP, write udp:*:PORT");
    return result;
}

static int parse_bind_address(const struct value_input *input, void *value, struct failure *failure)
{
    static const char prefix[] = "systemd:";
    if (strncasecmp(input->word->text, prefix, strlen(prefix)) != 0)
        return parse_own_socket(input, value, failure);
    const char *name = input->word->text + strlen(prefix);
    if (!*name || strlen(name) > HOST_NAME_LONGEST || strchr(name, ':') || !text_is_printable(name))
        return failure_set(failure, -EINVAL,
                           "the socket unit's FileDescriptorName= must follow systemd:");
    struct address_spec *spec = value;
    *spec = (struct address_spec){.kind = ADDRESS_SYSTEMD};
    memcpy(spec->host, name, strlen(name) + 1);
    return 0;
}

const struct value_type bind_address_type = {"an address, such as 127.0.0.1:8080",
                                             parse_bind_address, print_address, false};

static int parse_metrics_address(const struct value_input *input, void *value,
                                 struct failure *failure)
{
    if (spell_is_keyword(input->word->text, input->word->length, "off"))
        return 0;
    struct address_spec *spec = arena_take(input->loader->kept, sizeof(*spec));
    *(const struct address_spec **)value = spec;
    return spec ? parse_address(input, 0, spec, failure) : failure_out_of_memory(failure);
}

static void print_metrics_address(const struct field *field, const void *value, struct text *out)
{
    const struct address_spec *spec = *(const struct address_spec *const *)value;
    if (spec)
        print_address(field, spec, out);
    else
        text_add(out, "off");
}

const struct value_type metrics_address_type = {"an address, such as 127.0.0.1:9310, or off",
                                                parse_metrics_address, print_metrics_address,
                                                false};

static int parse_server_address(const struct value_input *input, void *value,
                                struct failure *failure)
{
    int result = parse_address(input, PORTS_DIALLED, value, failure);
    if (result == 0 && ((struct address_spec *)value)->kind == ADDRESS_WILDCARD)
        return failure_set(failure, -EINVAL, "a server needs a host, as in 127.0.0.1:PORT");
    return result;
}

static int parse_server_or_service(const struct value_input *input, void *value,
                                   struct failure *failure)
{
    static const char prefix[] = "srv:";
    const char *name = input->word->text + MIN(strlen(prefix), input->word->length);
    // `srv:80` is a host and its port.
    if (strncasecmp(input->word->text, prefix, strlen(prefix)) != 0 ||
        !name[strspn(name, "0123456789")])
        return parse_server_address(input, value, failure);
    if (strchr(name, ':'))
        return failure_set(failure, -EINVAL, "SRV records give the port, so leave it out");
    int result = host_name_check(name, failure);
    struct address_spec *spec = value;
    *spec = (struct address_spec){.kind = ADDRESS_SERVICE};
    snprintf(spec->host, sizeof(spec->host), "%s", name);
    return result;
}

const struct value_type server_address_type = {"an address, such as 127.0.0.1:8080",
                                               parse_server_or_service, print_address, false};

static int parse_file_target(const struct value_input *input, struct target_conf *target,
                             struct failure *failure)
{
    if (!input->word->text[strlen("file:")])
        return failure_set(failure, -EINVAL, "a path must follow file:");
    struct arena *arena = input->loader->kept;
    target->file = value_path(input, strlen("file:"), arena);
    return value_keep(target->file ? arena_printf(arena, "file:%s", target->file) : NULL,
                      &target->name, failure);
}

static int parse_target(const struct value_input *input, void *value, struct failure *failure)
{
    struct target_conf *target = value;
    const char *text = input->word->text;
    // `file:80` is a host and its port.
    if (strncasecmp(text, "file:", 5) == 0 &&
        (!text[5] || text[5 + strspn(text + 5, "0123456789")]))
        return parse_file_target(input, target, failure);
    if (!strpbrk(text, ":/"))
        return name_type.parse(input, &target->name, failure);
    struct arena *arena = input->loader->kept;
    struct address_spec *address = arena_take(arena, sizeof(*address));
    int result =
        address ? parse_server_or_service(input, address, failure) : failure_out_of_memory(failure);
    if (result < 0)
        return result;
    target->address = address;
    return value_keep(arena_string(arena, address_spec_text(address).text), &target->name, failure);
}

static void print_target(const struct field *field UNUSED, const void *value, struct text *out)
{
    spell_word(out, ((const struct target_conf *)value)->name);
}

const struct value_type target_type = {"an upstream's name or an address", parse_target,
                                       print_target, false};

static int parse_ip(const char *text, struct endpoint *endpoint)
{
    struct cidr cidr;
    if (strchr(text, '/') || cidr_parse(text, &cidr) < 0)
        return -EINVAL;
    struct address address = address_wildcard(AF_INET6, 0);
    memcpy(&address.v6.sin6_addr, cidr.ip, sizeof(cidr.ip));
    *endpoint = endpoint_of(&address);
    return 0;
}

static int parse_source(const struct value_input *input, void *value, struct failure *failure)
{
    if (!spell_is_keyword(input->word->text, input->word->length, "client") &&
        parse_ip(input->word->text, value) < 0)
        return failure_set(failure, -EINVAL,
                           "write an IP address of this machine, with no port, or client");
    return 0;
}

static void print_source(const struct field *field UNUSED, const void *value, struct text *out)
{
    bool is_client = ((const struct endpoint *)value)->family == AF_UNSPEC;
    text_add(out, is_client ? "client" : endpoint_ip_text(value).text);
}

const struct value_type source_type = {"an IP address", parse_source, print_source, false};

static int parse_resolver(const struct value_input *input, void *value, struct failure *failure)
{
    struct endpoint *endpoint = value;
    if (parse_ip(input->word->text, endpoint) == 0) {
        endpoint->port = DNS_PORT;
        return 0;
    }
    struct address_spec spec;
    if (address_spec_parse(input->word->text, NULL, &spec, failure) < 0 || spec.kind != ADDRESS_IP)
        return failure_set(failure, -EINVAL, "write a name server's IP address, or IP:PORT");
    *endpoint = endpoint_of(&spec.address);
    return 0;
}

static void print_resolver(const struct field *field UNUSED, const void *value, struct text *out)
{
    text_add(out, endpoint_text(value).text);
}

const struct value_type resolver_type = {"an IP address", parse_resolver, print_resolver, false};

static int parse_host(const struct value_input *input, void *value, struct failure *failure)
{
    struct arena *arena = input->loader->kept;
    struct endpoint ip;
    if (parse_ip(input->word->text, &ip) == 0)
        return value_keep(arena_string(arena, endpoint_ip_text(&ip).text), value, failure);
    int result = host_name_check(input->word->text, failure);
    return result < 0 ? result : value_keep(arena_string(arena, input->word->text), value, failure);
}

const struct value_type host_type = {"a host name", parse_host, value_print_string, false};
