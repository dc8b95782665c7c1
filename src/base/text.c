#include "spliced/base/text.h"

#include <stdio.h>
#include <string.h>

// Makes room for `extra` bytes and a NUL.
static bool reserve(struct text *text, size_t extra)
{
    if (text->failed)
        return false;
    if (text->capacity - text->length > extra)
        return true;
    size_t capacity = MAX(MAX(text->capacity * 2, 256), text->length + extra + 1);
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    data[text->length] = '\0';
    text->data = data;
    text->capacity = capacity;
    return true;
}

char *text_extend(struct text *text, size_t length)
{
    if (!reserve(text, length))
        return NULL;
    text->length += length;
    text->data[text->length] = '\0';
    return text->data + text->length - length;
}

void text_add_bytes(struct text *text, const void *bytes, size_t length)
{
    char *added = length ? text_extend(text, length) : NULL;
    if (added)
        memcpy(added, bytes, length);
}

void text_add(struct text *text, const char *string)
{
    text_add_bytes(text, string, strlen(string));
}

void text_vprintf(struct text *text, const char *format, va_list arguments)
{
    size_t needed = 0;
    while (reserve(text, needed)) {
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(text->data + text->length, room, format, copy);
        va_end(copy);
        if (length >= 0 && (size_t)length < room) {
            text->length += (size_t)length;
            return;
        }
        text->data[text->length] = '\0';
        text->failed = length < 0;
        needed = (size_t)length;
    }
}

void text_printf(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

void text_add_escaped(struct text *text, const void *bytes, size_t length)
{
    static const char special[] = "\r\n\t\\\"";
    static const char letters[] = "rnt\\\"";
    static const char digits[] = "0123456789abcdef";
    if (!reserve(text, length * 4))
        return;
    char *out = text->data + text->length;
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = ((const uint8_t *)bytes)[i];
        if (byte >= ' ' && byte <= '~' && byte != '\\' && byte != '"') {
            *out++ = (char)byte;
            continue;
        }
        const char *named = memchr(special, byte, sizeof(special) - 1);
        *out++ = '\\';
        if (named) {
            *out++ = letters[named - special];
        } else {
            *out++ = 'x';
            *out++ = digits[byte >> 4];
            *out++ = digits[byte & 15];
        }
    }
    *out = '\0';
    text->length = (size_t)(out - text->data);
}

size_t text_character_length(const char *bytes, size_t length)
{
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    uint8_t first = (uint8_t)bytes[0];
    if (first < 0xc0)
        return first >= ' ' && first <= '~';
    size_t size = 2 + (size_t)(first >= 0xe0) + (size_t)(first >= 0xf0);
    if (size > length)
        return 0;
    uint32_t code = first & (0xffU >> size);
    for (size_t i = 1; i < size; i++) {
        if (((uint8_t)bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | ((uint8_t)bytes[i] & 0x3fU);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[size] || code > 0x10ffff || is_surrogate ? 0 : size;
}

bool text_is_printable(const char *string)
{
    for (size_t left = strlen(string), size; left > 0; string += size, left -= size)
        if ((size = text_character_length(string, left)) == 0)
            return false;
    return true;
}

const char *text_string(const struct text *text)
{
    return text->data ? text->data : "";
}

void text_clear(struct text *text)
{
    text->length = 0;
    text->failed = false;
    if (text->data)
        text->data[0] = '\0';
}

void text_free(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}
