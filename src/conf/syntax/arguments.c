#include "conf/syntax/arguments.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "conf/syntax/foreign.h"
#include "conf/syntax/spelling.h"

// Reports an error, and suppresses further errors in the statement.
#define abandon(arguments, ...)                                                                    \
    ((arguments)->is_abandoned ? (void)0 : loader_error((arguments)->loader, __VA_ARGS__),         \
     (void)((arguments)->is_abandoned = true))

static struct phrase quote(const struct arguments *arguments, const struct word *word)
{
    return loader_quote(arguments->loader, word->text, word->secret);
}

static bool has_more(const struct arguments *arguments)
{
    return arguments->next < arguments->end;
}

int field_check_unique(struct loader *loader, const struct field *field, const void *item,
                       struct conf_location location)
{
    const struct conf_given *first = field->repeats ? NULL : item_note(item, field);
    if (!first || first->is_bad)
        return 0;
    loader_error(loader, location, "duplicate \"%s\"; the first is at %s", field->name,
                 loader_location(loader, first->location).text);
    return -EEXIST;
}

// Reports a space between a number and its unit, as in `5 s`, and then returns -EINVAL.
static int reject_detached_unit(struct arguments *arguments, const struct value_input *input,
                                void *value)
{
    const struct word *number = input->word;
    const struct word *unit = arguments->next;
    if (!input->field->type->has_unit || !has_more(arguments) || number->secret || unit->secret ||
        number->text[strspn(number->text, "0123456789.")] || isdigit((unsigned char)unit->text[0]))
        return 0;
    struct word joined = {
        .text = arena_printf(&arguments->loader->statement, "%s%s", number->text, unit->text)};
    struct value_input retry = *input;
    retry.word = &joined;
    struct failure failure;
    if (!joined.text || input->field->type->parse(&retry, value, &failure) == -EINVAL)
        return 0;
    if (!arguments->is_abandoned)
        loader_error(arguments->loader, number->location, "write %s, with no space before the unit",
                     quote(arguments, &joined).text);
    arguments->next++;
    return -EINVAL;
}

// HAProxy's `server NAME ADDRESS`. `address` is the word after the name.
static bool is_named_server(const struct arguments *arguments, const struct word *address)
{
    return strcmp(arguments->directive, "server") == 0 && address < arguments->end &&
           !address->key_length && !address->secret && strpbrk(address->text, ":./");
}

// The operator never types the name of a positional word, so its directive comes first, as in
// "bind address".
static struct phrase field_label(const struct arguments *arguments, const struct field *field)
{
    struct phrase label;
    bool is_positional = field->role == FIELD_WORD;
    snprintf(label.text, sizeof(label.text), "%s%s%s", is_positional ? arguments->directive : "",
             is_positional ? " " : "", field->name);
    return label;
}

static void report_bad_value(struct arguments *arguments, const struct field *field,
                             const struct word *word, const char *problem)
{
    AUTO_TEXT struct text hint = {0};
    bool is_keyword = field->role != FIELD_OPTION && !strchr(word->text, ':');
    const char *advice = is_keyword ? foreign_word(arguments->directive, word) : NULL;
    if (advice) {
        problem = advice;
    } else if (!word->secret && strchr(word->text, '$')) {
        text_add(&hint, "; a variable is written ${NAME}");
    } else if (!word->secret && field->role == FIELD_WORD &&
               is_named_server(arguments, arguments->next)) {
        text_add(&hint, "; the address comes first, as in: server ");
        spell_word(&hint, arguments->next->text);
        text_add(&hint, " name=");
        spell_word(&hint, word->text);
    }
    const char *secret = field->is_secret && !word->secret ? "[hidden]" : word->secret;
    loader_error(arguments->loader, word->location,
                 field->choices && field->role == FIELD_WORD ? "unknown %s %s; %s%.400s"
                                                             : "%s cannot be %s: %s%.400s",
                 field_label(arguments, field).text,
                 loader_quote(arguments->loader, word->text, secret).text, problem,
                 text_string(&hint));
}

