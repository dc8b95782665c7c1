#include "spliced/wire/capture/comment.h"

#include <ctype.h>

#include "spliced/base/units.h"
#include "spliced/wire/capture/capture.h"

#define FIRST_WORD "spliced "

static bool skip(struct bytes *text, const char *start)
{
    size_t length = strlen(start);
    if (text->length < length || memcmp(text->data, start, length) != 0)
        return false;
    *text = (struct bytes){text->data + length, text->length - length};
    return true;
}

bool comment_is(struct bytes comment, const char *kind)
{
    return skip(&comment, FIRST_WORD) && skip(&comment, kind) && skip(&comment, " ");
}

// Empty if the key is not there.
static struct bytes comment_value(struct bytes comment, const char *key)
{
    while (comment.length > 0) {
        const char *space = memchr(comment.data, ' ', comment.length);
        struct bytes word = {comment.data, space ? (size_t)(space - comment.data) : comment.length};
        size_t used = word.length + (space != NULL);
        if (skip(&word, key) && skip(&word, "="))
            return word;
        comment = (struct bytes){comment.data + used, comment.length - used};
    }
    return (struct bytes){"", 0};
}

bool comment_has(struct bytes comment, const char *key, const char *value)
{
    struct bytes found = comment_value(comment, key);
    return skip(&found, value) && found.length == 0;
}

bool comment_has_key(struct bytes comment, const char *key)
{
    return comment_value(comment, key).length > 0;
}

uint64_t comment_number(struct bytes comment, const char *key)
{
    struct bytes value = comment_value(comment, key);
    char digits[24] = {0};
    memcpy(digits, value.data, MIN(value.length, sizeof(digits) - 1));
    uint64_t number;
    return number_parse(digits, INT64_MAX / 2, &number) == 0 ? number : 0;
}

static char take_character(struct bytes *value)
{
    static const char *const escapes[] = {"\r\\r", "\n\\n", "\t\\t", "\\\\\\", "\"\\\""};
    for (size_t i = 0; i < ARRAY_LENGTH(escapes); i++)
        if (skip(value, escapes[i] + 1))
            return escapes[i][0];
    const char *at = value->data;
    bool is_hex = value->length >= 4 && isxdigit((uint8_t)at[2]) && isxdigit((uint8_t)at[3]) &&
                  skip(value, "\\x");
    size_t used = is_hex ? 2 : 1;
    *value = (struct bytes){value->data + used, value->length - used};
    return is_hex ? (char)strtol((char[]){at[2], at[3], 0}, NULL, 16) : at[0];
}

char *comment_name(struct bytes comment, const char *key)
{
    struct bytes value = comment_value(comment, key);
    char name[CAPTURE_NAME_LONGEST];
    size_t length = 0;
    while (value.length > 0 && length < sizeof(name))
        name[length++] = take_character(&value);
    return length ? strndup(name, length) : strdup("");
}
