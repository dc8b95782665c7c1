#include "ctl/ui/field.h"

#include <errno.h>
#include <stdio.h>

#include "spliced/base/units.h"

json_t *field_get(json_t *object, const char *path)
{
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1) {
        char key[64];
        snprintf(key, sizeof(key), "%.*s", (int)(dot - path), path);
        object = json_object_get(object, key);
    }
    return json_object_get(object, path);
}

double field_number(json_t *object, const char *path)
{
    return json_number_value(field_get(object, path));
}

const char *field_string(json_t *object, const char *path)
{
    const char *string = json_string_value(field_get(object, path));
    return string ? string : "";
}

double field_sum(json_t *object, const char *path)
{
    json_t *parts = field_get(object, path);
    double sum = 0;
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at))
        sum += json_number_value(json_object_iter_value(at));
    return sum;
}

static void add_word(struct text *out, const struct style *style, json_t *value)
{
    const char *word = json_string_length(value) ? json_string_value(value) : "-";
    for (;;) {
        size_t length = strcspn(word, style->is_readable ? "" : " ");
        output_add_safe(out, word, length);
        if (!word[length])
            return;
        text_add(out, "\\x20");
        word += length + 1;
    }
}

static void add_words(struct text *out, const struct style *style, json_t *value)
{
    add_word(out, style, json_is_array(value) ? json_array_get(value, 0) : value);
    for (size_t i = 1; i < json_array_size(value); i++) {
        text_add(out, ",");
        add_word(out, style, json_array_get(value, i));
    }
}

static void add_state(struct text *out, const struct style *style, json_t *value)
{
    AUTO_TEXT struct text word = {0};
    add_word(&word, style, value);
    const char *state = text_string(&word);
    enum color color = COLOR_WARNING;
    if (strcmp(state, "up") == 0 || strcmp(state, "open") == 0 || strcmp(state, "running") == 0)
        color = COLOR_GOOD;
    else if (strcmp(state, "down") == 0)
        color = COLOR_BAD;
    output_add_colored(out, style, color, state);
    out->failed |= word.failed;
}

static void add_rounded_seconds(struct text *out, double seconds)
{
    uint64_t whole = (uint64_t)seconds;
    unsigned minutes = (unsigned)(whole / 60 % 60);
    unsigned hours = (unsigned)(whole / 3600 % 24);
    if (whole < 1)
        text_printf(out, "%ums", (unsigned)(seconds * 1000));
    else if (whole < 60)
        text_printf(out, "%us", (unsigned)whole);
    else if (whole < 3600)
        text_printf(out, "%um%02us", minutes, (unsigned)(whole % 60));
    else if (whole < 86400)
        text_printf(out, "%uh%02um", hours, minutes);
    else
        text_printf(out, "%ud%02uh", (unsigned)(whole / 86400), hours);
}

static void add_number(struct text *out, const struct style *style, enum field_kind kind,
                       json_t *value)
{
    double number = MIN(MAX(json_number_value(value), 0), (double)INT64_MAX);
    if (style->is_readable && (kind == FIELD_SIZE || kind == FIELD_SIZE_RATE))
        text_printf(out, "%s%s", size_text_rounded((uint64_t)number).text,
                    kind == FIELD_SIZE_RATE ? "/s" : "");
    else if (style->is_readable && kind == FIELD_SECONDS)
        add_rounded_seconds(out, number);
    else if (style->is_readable && kind == FIELD_LATENCY && number < 1)
        text_printf(out, "%.*fms", number < 0.01 ? 2 : 0, number * 1000);
    else if (kind == FIELD_LATENCY)
        text_printf(out, style->is_readable ? "%.1fs" : "%.6f", number);
    else if (json_is_integer(value))
        text_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        text_printf(out, "%.*f", kind == FIELD_SECONDS ? 3 : 1, number);
}

void field_add(struct text *out, const struct style *style, enum field_kind kind, json_t *object,
               const char *path)
{
    json_t *value = field_get(object, path);
    if (kind == FIELD_PEER && strcmp(field_string(object, "transport"), "udp") == 0)
        text_add(out, "udp:");
    if (kind == FIELD_STATE)
        add_state(out, style, value);
    else if (json_is_boolean(value))
        text_add(out, json_is_true(value) ? "yes" : "no");
    else if (json_is_number(value))
        add_number(out, style, kind, value);
    else
        add_words(out, style, value);
}

int field_sort(json_t *array, int (*compare)(const void *, const void *))
{
    size_t count = json_array_size(array);
    AUTO_FREE json_t **items = (json_t **)calloc(count + 1, sizeof(json_t *));
    if (!items)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        items[i] = json_incref(json_array_get(array, i));
    qsort((void *)items, count, sizeof(json_t *), compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(array, i, items[i]);
    return 0;
}
