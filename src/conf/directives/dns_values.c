// The types of value that only `check dns` uses.
#include "conf/directives/values.h"

#include <errno.h>
#include <strings.h>

#include "spliced/wire/dns_message.h"

static const struct {
    const char *name;
    uint16_t code;
} record_types[] = {{"A", 1},      {"AAAA", 28}, {"CAA", 257},  {"CNAME", 5}, {"DNSKEY", 48},
                    {"HTTPS", 65}, {"MX", 15},   {"NAPTR", 35}, {"NS", 2},    {"PTR", 12},
                    {"SOA", 6},    {"SRV", 33},  {"TXT", 16}};

static int check_domain(const char *name, struct failure *failure)
{
    if (strcmp(name, ".") == 0)
        return 0;
    if (name[strspn(name, "0123456789.")] == '\0' || strchr(name, ':'))
        return failure_set(failure, -EINVAL,
                           "write the name to ask for, such as example.com, not an address");
    int result = host_name_check(name, failure);
    if (result == 0 && dns_message_make_query(&(struct dns_query_message){0}, 0, name, 0) < 0)
        return failure_set(failure, -EINVAL, "it is too long for a DNS query");
    return result;
}

static int parse_domain(const struct value_input *input, void *value, struct failure *failure)
{
    const char *name = input->word->text;
    int result = check_domain(name, failure);
    return result < 0 ? result
                      : value_keep(arena_string(input->loader->kept, name), value, failure);
}

const struct value_type domain_type = {"a name to ask for, such as example.com", parse_domain,
                                       value_print_string, false};

static int parse_record_type(const struct value_input *input, void *value, struct failure *failure)
{
    AUTO_TEXT struct text known = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(record_types); i++) {
        if (strcasecmp(input->word->text, record_types[i].name) == 0) {
            *(uint16_t *)value = record_types[i].code;
            return 0;
        }
    }
    for (size_t i = 0; i < ARRAY_LENGTH(record_types); i++)
        text_printf(&known, " %s", record_types[i].name);
    return failure_set(failure, -EINVAL, "write one of%s", text_string(&known));
}

static void print_record_type(const struct field *field UNUSED, const void *value, struct text *out)
{
    for (size_t i = 0; i < ARRAY_LENGTH(record_types); i++)
        if (record_types[i].code == *(const uint16_t *)value)
            text_add(out, record_types[i].name);
}

const struct value_type record_type_type = {"a record type, such as A", parse_record_type,
                                            print_record_type, false};
