// Reads one word, with its quotes, escapes and ${...} expansions. An expanded value is taken
// literally, and is not expanded again.
#include "conf/syntax/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "conf/syntax/spelling.h"
#include "conf/syntax/unquoted_secret.h"

#define MAX_EXPANSION_DEPTH 8

// A word being built, or the path of a ${file:} inside it. A NULL draft means that the text is
// parsed and discarded, like the default of a variable that is set.
struct draft {
    struct text *value;
    struct text secret; // see struct word
    size_t spelled;     // how much of `value` is in `secret`
};

struct reading {
    struct lexer *lexer;
    struct word *word;
    unsigned depth;
};

static void read_text(struct reading *reading, struct draft *draft, bool is_in_quotes);

#define word_error(reading, ...)                                                                   \
    ((reading)->word->is_bad = true, loader_error((reading)->lexer->loader, __VA_ARGS__))

static void add(struct draft *draft, const char *bytes, size_t length)
{
    if (draft && draft->value->length <= CONF_MAX_WORD_LENGTH)
        text_add_bytes(draft->value, bytes, length);
}

static void spell_rest(struct draft *draft)
{
    spell_escaped(&draft->secret, text_string(draft->value) + draft->spelled,
                  draft->value->length - draft->spelled, "\\\"$");
}

static bool looks_at(const struct lexer *lexer, const char *string)
{
    size_t length = strlen(string);
    return (size_t)(lexer->end - lexer->at) >= length &&
           strncasecmp(lexer->at, string, length) == 0;
}

static bool skip(struct lexer *lexer, const char *string)
{
    if (!looks_at(lexer, string))
        return false;
    for (; *string; string++)
        lexer_advance(lexer);
    return true;
}

// Reports an error that makes the word boundaries unreliable. Only a statement's first one is
// shown.
static void report_garbled(struct reading *reading, struct conf_location location,
                           const char *message)
{
    reading->word->is_bad = true;
    if (!reading->lexer->statement.is_garbled)
        loader_error(reading->lexer->loader, location, "%s", message);
    reading->lexer->statement.is_garbled = true;
}

// Like report_garbled, and also skips the rest of the line.
static void report_cut(struct reading *reading, struct conf_location location, const char *message)
{
    report_garbled(reading, location, message);
    reading->lexer->statement.is_cut = true;
    while (!lexer_at_line_end(reading->lexer))
        lexer_advance(reading->lexer);
}

static void read_escape(struct reading *reading, struct draft *draft)
{
    static const char letters[] = "rnt\\\"$";
    static const char meanings[] = "\r\n\t\\\"$";
    struct lexer *lexer = reading->lexer;
    struct conf_location location = lexer_location(lexer);
    lexer_advance(lexer);
    const char *at = lexer->at;
    const char *letter = strchr(letters, *at);
    if (letter) {
        add(draft, &meanings[letter - letters], 1);
        lexer_advance(lexer);
    } else if (*at == 'x' && lexer->end - at > 2 && isxdigit((unsigned char)at[1]) &&
               isxdigit((unsigned char)at[2])) {
        char byte = (char)strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
        add(draft, &byte, 1);
        while (lexer->at < at + 3)
            lexer_advance(lexer);
    } else if (!reading->word->is_bad) {
        word_error(reading, location,
                   "unknown escape; the escapes are \\r \\n \\t \\\\ \\\" \\$ and \\xHH");
    }
}

