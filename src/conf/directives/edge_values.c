// The types of value that rules, routes, limits and TLS use.
#include "conf/directives/values.h"

#include <ctype.h>
#include <errno.h>

#include "conf/syntax/spelling.h"

#define MAX_PROTOCOL_LENGTH 255
#define MAX_PREFIX_LENGTH 1024

static int parse_sni_pattern(const struct value_input *input, void *value, struct failure *failure)
{
    struct server_name_text pattern;
    if (server_name_pattern_parse(input->word->text, &pattern) < 0)
        return failure_set(failure, -EINVAL,
                           "write a host name in ASCII, as in db.example.com or *.example.com%s",
                           strchr(input->word->text, ':') ? ", with no port" : "");
    return value_keep(arena_string(input->loader->kept, pattern.text), value, failure);
}

const struct value_type sni_pattern_type = {"a name or pattern", parse_sni_pattern,
                                            value_print_string, false};

// As in 0x1603, or 0x16,0x03.
static bool looks_like_hex(const char *text)
{
    return strncasecmp(text, "0x", 2) == 0 && isxdigit((unsigned char)text[2]) &&
           !text[strspn(text, "0123456789abcdefABCDEFxX ,:")];
}

static int parse_prefix(const struct value_input *input, void *value, struct failure *failure)
{
    if (input->word->length == 0 || input->word->length > MAX_PREFIX_LENGTH)
        return failure_set(failure, -EINVAL, "write from 1 to %d bytes", MAX_PREFIX_LENGTH);
    if (looks_like_hex(input->word->text))
        loader_warn(input->loader, input->word->location,
                    "prefix= takes text, so this matches the characters \"0x\" and not bytes in "
                    "hex; write bytes as in prefix=\"\\x16\\x03\"");
    return bytes_type.parse(input, value, failure);
}

static void print_prefix(const struct field *field, const void *value, struct text *out)
{
    bytes_type.print(field, value, out);
}

const struct value_type prefix_type = {"a string in quotes", parse_prefix, print_prefix, false};

static int parse_protocol_name(const struct value_input *input, void *value,
                               struct failure *failure)
{
    if (input->word->length > MAX_PROTOCOL_LENGTH || strchr(input->word->text, ','))
        return failure_set(failure, -EINVAL,
                           "write one protocol, such as h2; use a route for each");
    return bytes_type.parse(input, value, failure);
}

static void print_protocol_name(const struct field *field UNUSED, const void *value,
                                struct text *out)
{
    spell_word(out, ((const struct bytes *)value)->data);
}

const struct value_type alpn_type = {"a protocol, such as h2", parse_protocol_name,
                                     print_protocol_name, false};

// In wire format a length byte precedes each name. It overwrites the comma before the name.
static int parse_alpn_list(const struct value_input *input, void *value, struct failure *failure)
{
    char *list = arena_printf(input->loader->kept, ",%s", input->word->text);
    if (!list)
        return failure_out_of_memory(failure);
    for (char *at = list; *at;) {
        size_t length = strcspn(at + 1, ",");
        if (length == 0 || length > MAX_PROTOCOL_LENGTH)
            return failure_set(failure, -EINVAL,
                               "write protocols with commas and no spaces, as in h2,http/1.1");
        *at = (char)length;
        at += length + 1;
    }
    *(struct bytes *)value = (struct bytes){list, input->word->length + 1};
    return 0;
}

static void print_alpn_list(const struct field *field UNUSED, const void *value, struct text *out)
{
    struct bytes list = *(const struct bytes *)value;
    AUTO_TEXT struct text word = {0};
    for (struct bytes name; (name = alpn_list_next(&list)).length;)
        text_printf(&word, "%s%.*s", word.length ? "," : "", (int)name.length, name.data);
    spell_word(out, text_string(&word));
    out->failed |= word.failed;
}

const struct value_type alpn_list_type = {"protocols, such as h2,http/1.1", parse_alpn_list,
                                          print_alpn_list, false};

