// A ClientHello is one handshake message, split into any number of records (RFC 8446, 4.1.2 and
// 5.1). Input that starts like TLS but is not a ClientHello counts as PROTOCOL_OTHER, and is left
// for the server to reject.
#include "spliced/wire/hello.h"

#define RECORD_HEAD 5
#define RECORD_HANDSHAKE 22
#define MESSAGE_CLIENT_HELLO 1
#define VERSION_AND_RANDOM 34
#define EXTENSION_SERVER_NAME 0
#define EXTENSION_ALPN 16
#define MAX_METHOD_LENGTH 32
#define MAX_REQUEST_LINE (8 * KIB)

static const struct {
    const char *start;
    enum protocol protocol;
} signatures[] = {
    {"\x16\x03", PROTOCOL_TLS},  {"SSH-", PROTOCOL_SSH},      {"GET ", PROTOCOL_HTTP},
    {"HEAD ", PROTOCOL_HTTP},    {"POST ", PROTOCOL_HTTP},    {"PUT ", PROTOCOL_HTTP},
    {"DELETE ", PROTOCOL_HTTP},  {"OPTIONS ", PROTOCOL_HTTP}, {"PATCH ", PROTOCOL_HTTP},
    {"CONNECT ", PROTOCOL_HTTP}, {"TRACE ", PROTOCOL_HTTP},   {"PRI * HTTP/2", PROTOCOL_HTTP},
};

// IANA's other HTTP methods, and those of caches and UPnP. Redis, SIP and RTSP use some of these
// words too, so the whole request line decides.
static const char *const other_methods[] = {
    "ACL ",
    "BAN ",
    "BASELINE-CONTROL ",
    "BIND ",
    "CHECKIN ",
    "CHECKOUT ",
    "COPY ",
    "LABEL ",
    "LINK ",
    "LOCK ",
    "M-SEARCH ",
    "MERGE ",
    "MKACTIVITY ",
    "MKCALENDAR ",
    "MKCOL ",
    "MKREDIRECTREF ",
    "MKWORKSPACE ",
    "MOVE ",
    "NOTIFY ",
    "ORDERPATCH ",
    "PROPFIND ",
    "PROPPATCH ",
    "PURGE ",
    "QUERY ",
    "REBIND ",
    "REPORT ",
    "SEARCH ",
    "SUBSCRIBE ",
    "UNBIND ",
    "UNCHECKOUT ",
    "UNLINK ",
    "UNLOCK ",
    "UNSUBSCRIBE ",
    "UPDATE ",
    "UPDATEREDIRECTREF ",
    "VERSION-CONTROL ",
};

// These consume bytes from the front of `from`. If it is too short, they empty it and return
// nothing.
static struct bytes take(struct bytes *from, size_t length)
{
    if (length > from->length || length == 0) {
        from->length = length ? 0 : from->length;
        return (struct bytes){0};
    }
    struct bytes taken = {from->data, length};
    *from = (struct bytes){from->data + length, from->length - length};
    return taken;
}

static size_t take_number(struct bytes *from, size_t width)
{
    return (size_t)big_endian(take(from, width));
}

static struct bytes take_vector(struct bytes *from, size_t width)
{
    return take(from, take_number(from, width));
}

struct bytes hello_parse_server_name(struct bytes extension)
{
    struct bytes names = take_vector(&extension, 2);
    while (names.length) {
        bool is_host_name = take_number(&names, 1) == 0;
        struct bytes name = take_vector(&names, 2);
        if (is_host_name)
            return name;
    }
    return (struct bytes){0};
}

struct bytes alpn_list_next(struct bytes *list)
{
    return take_vector(list, 1);
}

bool alpn_list_has(struct bytes list, struct bytes protocol)
{
    for (struct bytes next; (next = alpn_list_next(&list)).length;)
        if (next.length == protocol.length && memcmp(next.data, protocol.data, next.length) == 0)
            return true;
    return false;
}

static void parse_body(struct hello *hello, struct bytes body)
{
    take(&body, VERSION_AND_RANDOM);
    take_vector(&body, 1); // session id
    take_vector(&body, 2); // cipher suites
    take_vector(&body, 1); // compression methods
    for (struct bytes extensions = take_vector(&body, 2); extensions.length;) {
        size_t type = take_number(&extensions, 2);
        struct bytes extension = take_vector(&extensions, 2);
        if (type == EXTENSION_SERVER_NAME && !hello->server_name.length)
            hello->server_name = hello_parse_server_name(extension);
        else if (type == EXTENSION_ALPN && !hello->alpn_list.length)
            hello->alpn_list = take_vector(&extension, 2);
    }
}

static enum hello_progress not_tls(struct hello *hello)
{
    hello->protocol = PROTOCOL_OTHER;
    return HELLO_KNOWN;
}