static void expand_file(struct reading *reading, struct draft *draft, struct conf_location location,
                        const struct text *named)
{
    struct loader *loader = reading->lexer->loader;
    if (named->length == 0 || strlen(named->data) != named->length) {
        word_error(reading, location, "${file:PATH} needs a path");
        return;
    }
    const char *path =
        path_absolute(&loader->statement, reading->lexer->source->folder, named->data);
    if (!path)
        return;
    AUTO_TEXT struct text contents = {0};
    int result = source_read_named(path, CONF_MAX_WORD_LENGTH + 2, &contents);
    if (result < 0) {
        word_error(reading, location, "cannot read %s: %s", loader_quote(loader, path, NULL).text,
                   result == -ESPIPE ? "it is a FIFO, not a file" : error_text(result));
        return;
    }
    size_t length = contents.length;
    length -= length && contents.data[length - 1] == '\n';
    length -= length && length < contents.length && contents.data[length - 1] == '\r';
    loader_count_bytes(loader, location, length);
    loader_keep_secret(loader, contents.data, length);

    spell_rest(draft);
    text_add(&draft->secret, "${file:");
    spell_escaped(&draft->secret, path, strlen(path), "\\\"$}");
    text_add(&draft->secret, "}");
    add(draft, contents.data, length);
    draft->spelled = draft->value->length;
}

static void read_file_reference(struct reading *reading, struct draft *draft,
                                struct conf_location location, bool is_in_quotes)
{
    AUTO_TEXT struct text path = {0};
    struct draft inner = {.value = &path};
    read_text(reading, draft ? &inner : NULL, is_in_quotes);
    if (path.failed || inner.secret.failed)
        loader_out_of_memory(reading->lexer->loader);
    else if (inner.secret.length)
        word_error(reading, location, "the path of a ${file:} cannot come from another file");
    else if (draft && !reading->word->is_bad && looks_at(reading->lexer, "}"))
        expand_file(reading, draft, location, &path);
    text_free(&inner.secret);
}

static void read_variable(struct reading *reading, struct draft *draft,
                          struct conf_location location, bool is_in_quotes)
{
    struct lexer *lexer = reading->lexer;
    const char *start = lexer->at;
    while (lexer->at < lexer->end && (isalnum((unsigned char)*lexer->at) || *lexer->at == '_'))
        lexer_advance(lexer);
    const char *name = arena_copy(&lexer->loader->statement, start, (size_t)(lexer->at - start));
    if (!name)
        return;
    bool has_default = skip(lexer, ":-");
    if (!*name || (!has_default && !looks_at(lexer, "}"))) {
        read_text(reading, NULL, is_in_quotes);
        if (looks_at(lexer, "}"))
            word_error(reading, location, "write ${NAME}, ${NAME:-default} or ${file:PATH}");
        return;
    }
    const char *value = getenv(name);
    bool takes_default = has_default && (!value || !*value);
    read_text(reading, takes_default ? draft : NULL, is_in_quotes);
    if (!draft || takes_default)
        return;
    if (!value)
        word_error(
            reading, location,
            "the environment variable %.200s is not set; set it, or write ${%.200s:-default}", name,
            name);
    else if (loader_count_bytes(lexer->loader, location, strlen(value)) == 0)
        add(draft, value, strlen(value));
}

static void read_expansion(struct reading *reading, struct draft *draft, bool is_in_quotes)
{
    struct lexer *lexer = reading->lexer;
    struct conf_location location = lexer_location(lexer);
    skip(lexer, "${");
    if (reading->depth == MAX_EXPANSION_DEPTH) {
        report_cut(reading, location, "${...} is nested more than 8 deep");
        return;
    }
    reading->depth++;
    if (!looks_at(lexer, "file:-") && skip(lexer, "file:"))
        read_file_reference(reading, draft, location, is_in_quotes);
    else
        read_variable(reading, draft, location, is_in_quotes);
    reading->depth--;
    if (!skip(lexer, "}"))
        report_cut(reading, location, "this ${ has no closing } on its line");
}

// Returns a message if the next character is one that word processors and web pages leave in pasted
// text.
static const char *pasted_character(const struct lexer *lexer)
{
    static const char curly[] = "this is a curly quote; write a plain \"";
    static const char no_break[] = "this is a no-break space; write a plain space";
    static const char unseen[] = "there is an invisible character here; delete it";
    static const char dash[] = "this is a typographic dash; write a plain -";
    static const char *const hints[][2] = {
        {"\u201c", curly},  {"\u201d", curly},    {"\u201e", curly},    {"\u2018", curly},
        {"\u2019", curly},  {"\u00a0", no_break}, {"\u202f", no_break}, {"\u2007", no_break},
        {"\u200b", unseen}, {"\ufeff", unseen},   {"\u2060", unseen},   {"\u00ad", unseen},
        {"\u2011", dash},   {"\u2013", dash},     {"\u2014", dash},     {"\u2212", dash},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(hints); i++)
        if (looks_at(lexer, hints[i][0]))
            return hints[i][1];
    return NULL;
}

