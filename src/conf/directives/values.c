#include "conf/directives/values.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/syntax/spelling.h"
#include "spliced/base/control_path.h"
#include "spliced/base/syslog_target.h"
#include "spliced/base/units.h"

#define DIGITS "0123456789"
#define ONE_PERCENT (SAMPLE_ALL / 100)

static bool is_in_range(const struct field *field, uint64_t value)
{
    return value >= field->min && (!field->max || value <= field->max);
}

static int parse_number(const struct value_input *input, void *value, struct failure *failure)
{
    const struct field *field = input->field;
    const struct word *word = input->word;
    uint64_t number = 0;
    bool is_zero_word =
        field->zero_word && spell_is_keyword(word->text, word->length, field->zero_word);
    if (!is_zero_word && (number_parse(word->text, field->max, &number) < 0 || number < field->min))
        return failure_set(failure, -EINVAL,
                           "write %s%sa whole number from %" PRIu64 " to %" PRIu64,
                           field->zero_word ? field->zero_word : "", field->zero_word ? " or " : "",
                           field->min, field->max);
    field_store(field, value, number);
    return 0;
}

static void print_number(const struct field *field, const void *value, struct text *out)
{
    uint64_t number = field_load(field, value);
    if (number == 0 && field->zero_word)
        text_add(out, field->zero_word);
    else
        text_printf(out, "%" PRIu64, number);
}

const struct value_type number_type = {"a number", parse_number, print_number, false};

static int parse_size(const struct value_input *input, void *value, struct failure *failure)
{
    const struct field *field = input->field;
    int result = size_parse(input->word->text, value);
    if (result == -EINVAL)
        return failure_set(failure, result, "write a size, such as 64k, 1.5m or 2g");
    if (result < 0 || !is_in_range(field, *(uint64_t *)value))
        return failure_set(failure, -ERANGE, "it must be from %s to %s", size_text(field->min).text,
                           size_text(field->max).text);
    return 0;
}

static void print_size(const struct field *field UNUSED, const void *value, struct text *out)
{
    text_add(out, size_text(*(const uint64_t *)value).text);
}

const struct value_type size_type = {"a size, such as 64k", parse_size, print_size, true};

static int parse_duration(const struct value_input *input, void *value, struct failure *failure)
{
    const struct field *field = input->field;
    const char *text = input->word->text;
    nanoseconds *duration = value;
    int result = duration_parse(text, duration);
    if (result == -EINVAL && *text && !text[strspn(text, DIGITS ".")])
        return failure_set(failure, result,
                           "a duration needs a unit (ms, s, m, h or d), as in 30s; or write off");
    if (result == -EINVAL)
        return failure_set(failure, result, "write a duration, such as 250ms, 5s or 1h30m, or off");
    if (result < 0 || (*duration != DURATION_OFF && !is_in_range(field, (uint64_t)*duration)))
        return failure_set(failure, -ERANGE, "it must be from %s to %s, or off",
                           duration_text((nanoseconds)field->min).text,
                           field->max ? duration_text((nanoseconds)field->max).text : "3650d");
    return 0;
}

static void print_duration(const struct field *field UNUSED, const void *value, struct text *out)
{
    text_add(out, duration_text(*(const nanoseconds *)value).text);
}

const struct value_type duration_type = {"a duration, such as 5s", parse_duration, print_duration,
                                         true};

static int parse_percent(const struct value_input *input, void *value, struct failure *failure)
{
    const char *at = input->word->text;
    bool has_digit = false;
    uint64_t share = 0;
    for (; *at >= '0' && *at <= '9' && share <= SAMPLE_ALL; at++, has_digit = true)
        share = share * 10 + (uint64_t)(*at - '0') * ONE_PERCENT;
    if (*at == '.') {
        at++;
        for (uint64_t worth = ONE_PERCENT / 10; *at >= '0' && *at <= (worth ? '9' : '0');
             at++, worth /= 10, has_digit = true)
            share += (uint64_t)(*at - '0') * worth;
    }
    if (!has_digit || strcmp(at, "%") != 0 || share > SAMPLE_ALL)
        return failure_set(
            failure, -EINVAL,
            "write a percentage from 0%% to 100%%, with the %% sign and at most four decimals");
    *(unsigned *)value = (unsigned)share;
    return 0;
}

static void print_percent(const struct field *field UNUSED, const void *value, struct text *out)
{
    unsigned share = *(const unsigned *)value;
    text_printf(out, "%u%s", share / ONE_PERCENT, share % ONE_PERCENT ? "." : "");
    for (unsigned worth = ONE_PERCENT; share % worth; worth /= 10)
        text_printf(out, "%u", share % worth * 10 / worth);
    text_add(out, "%");
}

