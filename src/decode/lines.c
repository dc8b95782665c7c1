#include "decode/lines.h"

bool bytes_hold_word(struct bytes bytes, const char *word)
{
    for (; bytes.length; bytes = bytes_after(bytes, 1))
        if ((bytes.data[0] | 0x20) == (word[0] | 0x20) && bytes_begin_with_word(bytes, word))
            return true;
    return false;
}

bool bytes_are_any_word(struct bytes bytes, const char *const *words)
{
    for (; bytes.length && *words; words++)
        if ((bytes.data[0] | 0x20) == **words && bytes_are_word(bytes, *words))
            return true;
    return false;
}

bool bytes_to_count(struct bytes bytes, uint64_t *count)
{
    if (bytes.length == 0 || bytes.length > 18)
        return false;
    *count = 0;
    for (size_t i = 0; i < bytes.length; i++) {
        if (bytes.data[i] < '0' || bytes.data[i] > '9')
            return false;
        *count = *count * 10 + (uint64_t)(bytes.data[i] - '0');
    }
    return true;
}

struct bytes bytes_take_until(struct bytes *bytes, const char *separators)
{
    bool is_separator[UINT8_MAX + 1] = {0};
    for (; *separators; separators++)
        is_separator[(uint8_t)*separators] = true;
    struct bytes taken = {bytes->data, 0};
    while (taken.length < bytes->length && !is_separator[(uint8_t)taken.data[taken.length]])
        taken.length++;
    *bytes = bytes_after(*bytes, taken.length);
    return taken;
}

bool line_take(struct text *partial, struct bytes *input, struct bytes *line)
{
    const char *newline = memchr(input->data, '\n', input->length);
    size_t length = newline ? (size_t)(newline - input->data) : input->length;
    *line = (struct bytes){input->data, MIN(length, MAX_LINE - partial->length)};
    *input = bytes_after(*input, length + (newline != NULL));
    if (!newline || partial->length) {
        text_add_bytes(partial, line->data, line->length);
        if (!newline)
            return false;
        *line = (struct bytes){partial->data, partial->length};
        partial->length = 0;
    }
    if (line->length && line->data[line->length - 1] == '\r')
        line->length--;
    return true;
}
