#include "spliced/base/secrets.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define MASK "[hidden]"
#define SHORTEST_INSIDE_WORDS 4

struct secret {
    const struct secret *next;
    size_t length;
    char value[];
};

// The list only grows, at its head, so readers need no lock.
static const struct secret *_Atomic newest;

int secrets_add(const char *value)
{
    size_t length = strlen(value);
    if (length == 0)
        return 0;
    for (const struct secret *known = newest; known; known = known->next)
        if (known->length == length && strcmp(known->value, value) == 0)
            return 0;
    struct secret *secret = malloc(sizeof(*secret) + length + 1);
    if (!secret)
        return -ENOMEM;
    secret->next = newest;
    secret->length = length;
    memcpy(secret->value, value, length + 1);
    newest = secret;
    return 0;
}

static size_t longest_secret_at(const char *string, const char *at)
{
    size_t longest = 0;
    for (const struct secret *secret = newest; secret; secret = secret->next) {
        if (secret->length <= longest || strncmp(at, secret->value, secret->length) != 0)
            continue;
        bool is_word =
            (at == string || !isalnum((uint8_t)at[-1])) && !isalnum((uint8_t)at[secret->length]);
        if (is_word || secret->length >= SHORTEST_INSIDE_WORDS)
            longest = secret->length;
    }
    return longest;
}

const char *secrets_mask(const char *string, struct text *scratch)
{
    if (!newest)
        return string;
    text_clear(scratch);
    const char *rest = string;
    for (const char *at = string; *at; at++) {
        size_t length = longest_secret_at(string, at);
        if (length && at >= rest) {
            text_add_bytes(scratch, rest, (size_t)(at - rest));
            text_add(scratch, MASK);
        }
        // Secrets that overlap share one mask.
        if (length && at + length > rest)
            rest = at + length;
    }
    if (rest == string)
        return string;
    text_add(scratch, rest);
    return scratch->failed ? MASK : text_string(scratch);
}

void secrets_visit(void (*visit)(const char *value, void *argument), void *argument)
{
    for (const struct secret *secret = newest; secret; secret = secret->next)
        visit(secret->value, argument);
}