static int parse_client_set(const struct value_input *input, void *value, struct failure *failure)
{
    struct client_set *clients = value;
    const struct word *word = input->word;
    clients->is_all = spell_is_keyword(word->text, word->length, "all");
    if (strncasecmp(word->text, "file:", 5) == 0 && word->text[5])
        return value_keep(value_path(input, strlen("file:"), input->loader->kept), &clients->path,
                          failure);
    if (clients->is_all || cidr_parse(word->text, &clients->network) == 0)
        return 0;
    return failure_set(
        failure, -EINVAL,
        "write networks such as 10.0.0.0/8 with spaces between them, or all, or file:PATH");
}

static void print_client_set(const struct field *field UNUSED, const void *value, struct text *out)
{
    const struct client_set *clients = value;
    if (clients->path) {
        text_add(out, "file:");
        spell_word(out, clients->path);
    } else {
        text_add(out, clients->is_all ? "all" : cidr_text(&clients->network).text);
    }
}

const struct value_type client_set_type = {"a network, all or file:PATH", parse_client_set,
                                           print_client_set, false};

static int parse_source_list(const struct value_input *input, void *value, struct failure *failure)
{
    struct source_list *list = value;
    char *rest = arena_string(&input->loader->statement, input->word->text);
    for (char *word; (word = strsep(&rest, ","));) {
        if (spell_is_keyword(word, strlen(word), "unix")) {
            list->has_unix = true;
            continue;
        }
        struct cidr *network =
            arena_append(input->loader->kept, &list->networks, &list->count, sizeof(*network));
        if (!network)
            return failure_out_of_memory(failure);
        if (cidr_parse(word, network) < 0)
            return failure_set(failure, -EINVAL,
                               "write networks, or unix, with commas and no spaces between them");
    }
    return 0;
}

static void print_source_list(const struct field *field UNUSED, const void *value, struct text *out)
{
    const struct source_list *list = value;
    for (size_t i = 0; i < list->count; i++)
        text_printf(out, "%s%s", i ? "," : "", cidr_text(&list->networks[i]).text);
    if (list->has_unix)
        text_add(out, list->count ? ",unix" : "unix");
}

const struct value_type source_list_type = {"networks, such as 10.0.0.0/8,fd00::/8",
                                            parse_source_list, print_source_list, false};

// Parses the text before "/s" with the type `inner`.
static int parse_per_second(const struct value_input *input, const struct value_type *inner,
                            void *value, struct failure *failure)
{
    const char *text = input->word->text;
    size_t length = strlen(text);
    if (length < 3 || strcasecmp(text + length - 2, "/s") != 0)
        return failure_set(failure, -EINVAL, "write %s", input->field->type->noun);
    struct word amount = {.length = length - 2};
    amount.text = arena_copy(&input->loader->statement, text, amount.length);
    struct value_input shortened = *input;
    shortened.word = &amount;
    return amount.text ? inner->parse(&shortened, value, failure) : failure_out_of_memory(failure);
}

static int parse_rate(const struct value_input *input, void *value, struct failure *failure)
{
    return parse_per_second(input, &number_type, value, failure);
}

static void print_rate(const struct field *field, const void *value, struct text *out)
{
    number_type.print(field, value, out);
    text_add(out, "/s");
}

const struct value_type rate_type = {"a number per second, such as 20/s", parse_rate, print_rate,
                                     false};

static int parse_bandwidth(const struct value_input *input, void *value, struct failure *failure)
{
    static const char *const bits[] = {"Kb/", "Mb/", "Gb/", "bit", "bps"};
    for (size_t i = 0; i < ARRAY_LENGTH(bits); i++)
        if (strstr(input->word->text, bits[i]))
            return failure_set(failure, -EINVAL,
                               "write bytes per second, not bits: 80Mbit/s is about 10m/s");
    return parse_per_second(input, &size_type, value, failure);
}

static void print_bandwidth(const struct field *field, const void *value, struct text *out)
{
    size_type.print(field, value, out);
    text_add(out, "/s");
}

const struct value_type bandwidth_type = {"bytes per second, such as 10m/s", parse_bandwidth,
                                          print_bandwidth, true};