const struct value_type percent_type = {"a percentage, such as 1%", parse_percent, print_percent,
                                        true};

static int parse_choice(const struct value_input *input, void *value, struct failure *failure)
{
    const struct field *field = input->field;
    const struct word *word = input->word;
    struct nearest nearest = {.typed = word->text, .length = word->length};
    for (size_t i = 0; field->choices[i]; i++) {
        if (spell_is_keyword(word->text, word->length, field->choices[i])) {
            field_store(field, value, i);
            return 0;
        }
        nearest_offer(&nearest, field->choices[i]);
    }
    // Two letters are too few to guess from: "no" is not a typo for "on".
    if (nearest.best && !word->secret && word->length > 2)
        return failure_set(failure, -EINVAL, "write %s; did you mean \"%s\"?",
                           field_wanted(field).text, nearest.best);
    return failure_set(failure, -EINVAL, "write %s", field_wanted(field).text);
}

static void print_choice(const struct field *field, const void *value, struct text *out)
{
    text_add(out, field->choices[field_load(field, value)]);
}

const struct value_type choice_type = {"a keyword", parse_choice, print_choice, false};

int value_keep(const char *string, const char **value, struct failure *failure)
{
    *value = string;
    return string ? 0 : failure_out_of_memory(failure);
}

static int parse_name(const struct value_input *input, void *value, struct failure *failure)
{
    const struct word *word = input->word;
    if (!text_is_printable(word->text))
        return failure_set(failure, -EINVAL,
                           "a name must be UTF-8 text with no control characters");
    return value_keep(arena_string(input->loader->kept, word->text), value, failure);
}

void value_print_string(const struct field *field UNUSED, const void *value, struct text *out)
{
    spell_word(out, *(const char *const *)value);
}

const struct value_type name_type = {"a name", parse_name, value_print_string, false};

static int parse_upstream_name(const struct value_input *input, void *value,
                               struct failure *failure)
{
    if (strpbrk(input->word->text, ":/"))
        return failure_set(failure, -EINVAL,
                           "it must not contain ':' or '/', or it would look like an address");
    return parse_name(input, value, failure);
}

const struct value_type upstream_name_type = {"a name", parse_upstream_name, value_print_string,
                                              false};

const char *value_path(const struct value_input *input, size_t start, struct arena *arena)
{
    struct loader *loader = input->loader;
    struct word *word = input->word;
    // The printed conf must name the same file from any folder, so put the folder before a relative
    // secret. That is impossible if the prefix, such as `unix:`, also comes from the secret.
    if (word->secret && word->text[start] != '/' && strncmp(word->secret, word->text, start) == 0) {
        AUTO_TEXT struct text folder = {0};
        spell_escaped(&folder, input->folder, strlen(input->folder), "\\\"$");
        const char *secret = arena_printf(&loader->statement, "%.*s%s/%s", (int)start, word->text,
                                          text_string(&folder), word->secret + start);
        if (folder.failed)
            loader_out_of_memory(loader);
        if (secret)
            word->secret = secret;
    }
    return path_absolute(arena, input->folder, word->text + start);
}

// These words are valid file names, but the operator most likely meant something else.
static void warn_of_keyword(const struct value_input *input, const char *advice)
{
    static const char *const keywords[] = {"none",     "no",      "false",  "null",    "disable",
                                           "disabled", "off",     "on",     "yes",     "true",
                                           "auto",     "default", "enable", "enabled", "stdout",
                                           "stderr",   "console", "syslog", "journal", "journald"};
    const struct word *word = input->word;
    // nginx has `syslog:server=...`.
    size_t length = strcspn(word->text, ":");
    for (size_t i = 0; i < ARRAY_LENGTH(keywords) && !word->secret; i++)
        if (spell_is_keyword(word->text, length, keywords[i]))
            loader_warn(input->loader, word->location,
                        "%s is not a keyword here, so it is used as a file name; %s",
                        loader_quote(input->loader, word->text, NULL).text, advice);
}

static int parse_path(const struct value_input *input, void *value, struct failure *failure)
{
    if (strncmp(input->word->text, "~/", 2) == 0)
        return failure_set(failure, -EINVAL, "~ is not expanded; write ${HOME}");
    const char *path = value_path(input, 0, input->loader->kept);
    if (path && strlen(path) >= PATH_MAX)
        return failure_set(failure, -ENAMETOOLONG, "a path can be at most %d bytes long",
                           PATH_MAX - 1);
    return value_keep(path, value, failure);
}

const struct value_type path_type = {"a path", parse_path, value_print_string, false};

