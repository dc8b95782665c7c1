// The types of value that only `balance`, `send-proxy` and `check` use.
#include "conf/directives/values.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "conf/syntax/arguments.h"
#include "conf/syntax/spelling.h"
#include "spliced/wire/proxy_header.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static const char *const balances[] = {
    "round-robin", "least-connections", "random", "first", "single", "hash", NULL};
static const char *const hash_keys[] = {"client", "sni", NULL};

const char *balance_words(enum balance balance)
{
    if (balance == BALANCE_HASH_SNI)
        return "hash sni";
    return balance == BALANCE_HASH_CLIENT ? "hash client" : balances[balance];
}

static int parse_among(const struct value_input *input, struct word *word,
                       const char *const *choices, unsigned *index, struct failure *failure)
{
    struct field field = {.size = sizeof(*index), .type = &choice_type, .choices = choices};
    struct value_input choice = {input->loader, &field, word, input->folder, NULL};
    return choice_type.parse(&choice, index, failure);
}

static int parse_balance(const struct value_input *input, void *value, struct failure *failure)
{
    enum balance *balance = value;
    struct arguments *rest = input->rest;
    int result = parse_among(input, input->word, balances, balance, failure);
    if (result < 0 || *balance != BALANCE_HASH_CLIENT || !rest || rest->next == rest->end)
        return result;
    enum balance key = 0;
    result = parse_among(input, rest->next++, hash_keys, &key, failure);
    *balance += key;
    return result < 0 ? failure_set(failure, result, "only \"client\" or \"sni\" may follow it")
                      : 0;
}

static void print_balance(const struct field *field UNUSED, const void *value, struct text *out)
{
    text_add(out, balance_words(*(const enum balance *)value));
}

const struct value_type balance_type = {"a method, such as least-connections", parse_balance,
                                        print_balance, false};

static const char *const proxy_versions[] = {"off", "v1", "v2", NULL};

// In the order of the bits of enum proxy_tlvs.
static const char *const tlv_names[] = {"authority", "alpn", "ssl", "passed", "none", NULL};

static int parse_tlvs(const struct value_input *input, const char *list, unsigned *tlvs,
                      struct failure *failure)
{
    char *rest = arena_string(&input->loader->statement, list);
    if (!rest)
        return failure_out_of_memory(failure);
    for (const char *name; (name = strsep(&rest, ","));) {
        unsigned bit = 0;
        while (tlv_names[bit] && !spell_is_keyword(name, strlen(name), tlv_names[bit]))
            bit++;
        *tlvs |= 1U << bit;
        if (!tlv_names[bit] || (*tlvs & PROXY_TLVS_NONE && *tlvs != PROXY_TLVS_NONE))
            return failure_set(failure, -EINVAL,
                               "tlvs= takes none, or any of authority, alpn, ssl and passed with "
                               "commas between them and no spaces");
    }
    return 0;
}

static int parse_proxy_option(const struct value_input *input, const struct word *word,
                              struct upstream_conf *upstream, struct failure *failure)
{
    bool is_v2 = upstream->send_proxy == PROXY_V2;
    if (!upstream->sends_proxy_once && spell_is_keyword(word->text, word->length, "once")) {
        upstream->sends_proxy_once = is_v2;
        return is_v2 ? 0 : failure_set(failure, -EINVAL, "\"once\" is for UDP, which needs v2");
    }
    if (upstream->proxy_tlvs || strncasecmp(word->text, "tlvs=", strlen("tlvs=")) != 0)
        return failure_set(failure, -EINVAL,
                           "after the version, \"send-proxy\" takes only \"once\" and one tlvs=");
    return is_v2 ? parse_tlvs(input, word->text + strlen("tlvs="), &upstream->proxy_tlvs, failure)
                 : failure_set(failure, -EINVAL, "tlvs= needs v2");
}

static int parse_send_proxy(const struct value_input *input, void *value, struct failure *failure)
{
    struct upstream_conf *upstream = CONTAINER_OF(value, struct upstream_conf, send_proxy);
    struct arguments *rest = input->rest;
    unsigned version = PROXY_OFF;
    int result = parse_among(input, input->word, proxy_versions, &version, failure);
    upstream->send_proxy = version;
    while (result == 0 && rest && rest->next != rest->end &&
           (rest->next->key_length ||
            spell_is_keyword(rest->next->text, rest->next->length, "once"))) {
        const struct word *word = rest->next++;
        result = parse_proxy_option(input, word, upstream, failure);
        // Our caller would blame the version.
        if (result == -EINVAL && !rest->is_abandoned) {
            loader_error(input->loader, word->location, "%s", failure->message);
            rest->is_abandoned = true;
        }
    }
    return result;
}

static void print_send_proxy(const struct field *field UNUSED, const void *value, struct text *out)
{
    const struct upstream_conf *upstream = CONTAINER_OF(value, struct upstream_conf, send_proxy);
    text_printf(out, "%s%s", proxy_versions[upstream->send_proxy],
                upstream->sends_proxy_once ? " once" : "");
    const char *before = " tlvs=";
    for (unsigned bit = 0; tlv_names[bit]; bit++) {
        if (upstream->proxy_tlvs & 1U << bit) {
            text_printf(out, "%s%s", before, tlv_names[bit]);
            before = ",";
        }
    }
}

