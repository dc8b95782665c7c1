#include "ctl/requests/format.h"

#include <stdio.h>

static bool is_break(char byte)
{
    return byte == '\n' || byte == '\r' || byte == '\t';
}

// Adds the bytes from `at` up to the next break, and returns where that is.
static size_t add_run(struct text *out, struct bytes bytes, size_t at)
{
    size_t end = at;
    bool is_plain = true;
    for (; end < bytes.length && !is_break(bytes.data[end]); end++)
        is_plain &= bytes.data[end] >= ' ' && bytes.data[end] <= '~';
    if (is_plain)
        text_add_bytes(out, bytes.data + at, end - at);
    else
        output_add_safe(out, bytes.data + at, end - at);
    return end;
}

void format_add_line(struct text *out, struct bytes bytes)
{
    for (size_t at = 0; (at = add_run(out, bytes, at)) < bytes.length;) {
        while (at < bytes.length && (is_break(bytes.data[at]) || bytes.data[at] == ' '))
            at++;
        if (at < bytes.length)
            text_add(out, " ");
    }
}

json_t *format_json(struct bytes bytes)
{
    AUTO_TEXT struct text safe = {0};
    for (size_t at = 0; (at = add_run(&safe, bytes, at)) < bytes.length; at++)
        text_add_bytes(&safe, bytes.data + at, 1);
    return safe.failed ? NULL : json_stringn(text_string(&safe), safe.length);
}

struct unit_text format_duration(nanoseconds duration)
{
    static const struct {
        nanoseconds below, size;
        const char *name;
    } units[] = {
        {MILLISECOND, MICROSECOND, "us"}, {SECOND, MILLISECOND, "ms"}, {1000 * SECOND, SECOND, "s"},
        {1000 * MINUTE, MINUTE, "m"},     {INT64_MAX, HOUR, "h"},
    };
    size_t i = 0;
    while (i + 1 < ARRAY_LENGTH(units) && duration >= units[i].below)
        i++;
    double value = (double)duration / (double)units[i].size;
    int decimals = i == 0 ? 0 : (value < 9.995) + (value < 99.95);
    struct unit_text result;
    snprintf(result.text, sizeof(result.text), "%.*f%s", decimals, value, units[i].name);
    return result;
}