static int parse_value(struct arguments *arguments, const struct field *field, struct word *word,
                       void *value)
{
    struct value_input input = {arguments->loader, field, word, arguments->folder, arguments};
    if (word->is_bad)
        return -EINVAL;
    if (word->length == 0 && !field->may_be_empty) {
        abandon(arguments, word->location, "%s is empty; it needs %s",
                field_label(arguments, field).text, field_wanted(field).text);
        return -EINVAL;
    }
    if (reject_detached_unit(arguments, &input, value) < 0)
        return -EINVAL;
    struct failure failure;
    int result = strlen(word->text) == word->length || field->is_binary
                     ? field->type->parse(&input, value, &failure)
                     : failure_set(&failure, -EINVAL, "it contains a NUL byte");
    if (result < 0 && !arguments->is_abandoned && !arguments->loader->statement.failed)
        report_bad_value(arguments, field, word, failure.message);
    if (result == 0 && word->has_bare_escape && field->is_binary)
        loader_warn(arguments->loader, word->location,
                    "outside quotes a backslash is an ordinary character; for escapes such as "
                    "\\r\\n, put the text in double quotes");
    return result;
}

static int store(struct arguments *arguments, const struct field *field, struct word *word,
                 void *item, struct conf_location location, bool is_default)
{
    struct loader *loader = arguments->loader;
    void *value = field_value(field, item);
    if (is_default)
        value = arena_take(&loader->scratch, field->size);
    else if (field->count_at)
        value = arena_append(loader->kept, value, field_count(field, item), field->size);
    struct conf_given *note = item_add_note(loader, item, field, location);
    if (!value || !note)
        return -ENOMEM;
    int result = word ? parse_value(arguments, field, word, value) : -EINVAL;
    note->is_bad = result < 0;
    if (!note->is_bad) {
        note->inherited = is_default ? value : NULL;
        note->secret = word->secret ? arena_string(loader->kept, word->secret) : NULL;
    }
    if (!field->count_at)
        return result;
    // A bad value has an element in the array too, so it needs an entry here.
    const char **secret = (const char **)arena_append(loader->kept, (void *)&note->element_secrets,
                                                      &note->element_count, sizeof(char *));
    if (secret)
        *secret = note->secret;
    return secret ? result : -ENOMEM;
}

static void report_extra_word(struct arguments *arguments, const struct word *word)
{
    if (word->is_bad)
        arguments->is_abandoned = true;
    const char *hint =
        "a directive ends at a new line or ';', and a value with spaces needs quotes";
    if (strncmp(word->text, "//", 2) == 0)
        hint = "a comment starts with #";
    else if (word->key_length && !arguments->is_secret)
        hint = "here it takes no options";
    abandon(arguments, word->location, "unexpected %s after \"%s\"; %s",
            arguments->is_secret ? "word" : quote(arguments, word).text, arguments->directive,
            hint);
}

static void skip_equals_sign(struct arguments *arguments)
{
    if (!has_more(arguments) || strcmp(arguments->next->text, "=") != 0 ||
        arguments->next + 1 == arguments->end)
        return;
    abandon(arguments, arguments->next->location, "write \"%s VALUE\", with no '='",
            arguments->directive);
    arguments->next++;
}

// Reads one word or, for an array, all words up to the first option.
static int read_required(struct arguments *arguments, const struct shape *shape,
                         const struct field *field, void *item, bool is_default)
{
    size_t taken = 0;
    int result = 0;
    while (has_more(arguments) && (taken == 0 || field->count_at)) {
        struct word *word = arguments->next;
        if (shape && word->key_length && shape_find(shape, false, word->text, word->key_length))
            break;
        arguments->next++;
        taken++;
        if (store(arguments, field, word, item, shape ? word->location : arguments->location,
                  is_default) < 0)
            result = -EINVAL;
    }
    if (taken == 0 && !field->may_be_empty) {
        abandon(arguments, arguments->location, "\"%s\" needs %s", arguments->directive,
                field_wanted(field).text);
        return store(arguments, field, NULL, item, arguments->location, is_default);
    }
    return result;
}

void arguments_read_value(struct arguments *arguments, const struct field *field, void *item,
                          bool is_default)
{
    skip_equals_sign(arguments);
    if (read_required(arguments, NULL, field, item, is_default) == 0 && has_more(arguments))
        report_extra_word(arguments, arguments->next);
}