const struct value_type send_proxy_type = {"off, v1 or v2", parse_send_proxy, print_send_proxy,
                                           false};

static int parse_bytes(const struct value_input *input, void *value, struct failure *failure)
{
    struct bytes *bytes = value;
    bytes->length = input->word->length;
    return value_keep(arena_copy(input->loader->kept, input->word->text, bytes->length),
                      &bytes->data, failure);
}

static void print_bytes(const struct field *field UNUSED, const void *value, struct text *out)
{
    const struct bytes *bytes = value;
    text_add(out, "\"");
    spell_escaped(out, bytes->data, bytes->length, "\\\"$");
    text_add(out, "\"");
}

const struct value_type bytes_type = {"a string in quotes", parse_bytes, print_bytes, false};

static int parse_argument(const struct value_input *input, void *value, struct failure *failure)
{
    return value_keep(arena_string(input->loader->kept, input->word->text), value, failure);
}

const struct value_type argument_type = {"an argument", parse_argument, value_print_string, false};

static bool is_program(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & 0111);
}

// A bare name is looked for beside the conf, and then on the PATH.
static int parse_program(const struct value_input *input, void *value, struct failure *failure)
{
    const char **path = value;
    const char *name = input->word->text;
    struct arena *arena = input->loader->kept;
    const char *folders = getenv("PATH");
    if (!folders)
        folders = DEFAULT_PATH;
    *path = path_absolute(arena, input->folder, name);
    if (is_program(*path))
        return value_keep(value_path(input, 0, arena), path, failure);
    while (!is_program(*path) && !strchr(name, '/') && *folders) {
        int length = (int)strcspn(folders, ":");
        if (folders[0] == '/')
            *path = arena_printf(arena, "%.*s/%s", length, folders, name);
        folders += length + (folders[length] == ':');
    }
    if (is_program(*path))
        return 0;
    return failure_set(failure, -ENOENT, "there is no such program, or it is not executable%s",
                       strchr(name, ' ') ? "; no shell is used, so write each argument as a word"
                                         : "");
}

const struct value_type program_type = {"a program", parse_program, value_print_string, false};

static int parse_http_word(const struct value_input *input, void *value, struct failure *failure)
{
    for (const char *at = input->word->text; *at; at++)
        if (!isgraph((unsigned char)*at))
            return failure_set(failure, -EINVAL, "write only printable ASCII, with no spaces");
    return parse_argument(input, value, failure);
}

const struct value_type http_word_type = {"a word", parse_http_word, value_print_string, false};

static int parse_http_path(const struct value_input *input, void *value, struct failure *failure)
{
    if (input->word->text[0] != '/' && strcmp(input->word->text, "*") != 0)
        return failure_set(
            failure, -EINVAL,
            "it must start with /; set the method with method= and the host with host=");
    return parse_http_word(input, value, failure);
}

const struct value_type http_path_type = {"a path, such as /health", parse_http_path,
                                          value_print_string, false};

static int parse_http_header(const struct value_input *input, void *value, struct failure *failure)
{
    const char *text = input->word->text;
    size_t name_length = strcspn(text, ": ");
    if (name_length == 0 || text[name_length] != ':' || !text_is_printable(text))
        return failure_set(failure, -EINVAL, "write one line, as in header=\"Name: value\"");
    if (strncasecmp(text, "host:", 5) == 0)
        return failure_set(failure, -EINVAL, "set the Host header with host=");
    return parse_argument(input, value, failure);
}

const struct value_type http_header_type = {"a header", parse_http_header, value_print_string,
                                            false};

// Reads a three-digit HTTP status. Returns 0 if there is none.
static unsigned read_status(const char **cursor)
{
    if (strspn(*cursor, "0123456789") != 3)
        return 0;
    unsigned status = (unsigned)strtoul(*cursor, NULL, 10);
    *cursor += 3;
    return status >= 100 && status < HTTP_STATUS_END ? status : 0;
}

static int parse_status_set(const struct value_input *input, void *value, struct failure *failure)
{
    struct status_set *set = value;
    const char *at = input->word->text;
    do {
        unsigned first = read_status(&at);
        unsigned last = first;
        if (*at == '-') {
            at++;
            last = read_status(&at);
        }
        if (first == 0 || last < first || (*at && *at != ','))
            return failure_set(failure, -EINVAL,
                               "write statuses and ranges from 100 to 599, as in 200-299,429");
        for (unsigned status = first; status <= last; status++)
            set->bits[status / 8] |= (uint8_t)(1U << status % 8);
    } while (*at++ == ',');
    return 0;
}

static void print_status_set(const struct field *field UNUSED, const void *value, struct text *out)
{
    const char *separator = "";
    for (unsigned status = 1; status < HTTP_STATUS_END; status++) {
        if (!status_set_has(value, status))
            continue;
        if (!status_set_has(value, status - 1))
            text_printf(out, "%s%u", separator, status);
        else if (!status_set_has(value, status + 1))
            text_printf(out, "-%u", status);
        separator = ",";
    }
}

const struct value_type status_set_type = {"statuses, such as 200-299", parse_status_set,
                                           print_status_set, false};
