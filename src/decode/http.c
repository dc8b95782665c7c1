// Finds the bounds of HTTP/1 messages. A body may hold what looks like a message, so a stream whose
// position is lost resumes only where a packet starts.
//
// No library fits: http-parser is no longer maintained, and Debian 12 has no llhttp to link with.
// Neither can step over a gap in a body.
#include <ctype.h>

#include "decode/http_target.h"
#include "decode/lines.h"
#include "decode/pairing.h"

// Few clients pipeline.
#define BALANCED_TURNS 1
#define MAX_METHOD 20
#define MAX_CHUNK_DIGITS 15
#define VERSION_LENGTH (sizeof("HTTP/1.1") - 1)
#define HTTP2_PREFACE "pri * http/2.0"

enum http_kind {
    HTTP_ORDINARY,
    HTTP_HEAD,
    HTTP_CONNECT,
};

enum position {
    AT_UNKNOWN,
    AT_FIRST_LINE,
    AT_HEADER,
    AT_BODY,
    AT_BODY_UNTIL_CLOSE,
    AT_CHUNK_SIZE,
    AT_CHUNK,
    AT_CHUNK_END,
    AT_TRAILER,
};

enum framing {
    FRAMING_NONE,
    FRAMING_LENGTH,
    FRAMING_CHUNKS,
    FRAMING_OTHER_CODING,
};

struct http_stream {
    enum position position;
    enum framing framing;
    uint64_t left; // of the body or the chunk
    uint64_t head_bytes;
    bool may_omit_body; // until its first byte
    struct text line;
    nanoseconds time;
};

struct http {
    struct exchange *exchange;
    struct pairing pairing;
    struct http_stream streams[2];
    struct open_request *unopened; // until its head ends
    unsigned status;
};

static bool is_version(struct bytes bytes)
{
    return bytes.length == VERSION_LENGTH && memcmp(bytes.data, "HTTP/1.", VERSION_LENGTH - 1) == 0;
}

// Returns 0 unless the bytes start with a status line.
static unsigned status_of(struct bytes bytes)
{
    uint64_t status;
    if (bytes.length < VERSION_LENGTH + 4 ||
        !is_version((struct bytes){bytes.data, VERSION_LENGTH}) ||
        bytes.data[VERSION_LENGTH] != ' ' ||
        !bytes_to_count((struct bytes){bytes.data + VERSION_LENGTH + 1, 3}, &status))
        return 0;
    return status >= 100 ? (unsigned)status : 0;
}

static bool split_request_line(struct bytes line, struct bytes *method, struct bytes *target)
{
    *method = bytes_take_until(&line, " ");
    if (method->length < 3 || method->length > MAX_METHOD || line.length < VERSION_LENGTH + 3)
        return false;
    for (size_t i = 0; i < method->length; i++)
        if (!isupper((uint8_t)method->data[i]) && method->data[i] != '-' && method->data[i] != '_')
            return false;
    *target = (struct bytes){line.data + 1, line.length - VERSION_LENGTH - 2};
    return target->data[target->length] == ' ' && is_version(bytes_after(line, target->length + 2));
}

// Only well-known methods count, since the tail of a method looks like another one.
static bool starts_request(struct bytes bytes)
{
    static const char *const methods[] = {
        "get",   "head",     "post",  "put",  "delete", "connect", "options", "trace", "patch",
        "purge", "propfind", "mkcol", "copy", "move",   "report",  "query",   NULL};
    struct bytes method, target, line = bytes_take_until(&bytes, "\r\n");
    return bytes_are_word(line, HTTP2_PREFACE) ||
           (split_request_line(line, &method, &target) && bytes_are_any_word(method, methods));
}

static bool starts_message(enum side sender, struct bytes bytes)
{
    return sender == SIDE_CLIENT ? starts_request(bytes) : status_of(bytes) != 0;
}

static void report_unopened(struct http *http, enum request_result result)
{
    if (http->unopened)
        exchange_report(http->exchange, http->unopened, result, 0);
    http->unopened = NULL;
}

static void lose_position(struct http *http, enum side sender)
{
    struct http_stream *stream = &http->streams[sender];
    http->exchange->summary.skipped[sender] += stream->head_bytes;
    text_clear(&stream->line);
    *stream = (struct http_stream){.position = AT_UNKNOWN, .line = stream->line};
    if (sender == SIDE_CLIENT)
        report_unopened(http, REQUEST_UNPAIRED);
    pairing_lose(&http->pairing, sender);
}

static void end_message(struct http *http, enum side sender)
{
    struct http_stream *stream = &http->streams[sender];
    struct exchange *exchange = http->exchange;
    stream->position = AT_FIRST_LINE;
    stream->may_omit_body = false;
    if (sender == SIDE_CLIENT) {
        if (exchange->last)
            exchange->last->request.sent_at = stream->time;
        return;
    }
    unsigned status = http->status;
    char code[] = {(char)('0' + status / 100), (char)('0' + status / 10 % 10),
                   (char)('0' + status % 10)};
    if (pairing_is_sure(&http->pairing))
        request_text_add(&exchange->first->request.code, code, sizeof(code));
    pairing_answer(&http->pairing, status >= 400 ? REQUEST_FAILED : REQUEST_SUCCEEDED,
                   stream->time);
}

