#include "conf/syntax/parser.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "conf/directives/values.h"
#include "conf/syntax/foreign.h"
#include "conf/syntax/spelling.h"

// Reports an error after which the rest of the statement is not judged.
#define give_up(arguments, ...)                                                                    \
    ((arguments)->is_lost ? (void)0 : loader_error((arguments)->loader, __VA_ARGS__),              \
     (void)((arguments)->is_lost = true))

static struct phrase quote(const struct arguments *arguments, const struct word *word)
{
    return loader_quote(arguments->loader, word->text, word->secret);
}

static bool has_more(const struct arguments *arguments)
{
    return arguments->next < arguments->end;
}

bool report_duplicate(struct loader *loader, const struct field *field, const void *item,
                      struct conf_location location)
{
    const struct conf_given *first = field->repeats ? NULL : item_note(item, field);
    if (!first || first->is_bad)
        return false;
    loader_error(loader, location, "duplicate \"%s\"; the first is at %s", field->name,
                 loader_location(loader, first->location).text);
    return true;
}

// Catches `5 s`.
static bool has_loose_unit(struct arguments *arguments, const struct value_input *input,
                           void *value)
{
    const struct word *number = input->word;
    const struct word *unit = arguments->next;
    if (!input->field->type->has_unit || !has_more(arguments) || number->secret || unit->secret ||
        number->text[strspn(number->text, "0123456789.")] || isdigit((unsigned char)unit->text[0]))
        return false;
    struct word joined = {
        .text = arena_printf(&arguments->loader->statement, "%s%s", number->text, unit->text)};
    struct value_input trial = *input;
    trial.word = &joined;
    struct failure failure;
    if (!joined.text || input->field->type->parse(&trial, value, &failure) == -EINVAL)
        return false;
    if (!arguments->is_lost)
        loader_error(arguments->loader, number->location, "write %s, with no space before the unit",
                     quote(arguments, &joined).text);
    arguments->next++;
    return true;
}

// HAProxy's `server NAME ADDRESS`. `address` is the word after the name.
static bool is_named_server(const struct arguments *arguments, const struct word *address)
{
    return strcmp(arguments->directive, "server") == 0 && address < arguments->end &&
           !address->key_length && !address->secret && strpbrk(address->text, ":./");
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
    loader_error(arguments->loader, word->location, "%s cannot be %s: %s%.400s", field->name,
                 quote(arguments, word).text, problem, text_string(&hint));
}

static bool parse_value(struct arguments *arguments, const struct field *field, struct word *word,
                        void *value)
{
    struct value_input input = {arguments->loader, field, word, arguments->folder, arguments};
    if (word->is_bad)
        return false;
    if (word->length == 0 && !field->may_be_empty) {
        give_up(arguments, word->location, "%s is empty; it needs %s", field->name,
                value_wanted(field).text);
        return false;
    }
    if (has_loose_unit(arguments, &input, value))
        return false;
    struct failure failure;
    int result = strlen(word->text) == word->length || field->type == &bytes_type
                     ? field->type->parse(&input, value, &failure)
                     : failure_set(&failure, -EINVAL, "it holds a NUL byte");
    if (result < 0 && !arguments->is_lost && !arguments->loader->statement.failed)
        report_bad_value(arguments, field, word, failure.message);
    if (result == 0 && word->has_bare_escape && field->type == &bytes_type)
        loader_warn(arguments->loader, word->location,
                    "outside quotes a backslash is an ordinary character; for escapes such as "
                    "\\r\\n, put the text in double quotes");
    return result == 0;
}

static bool store(struct arguments *arguments, const struct field *field, struct word *word,
                  void *item, struct conf_location location, bool for_heirs)
{
    struct loader *loader = arguments->loader;
    void *value = field_value(field, item);
    if (for_heirs)
        value = arena_take(&loader->scratch, field->size);
    else if (field->count_at)
        value = arena_append(loader->kept, value, field_count(field, item), field->size);
    struct conf_given *note = item_add_note(loader, item, field, location);
    if (!value || !note)
        return false;
    note->is_bad = !word || !parse_value(arguments, field, word, value);
    if (!note->is_bad) {
        note->inherited = for_heirs ? value : NULL;
        note->secret = word->secret ? arena_string(loader->kept, word->secret) : NULL;
    }
    if (!field->count_at)
        return !note->is_bad;
    // Also for a bad value, which has its place in the array too.
    const char **secret = (const char **)arena_append(loader->kept, (void *)&note->element_secrets,
                                                      &note->element_count, sizeof(char *));
    if (secret)
        *secret = note->secret;
    return secret && !note->is_bad;
}

