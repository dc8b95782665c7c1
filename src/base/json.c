#include "spliced/base/json.h"

#include <string.h>

json_t *json_text(const char *string)
{
    json_t *value = string ? json_string(string) : json_null();
    if (value || !string)
        return value;
    AUTO_TEXT struct text escaped = {0};
    text_add_escaped(&escaped, string, strlen(string));
    return escaped.failed ? NULL : json_string(text_string(&escaped));
}

json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

json_t *json_seconds(nanoseconds duration)
{
    return json_real(to_seconds(duration - duration % MICROSECOND));
}

static int add_piece(const char *piece, size_t length, void *text)
{
    text_add_bytes(text, piece, length);
    return 0;
}

void text_add_json(struct text *text, json_t *value)
{
    // Escape all but ASCII, so that no Unicode control character reaches a terminal.
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15);
    if (!value || json_dump_callback(value, add_piece, text, flags) < 0)
        text->failed = true;
    json_decref(value);
}

json_t *json_with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_appended(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}
