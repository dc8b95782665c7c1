#include "decode/http_target.h"

#include <ctype.h>

#include "decode/lines.h"
#include "decode/protocol.h"

#define MAX_WORD 24

static void add(struct text *text, struct bytes bytes)
{
    request_text_add(text, bytes.data, bytes.length);
}

static void add_string(struct text *text, const char *string)
{
    request_text_add(text, string, strlen(string));
}

static bool holds_any(struct bytes bytes, const char *const *words)
{
    for (; *words; words++)
        if (bytes_hold_word(bytes, *words))
            return true;
    return false;
}

static bool is_credential(struct bytes name, struct bytes value)
{
    // A percent-encoded name may spell any of the others.
    static const char *const parts[] = {"token",    "pass",   "pwd",    "secret", "key",  "sig",
                                        "auth",     "cred",   "sess",   "jwt",    "otp",  "ticket",
                                        "saml",     "hmac",   "bearer", "assert", "csrf", "xsrf",
                                        "verifier", "cookie", "%",      NULL};
    static const char *const names[] = {"code", "sid", "pw", "pin", "hash", "state", "nonce", NULL};
    // A value may be a URL with credentials of its own.
    static const char *const nested[] = {"?", "%3f", "@", "%40", NULL};
    return holds_any(name, parts) || bytes_are_any_word(name, names) || holds_any(value, nested) ||
           bytes_begin_with_word(value, "eyj");
}

// Adds a path and its query. Parameters also occur inside a path, as in /cart;jsessionid=1.
static void add_without_credentials(struct text *text, struct bytes rest)
{
    bool is_query = false;
    add(text, bytes_take_until(&rest, "?;#&"));
    while (rest.length && text->length <= MAX_REQUEST_TEXT) {
        is_query |= rest.data[0] != ';';
        add(text, (struct bytes){rest.data, 1});
        rest = bytes_after(rest, 1);
        struct bytes name = bytes_take_until(&rest, "=?;#&");
        add(text, name);
        if (!bytes_begin_with_word(rest, "="))
            continue;
        add_string(text, "=");
        rest = bytes_after(rest, 1);
        struct bytes value = bytes_take_until(&rest, is_query ? ";#&" : "?;#&");
        if (is_credential(name, value)) {
            add_string(text, HIDDEN_MARK);
            bytes_take_until(&rest, is_query ? "&" : "?");
        } else {
            add(text, value);
        }
    }
}

// Whether it looks like a name that a programmer chose.
static bool is_word(struct bytes bytes)
{
    uint64_t version;
    if (bytes_begin_with_word(bytes, "v") && bytes.length <= 3 &&
        bytes_to_count(bytes_after(bytes, 1), &version))
        return true;
    bool is_hex = bytes.length >= 6;
    for (size_t i = 0; i < bytes.length; i++) {
        uint8_t byte = (uint8_t)bytes.data[i];
        if (!islower(byte) && byte != '-' && byte != '_' && byte != '.')
            return false;
        is_hex &= isxdigit(byte) != 0;
    }
    return bytes.length <= MAX_WORD && !is_hex;
}

// Whether the next segment is likely to name an item, as in /users/alice and /user/alice.
static bool is_collection(struct bytes segment)
{
    static const char *const singulars[] = {
        "u",      "user", "username", "account", "profile", "member", "customer", "author",
        "person", "org",  "tenant",   "token",   "key",     "secret", "password", NULL};
    return segment.length &&
           (segment.data[segment.length - 1] == 's' || bytes_are_any_word(segment, singulars));
}

static void add_path_shape(struct text *shape, struct bytes path)
{
    bool names_item = false;
    while (path.length) {
        struct bytes segment = bytes_take_until(&path, "/");
        bool is_kept = segment.length == 0 || (!names_item && is_word(segment));
        add(shape, is_kept ? segment : (struct bytes){"*", 1});
        names_item = is_kept && is_collection(segment);
        if (path.length) {
            add_string(shape, "/");
            path = bytes_after(path, 1);
        }
    }
}

static void add_query_shape(struct text *shape, struct bytes query)
{
    while (query.length) {
        add(shape, (struct bytes){query.data, 1});
        query = bytes_after(query, 1);
        struct bytes value = bytes_take_until(&query, "&"), name = bytes_take_until(&value, "=");
        if (value.length && is_word(name)) {
            add(shape, name);
            add_string(shape, "=");
        }
        add_string(shape, "*");
    }
}

// Takes the scheme and the authority of a request to a proxy.
static void add_origin(struct text *text, struct bytes *target)
{
    struct bytes rest = *target, scheme = bytes_take_until(&rest, ":/?@");
    if (bytes_begin_with_word(rest, "://")) {
        add(text, scheme);
        add_string(text, "://");
        *target = bytes_after(rest, 3);
    }
    // Careless clients leave a slash or a question mark in a password unescaped.
    const char *at = memrchr(target->data, '@', target->length);
    rest = *target;
    struct bytes authority = bytes_take_until(&rest, "/?");
    if (at && (at < rest.data || bytes_hold_word(authority, ":"))) {
        add_string(text, HIDDEN_MARK);
        *target = bytes_after(*target, (size_t)(at - target->data));
    }
    add(text, bytes_take_until(target, "/?#;&"));
}

void http_describe(struct app_request *request, struct bytes method, struct bytes target)
{
    add(&request->text, method);
    add_string(&request->text, " ");
    add(&request->shape, method);
    add_string(&request->shape, " ");
    if (!bytes_begin_with_word(target, "/"))
        add_origin(&request->text, &target);
    add_without_credentials(&request->text, target);
    struct bytes path = bytes_take_until(&target, "?");
    add_path_shape(&request->shape, path.length ? path : (struct bytes){"*", 1});
    add_query_shape(&request->shape, target);
}