static void report_unknown_option(struct arguments *arguments, const struct shape *shape,
                                  void *item, const struct word *word)
{
    struct nearest nearest = {.typed = word->text,
                              .length = word->key_length ? word->key_length : word->length};
    const char *advice = foreign_word(arguments->directive, word);
    if (!advice && is_named_server(arguments, word))
        advice = "a server has one address, and its name is written name=NAME";
    if (advice) {
        abandon(arguments, word->location, "\"%s\" has no such option; %s", arguments->directive,
                advice);
        return;
    }
    AUTO_TEXT struct text known = {0};
    for (const struct field *field = shape->fields; field->name; field++) {
        if (field->role < FIELD_OPTION || !field_applies(shape, field, item))
            continue;
        nearest_offer(&nearest, field->name);
        text_printf(&known, " %s%s", field->name, field->role == FIELD_OPTION ? "=" : "");
    }
    // A `send` outside its block is followed by a secret, which must not be quoted.
    bool is_stray = !word->key_length && (!nearest.best || word->secret || word->is_bad ||
                                          shape_find(shape, true, word->text, word->length));
    if (is_stray && !word->is_bad && shape->fields[0].role == FIELD_OPTION) {
        abandon(arguments, word->location, "unexpected %s; \"%s\" takes only these options:%s",
                quote(arguments, word).text, arguments->directive, text_string(&known));
        return;
    }
    if (arguments->is_secret || is_stray) {
        report_extra_word(arguments, word);
        return;
    }
    struct loader *loader = arguments->loader;
    const char *key = arena_copy(&loader->statement, word->text, nearest.length);
    struct phrase shown = loader_quote(loader, key ? key : "", NULL);
    if (nearest.best)
        loader_error(loader, word->location, "unknown option %s; did you mean \"%s\"?", shown.text,
                     nearest.best);
    else
        loader_error(loader, word->location, "unknown option %s; \"%s\" takes%s", shown.text,
                     arguments->directive, known.length ? known.data : " no options");
    item_add_note(loader, item, NULL, word->location);
}

static void read_option(struct arguments *arguments, const struct shape *shape, void *item)
{
    struct loader *loader = arguments->loader;
    const struct word *word = arguments->next++;
    size_t key_length = word->key_length;
    const struct field *field =
        shape_find(shape, false, word->text, key_length ? key_length : word->length);
    // `role=` after a password is an option, and not the rest of the password.
    if (field && key_length && !arguments->follows_secret)
        loader_unhide(loader, word->location);
    if (!field) {
        report_unknown_option(arguments, shape, item, word);
    } else if (!field_applies(shape, field, item)) {
        const struct field *kind = &shape->fields[0];
        loader_error(loader, word->location, "\"%s\" is not an option of \"%s %s\"", field->name,
                     arguments->directive,
                     kind->choices[field_load(kind, field_value(kind, item))]);
    } else if (field_check_unique(loader, field, item, word->location) < 0) {
        return;
    } else if (field->role == FIELD_FLAG) {
        if (key_length)
            loader_error(loader, word->location, "\"%s\" takes no value", field->name);
        field_store(field, field_value(field, item), true);
        item_add_note(loader, item, field, word->location);
    } else if (!key_length) {
        abandon(arguments, word->location, "write %s=VALUE, as one word with no spaces",
                field->name);
    } else {
        // The next word may be the rest of a password with a space in it.
        arguments->is_secret |= field->is_secret;
        struct word value = *word;
        size_t skipped = key_length + 1;
        value.text += skipped;
        value.length -= skipped;
        value.secret = word->secret ? word->secret + skipped : NULL;
        store(arguments, field, &value, item, word->location, false);
    }
}

void arguments_read_item(struct arguments *arguments, const struct shape *shape, void *item)
{
    skip_equals_sign(arguments);
    for (const struct field *field = shape->fields; field->name; field++) {
        if (field->role != FIELD_WORD || !field_applies(shape, field, item))
            continue;
        arguments->is_secret |= field->is_secret;
        if (read_required(arguments, shape, field, item, false) == 0)
            continue;
        // Without a valid kind, the other words cannot be checked. And a bare word after a bad one
        // is probably part of the same mistake.
        if (field->choices || (has_more(arguments) && !arguments->next->key_length))
            arguments->is_abandoned = true;
    }
    while (has_more(arguments) && !arguments->is_abandoned)
        read_option(arguments, shape, item);
    if (arguments->is_abandoned)
        item_add_note(arguments->loader, item, NULL, arguments->location);
}