static int parse_pid_path(const struct value_input *input, void *value, struct failure *failure)
{
    warn_of_keyword(input, "to have no pid file, leave the line out");
    return parse_path(input, value, failure);
}

const struct value_type pid_path_type = {"a path", parse_pid_path, value_print_string, false};

static int parse_mirror_path(const struct value_input *input, void *value, struct failure *failure)
{
    warn_of_keyword(input, "write \"mirror stdout\" or a path, or leave the line out");
    return parse_path(input, value, failure);
}

const struct value_type mirror_path_type = {"a path", parse_mirror_path, value_print_string, false};

// The TLS layer's errors can hide a secret only if they quote it whole and unchanged. So check here
// that the file exists, and register the absolute path as a secret.
static int parse_pem_path(const struct value_input *input, void *value, struct failure *failure)
{
    int result = parse_path(input, value, failure);
    const char *path = *(const char **)value;
    if (result < 0 || !path || !input->word->secret)
        return result;
    if (stat(path, &(struct stat){0}) < 0)
        return failure_set(failure, -errno, "%s; write the file's path, not its contents",
                           error_text(errno));
    loader_keep_secret(input->loader, path, strlen(path));
    return 0;
}

const struct value_type pem_path_type = {"a path", parse_pem_path, value_print_string, false};

static bool take_keyword(const struct value_input *input, const char *keyword, void *value)
{
    bool matches = spell_is_keyword(input->word->text, input->word->length, keyword);
    if (matches)
        *(const char **)value = keyword;
    return matches;
}

static int parse_control_path(const struct value_input *input, void *value, struct failure *failure)
{
    if (take_keyword(input, "off", value))
        return 0;
    if (strncasecmp(input->word->text, "unix:", 5) == 0)
        return failure_set(failure, -EINVAL, "write the path alone, with no unix:");
    warn_of_keyword(input,
                    "write \"control off\" for no socket, or leave the line out for the default");
    struct address address;
    int result = parse_path(input, value, failure);
    return result < 0 ? result : control_address(*(const char **)value, &address, failure);
}

const struct value_type control_path_type = {"a path or off", parse_control_path,
                                             value_print_string, false};

static bool has_syslog_prefix(const struct value_input *input)
{
    return strncmp(input->word->text, SYSLOG_PREFIX, strlen(SYSLOG_PREFIX)) == 0;
}

static int parse_syslog(const struct value_input *input, void *value, struct failure *failure)
{
    const char *word = input->word->text;
    struct address address;
    int result = syslog_address_parse(word + strlen(SYSLOG_PREFIX), &address, failure);
    return result < 0 ? result
                      : value_keep(arena_printf(input->loader->kept, "%s", word), value, failure);
}

static int parse_log_target(const struct value_input *input, void *value, struct failure *failure)
{
    if (take_keyword(input, "stderr", value))
        return 0;
    if (has_syslog_prefix(input))
        return parse_syslog(input, value, failure);
    return failure_set(failure, -EINVAL,
                       "write stderr, syslog:local or syslog:IP:PORT; for a line about each "
                       "connection, use access-log");
}

const struct value_type log_target_type = {"stderr or syslog:TARGET", parse_log_target,
                                           value_print_string, false};

static int parse_log_path(const struct value_input *input, void *value, struct failure *failure)
{
    if (take_keyword(input, "off", value) || take_keyword(input, "stdout", value))
        return 0;
    // nginx's form has always been a file name with a warning, and such a conf must still load.
    bool is_nginx_form = strstr(input->word->text, "server=") != NULL;
    if (has_syslog_prefix(input) && !is_nginx_form)
        return parse_syslog(input, value, failure);
    if (take_keyword(input, "on", value) || take_keyword(input, "stderr", value) ||
        take_keyword(input, "-", value))
        return failure_set(failure, -EINVAL,
                           "write a path, stdout or off; for standard error, write /dev/stderr");
    warn_of_keyword(input, "write \"access-log off\" for no log, or \"access-log stdout\" for the "
                           "console or the journal, or \"access-log syslog:local\"");
    return parse_path(input, value, failure);
}

const struct value_type log_path_type = {"a path, stdout or off", parse_log_path,
                                         value_print_string, false};

static int parse_user(const struct value_input *input, void *value, struct failure *failure)
{
    struct passwd entry;
    struct passwd *found = NULL;
    char strings[16 * KIB];
    if (getpwnam_r(input->word->text, &entry, strings, sizeof(strings), &found) == 0 && !found)
        return failure_set(failure, -ENOENT, "this machine has no user of that name");
    return parse_name(input, value, failure);
}

const struct value_type user_type = {"a user's name", parse_user, value_print_string, false};