static void read_plain(struct reading *reading, struct draft *draft, bool is_in_quotes)
{
    struct lexer *lexer = reading->lexer;
    unsigned char byte = (unsigned char)*lexer->at;
    const char *problem = NULL;
    if (iscntrl(byte) && byte != '\t')
        problem = "there is a control character here; delete it, or write \\xHH in quotes";
    else if (byte > '~' && !is_in_quotes)
        problem = pasted_character(lexer);
    if (problem)
        report_garbled(reading, lexer_location(lexer), problem);
    if (byte == '\\' && draft && lexer->end - lexer->at > 1 && strchr("rntx0", lexer->at[1]))
        reading->word->has_bare_escape = true;
    add(draft, lexer->at, 1);
    lexer_advance(lexer);
}

// Reads to the end of the word or, inside an expansion, up to its }.
static void read_text(struct reading *reading, struct draft *draft, bool is_in_quotes)
{
    struct lexer *lexer = reading->lexer;
    struct conf_location quote_location = {0};
    bool has_quote_open = false;
    while (!lexer_at_line_end(lexer) && loader_is_running(lexer->loader)) {
        char byte = *lexer->at;
        bool is_quoted = is_in_quotes || has_quote_open;
        if (!has_quote_open && (reading->depth ? byte == '}' : lexer_at_word_end(lexer)))
            break;
        if (byte == '"') {
            has_quote_open = !has_quote_open;
            quote_location = lexer_location(lexer);
            lexer_advance(lexer);
        } else if (byte == '$' && looks_at(lexer, "${")) {
            read_expansion(reading, draft, is_quoted);
        } else if (byte != '\\' || !is_quoted) {
            read_plain(reading, draft, is_quoted);
        } else if (!lexer_skip_continuation(lexer)) {
            read_escape(reading, draft);
        }
    }
    if (has_quote_open && reading->depth == 0)
        report_cut(reading, quote_location, "this quote has no closing \" on its line");
}

static size_t measure_key(const struct lexer *lexer)
{
    const char *at = lexer->at;
    while (at < lexer->end && (isalnum((unsigned char)*at) || *at == '-' || *at == '_'))
        at++;
    return at < lexer->end && *at == '=' ? (size_t)(at - lexer->at) : 0;
}

void lexer_read_word(struct lexer *lexer, struct word *word)
{
    struct loader *loader = lexer->loader;
    *word = (struct word){.location = lexer_location(lexer), .key_length = measure_key(lexer)};
    struct reading reading = {.lexer = lexer, .word = word};
    unquoted_secret_before_word(lexer, word);
    const char *value = lexer->at + word->key_length + (word->key_length > 0);
    if (value < lexer->end && *value == '\'')
        report_garbled(&reading, word->location,
                       "single quotes are not supported; use double quotes");

    text_clear(&lexer->word);
    struct draft draft = {.value = &lexer->word};
    read_text(&reading, &draft, false);
    if (lexer->word.length > CONF_MAX_WORD_LENGTH) {
        word_error(&reading, word->location, "this word is longer than %zu KiB",
                   CONF_MAX_WORD_LENGTH / KIB);
        word->key_length = word->key_length < CONF_MAX_WORD_LENGTH ? word->key_length : 0;
    }
    word->length = lexer->word.length;
    word->text = arena_copy(&loader->statement, text_string(&lexer->word), word->length);
    if (draft.secret.length) {
        spell_rest(&draft);
        word->secret = arena_string(&loader->statement, draft.secret.data);
    }
    if (lexer->word.failed || draft.secret.failed)
        loader_out_of_memory(loader);
    text_free(&draft.secret);
    unquoted_secret_after_word(lexer, word);
}
