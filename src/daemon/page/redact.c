#include "daemon/page/redact.h"

#include <string.h>

#include "spliced/base/secrets.h"

json_t *redact_status(json_t *status)
{
    json_object_del(status, "conf");
    json_object_del(status, "taps");
    // These errors may quote the conf.
    static const char *const keys[] = {"reloads", "upgrades"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        json_t *error = json_object_get(json_object_get(status, keys[i]), "last_error");
        if (json_is_string(error) && json_string_set(error, "splicectl status says why") < 0) {
            json_decref(status);
            return NULL;
        }
    }
    return status;
}

// Turns unix:/run/app/socket into unix:.../socket.
static void add_without_folders(struct text *out, const char *string)
{
    const char *rest = string;
    for (const char *at = strchr(string, '/'); at; at = strchr(at + 1, '/')) {
        if (at > string && !strchr(" :=\"'(", at[-1]))
            continue;
        const char *last = memrchr(at, '/', strcspn(at, " "));
        if (last == at)
            continue;
        text_add_bytes(out, rest, (size_t)(at - rest));
        text_add(out, "...");
        rest = at = last;
    }
    text_add(out, rest);
}

static bool redact_string(json_t *value)
{
    AUTO_TEXT struct text scratch = {0};
    AUTO_TEXT struct text out = {0};
    const char *masked = secrets_mask(json_string_value(value), &scratch);
    if (masked == json_string_value(value) && !strchr(masked, '/'))
        return true;
    add_without_folders(&out, masked);
    return !out.failed && json_string_set(value, text_string(&out)) == 0;
}

// The page interprets these values, and they never come from the conf or a peer. A ${file:} that
// holds "12" must not spoil the times.
static bool is_own_text(const char *key)
{
    static const char *const keys[] = {"version", "state", "health", "state_since", "ended"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion): our own replies are only a few levels deep
static bool redact(json_t *value)
{
    bool is_done = !json_is_string(value) || redact_string(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        is_done &= redact(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (!is_own_text(json_object_iter_key(at)))
            is_done &= redact(json_object_iter_value(at));
    return is_done;
}

json_t *redact_strings(json_t *value)
{
    if (!value || redact(value))
        return value;
    json_decref(value);
    return NULL;
}
