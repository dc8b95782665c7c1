#include "conf/syntax/unquoted_secret.h"

#include <string.h>

#include "conf/syntax/spelling.h"

static bool is_keyword(const struct word *word, const char *keyword)
{
    return word->text && spell_is_keyword(word->text, word->length, keyword);
}

// A misspelled key, such as passwd=, has a password after it too.
static bool is_password_key(const char *key, size_t length)
{
    struct nearest nearest = {.typed = key, .length = length};
    return length &&
           (spell_is_keyword(key, length, "password") || nearest_offer(&nearest, "password"));
}

// If the word after this one is a secret, returns what messages call it.
static const char *secret_after(const struct statement *statement, const struct word *word)
{
    const struct word *first = statement->words;
    if (word == first && is_keyword(word, "send"))
        return "text to send";
    // The = is missing, or has a space before it.
    if (is_keyword(word, "password") &&
        (word == first || is_keyword(first, "check") || is_keyword(first, "status-page")))
        return "password";
    return NULL;
}

static bool opens_quote_or_expansion(const char *at, const char *end)
{
    return at < end && (*at == '"' || (end - at > 1 && memcmp(at, "${", 2) == 0));
}

static void start_hiding(struct lexer *lexer, struct conf_location location, const char *noun)
{
    if (lexer->unquoted_secret)
        return;
    lexer->unquoted_secret = arena_take(&lexer->loader->scratch, sizeof(struct unquoted_secret));
    if (lexer->unquoted_secret)
        *lexer->unquoted_secret = (struct unquoted_secret){.location = location, .noun = noun};
}

void unquoted_secret_before_word(struct lexer *lexer, const struct word *word)
{
    if (is_password_key(lexer->at, word->key_length) &&
        !opens_quote_or_expansion(lexer->at + word->key_length + 1, lexer->end))
        start_hiding(lexer, word->location, "password");
}

void unquoted_secret_after_word(struct lexer *lexer, const struct word *word)
{
    const struct statement *statement = &lexer->statement;
    if (!word->text || statement->is_cut)
        return;
    // A secret may start in quotes and go on without them.
    if (lexer->at[-1] != '"' && lexer->at[-1] != '}') {
        const char *noun = word > statement->words ? secret_after(statement, word - 1) : NULL;
        if (is_password_key(word->text, MIN(word->key_length, word->length)))
            noun = "password";
        if (noun)
            start_hiding(lexer, word->location, noun);
    }
    const char *noun = secret_after(statement, word);
    if (!noun)
        return;
    lexer_skip_blanks(lexer);
    if (!lexer_at_line_end(lexer) && !opens_quote_or_expansion(lexer->at, lexer->end))
        start_hiding(lexer, word->location, noun);
}