static void report_surplus(struct arguments *arguments, const struct word *word)
{
    if (word->is_bad)
        arguments->is_lost = true;
    const char *hint =
        "a directive ends at a new line or ';', and a value with spaces needs quotes";
    if (strncmp(word->text, "//", 2) == 0)
        hint = "a comment starts with #";
    else if (word->key_length && !arguments->is_secret)
        hint = "here it takes no options";
    give_up(arguments, word->location, "unexpected %s after \"%s\"; %s",
            arguments->is_secret ? "word" : quote(arguments, word).text, arguments->directive,
            hint);
}

static void skip_equals_sign(struct arguments *arguments)
{
    if (!has_more(arguments) || strcmp(arguments->next->text, "=") != 0 ||
        arguments->next + 1 == arguments->end)
        return;
    give_up(arguments, arguments->next->location, "write \"%s VALUE\", with no '='",
            arguments->directive);
    arguments->next++;
}

// Takes one word or, for an array, all up to the first option.
static bool read_required(struct arguments *arguments, const struct shape *shape,
                          const struct field *field, void *item, bool for_heirs)
{
    size_t taken = 0;
    bool is_good = true;
    while (has_more(arguments) && (taken == 0 || field->count_at)) {
        struct word *word = arguments->next;
        if (shape && word->key_length && shape_find(shape, false, word->text, word->key_length))
            break;
        arguments->next++;
        taken++;
        is_good &= store(arguments, field, word, item, shape ? word->location : arguments->location,
                         for_heirs);
    }
    if (taken == 0 && !field->may_be_empty) {
        give_up(arguments, arguments->location, "\"%s\" needs %s", arguments->directive,
                value_wanted(field).text);
        return store(arguments, field, NULL, item, arguments->location, for_heirs);
    }
    return is_good;
}

void arguments_read_value(struct arguments *arguments, const struct field *field, void *item,
                          bool for_heirs)
{
    skip_equals_sign(arguments);
    if (read_required(arguments, NULL, field, item, for_heirs) && has_more(arguments))
        report_surplus(arguments, arguments->next);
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
        give_up(arguments, word->location, "this is no option of \"%s\"; %s", arguments->directive,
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
    // What follows a `send` that has strayed out of its block is a secret.
    bool is_stray = !word->key_length && (!nearest.best || word->secret || word->is_bad ||
                                          shape_find(shape, true, word->text, word->length));
    if (is_stray && !word->is_bad && shape->fields[0].role == FIELD_OPTION) {
        give_up(arguments, word->location, "unexpected %s; \"%s\" takes only these options:%s",
                quote(arguments, word).text, arguments->directive, text_string(&known));
        return;
    }
    if (arguments->is_secret || is_stray) {
        report_surplus(arguments, word);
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
    if (!field) {
        report_unknown_option(arguments, shape, item, word);
    } else if (!field_applies(shape, field, item)) {
        const struct field *kind = &shape->fields[0];
        loader_error(loader, word->location, "\"%s\" is not an option of \"%s %s\"", field->name,
                     arguments->directive,
                     kind->choices[field_load(kind, field_value(kind, item))]);
    } else if (report_duplicate(loader, field, item, word->location)) {
        return;
    } else if (field->role == FIELD_FLAG) {
        if (key_length)
            loader_error(loader, word->location, "\"%s\" takes no value", field->name);
        field_store(field, field_value(field, item), true);
        item_add_note(loader, item, field, word->location);
    } else if (!key_length) {
        give_up(arguments, word->location, "write %s=VALUE, as one word with no spaces",
                field->name);
    } else {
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
        if (read_required(arguments, shape, field, item, false))
            continue;
        // The kind decides what follows, and after a bad word a bare one is likely its other half.
        if (field->choices || (has_more(arguments) && !arguments->next->key_length))
            arguments->is_lost = true;
    }
    while (has_more(arguments) && !arguments->is_lost)
        read_option(arguments, shape, item);
    if (arguments->is_lost)
        item_add_note(arguments->loader, item, NULL, arguments->location);
}