static void start_body(struct http *http, enum side sender)
{
    struct http_stream *stream = &http->streams[sender];
    if (stream->framing == FRAMING_CHUNKS)
        stream->position = AT_CHUNK_SIZE;
    else if (stream->framing == FRAMING_LENGTH && stream->left)
        stream->position = AT_BODY;
    else if (stream->framing != FRAMING_LENGTH && sender == SIDE_SERVER)
        stream->position = AT_BODY_UNTIL_CLOSE;
    else
        end_message(http, sender);
}

// A request is open from the end of its head, since the server need not wait for the body.
static void end_request_head(struct http *http)
{
    const struct http_stream *server = &http->streams[SIDE_SERVER];
    pairing_open(&http->pairing, http->unopened, http->streams[SIDE_CLIENT].time,
                 server->position > AT_FIRST_LINE);
    http->unopened = NULL;
    start_body(http, SIDE_CLIENT);
}

static void end_answer_head(struct http *http)
{
    struct http_stream *stream = &http->streams[SIDE_SERVER];
    const struct open_request *first = http->exchange->first;
    enum http_kind kind = first ? (enum http_kind)first->kind : HTTP_ORDINARY;
    unsigned status = http->status;
    if (status == 101 || (kind == HTTP_CONNECT && status / 100 == 2)) {
        end_message(http, SIDE_SERVER);
        http->exchange->summary.opaque = OPAQUE_SWITCHED;
    } else if (status < 200) {
        stream->position = AT_FIRST_LINE;
    } else if (kind == HTTP_HEAD || status == 204 || status == 304) {
        end_message(http, SIDE_SERVER);
    } else {
        // It may answer a HEAD that was not seen.
        stream->may_omit_body = !pairing_is_sure(&http->pairing);
        start_body(http, SIDE_SERVER);
    }
}

static bool read_first_line(struct http *http, enum side sender, struct bytes line)
{
    struct http_stream *stream = &http->streams[sender];
    struct bytes method, target;
    if (line.length == 0) {
        stream->head_bytes = 0;
        return true;
    }
    if (sender == SIDE_SERVER) {
        http->status = status_of(line);
        if (!http->status)
            return false;
        // The server refuses a request before its head ends.
        if (http->unopened && !http->exchange->first && !http->pairing.turns_left) {
            end_request_head(http);
            lose_position(http, SIDE_CLIENT);
        }
    } else if (bytes_are_word(line, HTTP2_PREFACE)) {
        http->exchange->summary.opaque = OPAQUE_SWITCHED;
    } else {
        if (!split_request_line(line, &method, &target))
            return false;
        http->unopened = exchange_new_request(http->exchange);
        if (!http->unopened)
            return false;
        http_describe(&http->unopened->request, method, target);
        http->unopened->request.sent_at = stream->time;
        if (bytes_are_word(method, "head"))
            http->unopened->kind = HTTP_HEAD;
        else if (bytes_are_word(method, "connect"))
            http->unopened->kind = HTTP_CONNECT;
    }
    stream->position = AT_HEADER;
    stream->framing = FRAMING_NONE;
    return true;
}

static struct bytes trim(struct bytes bytes)
{
    while (bytes.length && isblank((uint8_t)bytes.data[0]))
        bytes = bytes_after(bytes, 1);
    while (bytes.length && isblank((uint8_t)bytes.data[bytes.length - 1]))
        bytes.length--;
    return bytes;
}

// The last item of the list after a header's colon.
static struct bytes last_item(struct bytes rest)
{
    const char *comma = memrchr(rest.data, ',', rest.length);
    return trim(bytes_after(rest, comma ? (size_t)(comma - rest.data) + 1 : 1));
}

static bool read_header(struct http_stream *stream, struct bytes line)
{
    struct bytes name = bytes_take_until(&line, ":");
    if (line.length == 0)
        return isblank((uint8_t)name.data[0]);
    if (bytes_are_word(name, "transfer-encoding")) {
        bool is_chunked = bytes_are_word(last_item(line), "chunked");
        stream->framing = is_chunked ? FRAMING_CHUNKS : FRAMING_OTHER_CODING;
    } else if (bytes_are_word(name, "content-length") && stream->framing <= FRAMING_LENGTH) {
        uint64_t length;
        if (!bytes_to_count(last_item(line), &length) ||
            (stream->framing == FRAMING_LENGTH && length != stream->left))
            return false;
        stream->framing = FRAMING_LENGTH;
        stream->left = length;
    } else if (bytes_are_word(name, "expect")) {
        stream->may_omit_body = true;
    }
    return true;
}