enum hello_progress hello_read_message(struct hello *hello, size_t available, size_t longest)
{
    struct bytes message = {hello->message.data, available};
    if (hello->message.failed)
        return HELLO_NO_MEMORY;
    if (message.length < HELLO_MESSAGE_HEAD)
        return HELLO_PARTIAL;
    if (take_number(&message, 1) != MESSAGE_CLIENT_HELLO)
        return not_tls(hello);
    size_t length = take_number(&message, 3);
    if (length > longest)
        return HELLO_TOO_LONG;
    if (message.length < length)
        return HELLO_PARTIAL;
    hello->protocol = PROTOCOL_TLS;
    parse_body(hello, take(&message, length));
    return HELLO_KNOWN;
}

static enum hello_progress read_records(struct hello *hello, struct bytes input)
{
    enum hello_progress progress = HELLO_PARTIAL;
    while (progress == HELLO_PARTIAL && hello->scanned < input.length) {
        struct bytes rest = {input.data + hello->scanned, input.length - hello->scanned};
        if (hello->record_left == 0) {
            if (rest.length < RECORD_HEAD)
                break;
            bool is_handshake = take_number(&rest, 2) == (RECORD_HANDSHAKE << 8 | 3);
            take(&rest, 1);
            hello->record_left = take_number(&rest, 2);
            if (!is_handshake || hello->record_left == 0)
                return not_tls(hello);
            hello->scanned += RECORD_HEAD;
        }
        size_t length = MIN(hello->record_left, rest.length);
        text_add_bytes(&hello->message, rest.data, length);
        hello->scanned += length;
        hello->record_left -= length;
        progress = hello_read_message(hello, hello->message.length, HELLO_LONGEST);
    }
    return progress;
}

// Whether `input` and `start` are equal up to the length of the shorter one.
static bool may_start_with(struct bytes input, const char *start)
{
    return memcmp(input.data, start, MIN(strlen(start), input.length)) == 0;
}

static bool may_have_known_method(struct bytes input)
{
    for (size_t i = 0; i < ARRAY_LENGTH(other_methods); i++)
        if (may_start_with(input, other_methods[i]))
            return true;
    return false;
}

static bool is_in_method(char byte)
{
    return (byte >= 'A' && byte <= 'Z') || byte == '-' || byte == '_';
}

// METHOD SP TARGET SP "HTTP/" (RFC 9112, section 3). Any word can be a method. But a client that
// has sent only an unknown word may be waiting for a reply, so do not wait for more bytes then.
static enum hello_progress read_request_line(struct hello *hello, struct bytes input)
{
    size_t method = 0;
    while (method < MIN(input.length, MAX_METHOD_LENGTH) && is_in_method(input.data[method]))
        method++;
    if (method + 1 >= input.length)
        return may_have_known_method(input) ? HELLO_UNDECIDED : HELLO_KNOWN;
    struct bytes target = {input.data + method + 1, input.length - method - 1};
    if (method == 0 || input.data[method] != ' ' ||
        !(may_start_with(target, "/") || may_start_with(target, "* ") ||
          may_start_with(target, "http://") || may_start_with(target, "https://")))
        return HELLO_KNOWN;
    size_t end = MIN(target.length, MAX_REQUEST_LINE);
    while (hello->scanned < end && (uint8_t)target.data[hello->scanned] > ' ')
        hello->scanned++;
    struct bytes version = {target.data + hello->scanned, target.length - hello->scanned};
    if (hello->scanned < MAX_REQUEST_LINE && !may_start_with(version, " HTTP/"))
        return HELLO_KNOWN;
    if (hello->scanned < MAX_REQUEST_LINE && version.length < strlen(" HTTP/"))
        return HELLO_UNDECIDED;
    hello->protocol = PROTOCOL_HTTP;
    return HELLO_KNOWN;
}

enum hello_progress hello_read(struct hello *hello, struct bytes input)
{
    hello->protocol = PROTOCOL_OTHER;
    enum hello_progress progress = input.length ? HELLO_KNOWN : HELLO_UNDECIDED;
    for (size_t i = 0; i < ARRAY_LENGTH(signatures) && input.length; i++) {
        if (!may_start_with(input, signatures[i].start))
            continue;
        if (input.length < strlen(signatures[i].start)) {
            progress = signatures[i].protocol == PROTOCOL_TLS ? HELLO_PARTIAL : HELLO_UNDECIDED;
            continue;
        }
        hello->protocol = signatures[i].protocol;
        return hello->protocol == PROTOCOL_TLS ? read_records(hello, input) : HELLO_KNOWN;
    }
    return progress == HELLO_KNOWN ? read_request_line(hello, input) : progress;
}

void hello_free(struct hello *hello)
{
    text_free(&hello->message);
}