static bool read_chunk_size(struct http_stream *stream, struct bytes line)
{
    struct bytes digits = trim(bytes_take_until(&line, ";"));
    stream->left = 0;
    for (size_t i = 0; i < digits.length; i++) {
        int digit = tolower((uint8_t)digits.data[i]);
        if (!isxdigit(digit) || stream->left >> (4 * MAX_CHUNK_DIGITS))
            return false;
        stream->left =
            stream->left * 16 + (uint64_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    stream->position = stream->left ? AT_CHUNK : AT_TRAILER;
    return digits.length > 0;
}

static bool read_line(struct http *http, enum side sender, struct bytes line)
{
    struct http_stream *stream = &http->streams[sender];
    switch (stream->position) {
    case AT_FIRST_LINE:
        return read_first_line(http, sender, line);
    case AT_HEADER:
        if (line.length)
            return read_header(stream, line);
        (sender == SIDE_CLIENT ? end_request_head : end_answer_head)(http);
        break;
    case AT_CHUNK_SIZE:
        if (!read_chunk_size(stream, line))
            return false;
        break;
    case AT_CHUNK_END:
        if (line.length)
            return false;
        stream->position = AT_CHUNK_SIZE;
        break;
    default:
        if (line.length == 0)
            end_message(http, sender);
    }
    stream->head_bytes = 0;
    return true;
}

static void skip_body(struct http *http, enum side sender, uint64_t length)
{
    struct http_stream *stream = &http->streams[sender];
    stream->left -= length;
    if (stream->left == 0 && stream->position == AT_CHUNK)
        stream->position = AT_CHUNK_END;
    else if (stream->left == 0)
        end_message(http, sender);
}

static bool read_some(struct http *http, enum side sender, struct bytes *input)
{
    struct http_stream *stream = &http->streams[sender];
    if (stream->position == AT_BODY || stream->position == AT_CHUNK) {
        size_t length = (size_t)MIN(stream->left, input->length);
        *input = bytes_after(*input, length);
        skip_body(http, sender, length);
        return true;
    }
    struct bytes line;
    size_t before = input->length;
    bool is_whole = line_take(&stream->line, input, &line);
    stream->head_bytes += before - input->length;
    http->exchange->summary.ran_out_of_memory |= stream->line.failed;
    return !is_whole || read_line(http, sender, line);
}

static void http_add(void *state, enum side sender, struct bytes bytes, nanoseconds time)
{
    struct http *http = state;
    struct http_stream *stream = &http->streams[sender];
    stream->time = time;
    if (stream->position == AT_UNKNOWN && starts_message(sender, bytes))
        stream->position = AT_FIRST_LINE;
    while (bytes.length && http->exchange->summary.opaque == OPAQUE_NO) {
        if (stream->may_omit_body && stream->position > AT_HEADER) {
            stream->may_omit_body = false;
            // A client that asked first may keep its body, once it has been refused.
            if ((sender == SIDE_SERVER || !http->exchange->first) && starts_message(sender, bytes))
                end_message(http, sender);
        }
        if (stream->position == AT_BODY_UNTIL_CLOSE)
            return;
        if (stream->position == AT_UNKNOWN || !read_some(http, sender, &bytes)) {
            stream->head_bytes += bytes.length;
            lose_position(http, sender);
            return;
        }
    }
}

static void http_add_gap(void *state, enum side sender, uint64_t length)
{
    struct http *http = state;
    struct http_stream *stream = &http->streams[sender];
    bool is_length_known = stream->position == AT_BODY || stream->position == AT_CHUNK;
    bool is_in_doubt = stream->may_omit_body && (sender == SIDE_SERVER || !http->exchange->first);
    if (!is_in_doubt && is_length_known && length <= stream->left) {
        stream->may_omit_body = false;
        skip_body(http, sender, length);
    } else if (is_in_doubt || stream->position != AT_BODY_UNTIL_CLOSE) {
        lose_position(http, sender);
    }
}

// At its start, a long request line may not fit in the first packet.
static bool http_recognises(enum side sender, struct bytes bytes, bool is_stream_start)
{
    if (is_stream_start && sender == SIDE_CLIENT) {
        struct bytes method, target, line = bytes_take_until(&bytes, "\r\n");
        return starts_request(line) || split_request_line(line, &method, &target) ||
               (bytes.length == 0 &&
                (bytes_begin_with_word(line, "get /") || bytes_begin_with_word(line, "post /")));
    }
    return starts_message(sender, bytes);
}

static void *http_create(struct exchange *exchange, bool has_start)
{
    struct http *http = malloc(sizeof(*http));
    enum position position = has_start ? AT_FIRST_LINE : AT_UNKNOWN;
    if (http)
        *http = (struct http){.exchange = exchange,
                              .pairing = pairing_start(exchange, has_start, BALANCED_TURNS),
                              .streams = {{.position = position}, {.position = position}}};
    return http;
}

static void http_destroy(void *state)
{
    struct http *http = state;
    if (http->streams[SIDE_SERVER].position == AT_BODY_UNTIL_CLOSE)
        end_message(http, SIDE_SERVER);
    pairing_end(&http->pairing);
    exchange_report_all(http->exchange, REQUEST_UNANSWERED);
    report_unopened(http, REQUEST_UNANSWERED);
    text_free(&http->streams[SIDE_CLIENT].line);
    text_free(&http->streams[SIDE_SERVER].line);
    free(http);
}

const struct protocol_decoder http_decoder = {http_recognises, http_create, http_add, http_add_gap,
                                              http_destroy};
