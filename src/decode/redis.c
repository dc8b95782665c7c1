// Decodes Redis's RESP2 and RESP3. Any byte of a value can look like the start of a message, so a
// stream whose position is lost resumes only where a packet starts.
#include <ctype.h>

#include "decode/pairing.h"
#include "decode/redis_command.h"

#define BALANCED_TURNS 2
#define MAX_ELEMENTS ((uint64_t)1 << 40)
#define MAX_PUSH_NAME 16
#define SUBSCRIPTION_KINDS 3 // channels, patterns and shard channels

// An open request's `value` is this bit, and the number of its arguments.
#define HAS_SECRET ((uint64_t)1 << 63)

enum position {
    AT_UNKNOWN,
    AT_LINE,
    AT_STRING,
};

struct resp_stream {
    enum position position;
    uint64_t elements_left; // in the message, at all depths; 0 between messages
    uint64_t message_bytes;
    struct text line, string;
    char string_type;
    uint64_t string_length, string_read; // the second includes the line ending
    size_t string_wanted;
    nanoseconds time;
};

struct answer {
    char type; // 0 until any attributes have passed
    uint64_t length, elements_read;
    enum redis_kind confirms; // if its first element names a change of subscriptions
    bool is_message, is_error;
    uint64_t last_number;
};

enum reply_mode {
    REPLY_ON,
    REPLY_OFF,
    REPLY_SKIP_NEXT,
};

struct redis {
    struct exchange *exchange;
    struct pairing pairing;
    struct resp_stream streams[2];
    struct redis_command command;
    struct answer answer;
    struct text error;
    enum side last_sender;
    enum reply_mode reply_mode;
    uint64_t subscriptions[SUBSCRIPTION_KINDS];
    bool has_seen_all, uses_pushes, in_transaction, transaction_has_secret;
};

static void drop_command(struct redis *redis)
{
    if (redis->command.open) {
        redis->command.open->is_hidden = true;
        exchange_report(redis->exchange, redis->command.open, REQUEST_UNPAIRED, 0);
    }
    redis->command = (struct redis_command){0};
}

static void lose_position(struct redis *redis, enum side sender)
{
    struct resp_stream *stream = &redis->streams[sender];
    redis->exchange->summary.skipped[sender] += stream->message_bytes;
    stream->position = AT_UNKNOWN;
    stream->elements_left = stream->message_bytes = 0;
    text_clear(&stream->line);
    redis->has_seen_all = false;
    if (sender == SIDE_CLIENT)
        drop_command(redis);
    pairing_lose(&redis->pairing, sender);
}

static void start_string(struct resp_stream *stream, char type, uint64_t length, size_t wanted)
{
    stream->position = AT_STRING;
    stream->string_type = type;
    stream->string_length = length;
    stream->string_read = 0;
    stream->string_wanted = (size_t)MIN(length, wanted);
    text_clear(&stream->string);
}

// Follows CLIENT REPLY, which a transaction only queues.
static bool expects_answer(struct redis *redis, enum redis_kind kind)
{
    enum reply_mode mode = redis->reply_mode;
    if (mode == REPLY_SKIP_NEXT)
        redis->reply_mode = REPLY_ON;
    if (kind == REDIS_RESET || (kind == REDIS_REPLY_ON && !redis->in_transaction)) {
        redis->reply_mode = REPLY_ON;
        return kind != REDIS_RESET || mode != REPLY_SKIP_NEXT;
    }
    if ((kind == REDIS_REPLY_OFF || kind == REDIS_REPLY_SKIP) && !redis->in_transaction) {
        bool is_off = kind == REDIS_REPLY_OFF || mode == REPLY_OFF;
        redis->reply_mode = is_off ? REPLY_OFF : REPLY_SKIP_NEXT;
        return false;
    }
    return mode == REPLY_ON && kind != REDIS_NEVER_ANSWERED;
}

static void end_command(struct redis *redis)
{
    struct redis_command command = redis->command;
    struct resp_stream *stream = &redis->streams[SIDE_CLIENT];
    stream->message_bytes = 0;
    if (command.words == 0) {
        drop_command(redis);
        return;
    }
    redis->command = (struct redis_command){0};
    bool has_secret = command.secrecy == REDIS_HAS_HIDDEN;
    redis->transaction_has_secret |= has_secret && redis->in_transaction;
    has_secret |= command.kind == REDIS_EXEC && redis->transaction_has_secret;
    if (command.kind == REDIS_MULTI)
        redis->in_transaction = true;
    if (command.kind == REDIS_EXEC || command.kind == REDIS_DISCARD || command.kind == REDIS_RESET)
        redis->in_transaction = redis->transaction_has_secret = false;
    command.open->kind = (int)command.kind;
    command.open->value = (command.words - 1) | (has_secret ? HAS_SECRET : 0);
    if (expects_answer(redis, command.kind)) {
        pairing_open(&redis->pairing, command.open, stream->time,
                     redis->streams[SIDE_SERVER].message_bytes > 0);
    } else {
        command.open->request.sent_at = stream->time;
        exchange_report(redis->exchange, command.open, REQUEST_NO_ANSWER, 0);
    }
}

static bool read_client_line(struct redis *redis, struct bytes line)
{
    struct resp_stream *stream = &redis->streams[SIDE_CLIENT];
    char type = *(line.length ? line.data : "");
    uint64_t count = 0;
    bool has_count = line.length && bytes_to_count(bytes_after(line, 1), &count);
    if (stream->elements_left) {
        if (type != '$' || !has_count)
            return false;
        bool is_full = redis->command.open->request.text.length > MAX_REQUEST_TEXT;
        start_string(stream, type, count, is_full ? 0 : MAX_REQUEST_TEXT);
        return true;
    }
    if (type == '*' ? !has_count
                    : line.length && !redis->has_seen_all && !redis_is_inline_command(line))
        return false;
    redis->command.open = exchange_new_request(redis->exchange);
    if (!redis->command.open)
        return false;
    if (type == '*')
        stream->elements_left = count;
    else
        redis_command_add_inline(&redis->command, line);
    if (stream->elements_left == 0)
        end_command(redis);
    return true;
}

static bool changes_subscriptions(enum redis_kind kind)
{
    return kind >= REDIS_SUBSCRIBE && kind <= REDIS_SUNSUBSCRIBE;
}

// RESP2 sends pushes as arrays. A subscriber can run no command that is answered with another one.
static bool is_push(const struct redis *redis)
{
    const struct answer *answer = &redis->answer;
    const struct open_request *first = redis->exchange->first;
    if (answer->type != '*' || redis->uses_pushes || (!answer->is_message && !answer->confirms))
        return answer->type == '>';
    return redis->subscriptions[0] || redis->subscriptions[1] || redis->subscriptions[2] ||
           !first || changes_subscriptions((enum redis_kind)first->kind) ||
           first->kind == REDIS_PING || first->kind == REDIS_RESET;
}

// A command gets one confirmation for each channel that it names, or else for each that it leaves.
static void read_confirmation(struct redis *redis)
{
    const struct answer *answer = &redis->answer;
    unsigned kind = (unsigned)(answer->confirms - REDIS_SUBSCRIBE) % SUBSCRIPTION_KINDS;
    // The server counts channels and patterns together.
    uint64_t others = 0;
    if (kind < 2)
        others = redis->subscriptions[1 - kind] =
            MIN(redis->subscriptions[1 - kind], answer->last_number);
    redis->subscriptions[kind] = answer->last_number - others;

    struct open_request *first = redis->exchange->first;
    if (!first || first->kind != (int)answer->confirms)
        return;
    if (first->value > 1)
        first->value--;
    else if (first->value == 0 && !redis->has_seen_all && answer->last_number)
        pairing_lose(&redis->pairing, SIDE_SERVER);
    else if (first->value == 1 || redis->subscriptions[kind] == 0)
        pairing_answer(&redis->pairing, REQUEST_SUCCEEDED, redis->streams[SIDE_SERVER].time);
}

static void end_answer(struct redis *redis)
{
    const struct answer *answer = &redis->answer;
    struct resp_stream *stream = &redis->streams[SIDE_SERVER];
    struct open_request *first = redis->exchange->first;
    stream->message_bytes = 0;
    if (is_push(redis)) {
        redis->uses_pushes = answer->type == '>';
        if (answer->confirms)
            read_confirmation(redis);
        return;
    }
    enum redis_kind kind = first ? (enum redis_kind)first->kind : REDIS_ORDINARY;
    bool has_failed =
        answer->is_error && (answer->type == '-' || answer->type == '!' || kind == REDIS_EXEC);
    if (pairing_is_sure(&redis->pairing) && first) {
        if (has_failed)
            redis_set_error(&first->request,
                            (struct bytes){text_string(&redis->error), redis->error.length},
                            first->value & HAS_SECRET);
        else if (answer->type == '*' || answer->type == '~' || answer->type == '%')
            first->request.rows = (int64_t)answer->length;
    }
    if (!first)
        redis->reply_mode = REPLY_ON;
    if (kind == REDIS_RESET) {
        memset(redis->subscriptions, 0, sizeof(redis->subscriptions));
        redis->uses_pushes = false;
    }
    pairing_answer(&redis->pairing, has_failed ? REQUEST_FAILED : REQUEST_SUCCEEDED, stream->time);
    if ((kind == REDIS_MONITOR || kind == REDIS_SYNC) && !has_failed)
        redis->exchange->summary.opaque = OPAQUE_SWITCHED;
}

static void end_element(struct redis *redis)
{
    if (--redis->streams[SIDE_SERVER].elements_left == 0)
        end_answer(redis);
}

static void note_error(struct redis *redis, struct bytes error)
{
    if (redis->answer.is_error || !redis->answer.type)
        return;
    redis->answer.is_error = true;
    text_clear(&redis->error);
    request_text_add(&redis->error, error.data, error.length);
}

static bool is_value_line(struct bytes line, uint64_t *count)
{
    if (line.length == 0)
        return false;
    struct bytes rest = bytes_after(line, 1);
    switch (line.data[0]) {
    case '$':
    case '*':
        return bytes_to_count(rest, count) || bytes_are_word(rest, "-1");
    case '!':
    case '=':
    case '%':
    case '~':
    case '>':
    case '|':
        return bytes_to_count(rest, count);
    case ':':
    case '(':
        return bytes_to_count(rest, count) ||
               (rest.length && isdigit((uint8_t)rest.data[rest.length - 1]));
    case '_':
        return rest.length == 0;
    case '#':
        return rest.length == 1;
    default:
        return line.data[0] == '+' || line.data[0] == '-' || line.data[0] == ',';
    }
}

static bool read_server_line(struct redis *redis, struct bytes line)
{
    struct resp_stream *stream = &redis->streams[SIDE_SERVER];
    struct answer *answer = &redis->answer;
    if (stream->elements_left == 0) {
        *answer = (struct answer){0};
        stream->elements_left = 1;
        // What a replica gets is not RESP.
        const struct open_request *first = redis->exchange->first;
        if (first && first->kind == REDIS_SYNC && (line.length == 0 || line.data[0] != '-')) {
            end_element(redis);
            return true;
        }
    }
    uint64_t count = 0;
    if (!is_value_line(line, &count))
        return false;
    char type = line.data[0];
    bool is_null = line.length > 1 && line.data[1] == '-';
    if (answer->type) {
        answer->elements_read++;
    } else if (stream->elements_left == 1 && type != '|') {
        answer->type = type;
        answer->length = count;
    }
    if ((type == '$' && !is_null) || type == '=' || type == '!') {
        size_t wanted = answer->elements_read == 1 ? MAX_PUSH_NAME : 0;
        start_string(stream, type, count, type == '!' ? MAX_REQUEST_TEXT : wanted);
        return true;
    }
    if (type == '-')
        note_error(redis, bytes_after(line, 1));
    else if (type == ':')
        answer->last_number = count;
    else if (type == '*' || type == '~' || type == '>')
        stream->elements_left += count;
    else if (type == '%' || type == '|')
        stream->elements_left += 2 * count;
    if (stream->elements_left > MAX_ELEMENTS)
        return false;
    // An attribute comes before an element, and is not one itself.
    if (type != '|')
        end_element(redis);
    return true;
}

static void end_string(struct redis *redis, enum side sender, struct bytes string)
{
    static const char *const messages[] = {"message", "pmessage", "smessage", NULL};
    struct resp_stream *stream = &redis->streams[sender];
    struct answer *answer = &redis->answer;
    stream->position = AT_LINE;
    if (sender == SIDE_CLIENT) {
        redis_command_add(&redis->command, string, string.length < stream->string_length);
        if (--stream->elements_left == 0)
            end_command(redis);
        return;
    }
    if (stream->string_type == '!') {
        note_error(redis, string);
    } else if (answer->elements_read == 1 && (answer->length == 3 || answer->length == 4)) {
        enum redis_kind kind = redis_kind_of(string);
        answer->confirms = changes_subscriptions(kind) ? kind : REDIS_ORDINARY;
        answer->is_message = bytes_are_any_word(string, messages);
    }
    end_element(redis);
}

static struct bytes kept_string(const struct resp_stream *stream)
{
    return (struct bytes){text_string(&stream->string), stream->string.length};
}

static bool read_string(struct redis *redis, enum side sender, struct bytes *input)
{
    struct resp_stream *stream = &redis->streams[sender];
    uint64_t from = stream->string_read, left = stream->string_length + 2 - from;
    struct bytes piece = {input->data, (size_t)MIN(left, input->length)};
    *input = bytes_after(*input, piece.length);
    stream->message_bytes += piece.length;
    stream->string_read += piece.length;
    bool is_whole = from == 0 && piece.length == left;
    if (!is_whole && from < stream->string_wanted)
        text_add_bytes(&stream->string, piece.data,
                       MIN(piece.length, stream->string_wanted - (size_t)from));
    if (piece.length < left)
        return true;
    if (piece.data[piece.length - 1] != '\n')
        return false;
    end_string(redis, sender,
               is_whole ? (struct bytes){piece.data, stream->string_wanted} : kept_string(stream));
    return true;
}

static bool read_line(struct redis *redis, enum side sender, struct bytes *input)
{
    struct resp_stream *stream = &redis->streams[sender];
    struct bytes line;
    size_t before = input->length;
    bool is_whole = line_take(&stream->line, input, &line);
    stream->message_bytes += before - input->length;
    if (!is_whole)
        return true;
    return sender == SIDE_CLIENT ? read_client_line(redis, line) : read_server_line(redis, line);
}

static bool peek_line(struct bytes *bytes, struct bytes *line)
{
    *line = bytes_take_until(bytes, "\n");
    if (bytes->length == 0)
        return false;
    *bytes = bytes_after(*bytes, 1);
    if (line->length && line->data[line->length - 1] == '\r')
        line->length--;
    return true;
}

static bool peek_count(struct bytes *bytes, const char *type, uint64_t *count)
{
    struct bytes line;
    return bytes_begin_with_word(*bytes, type) && peek_line(bytes, &line) &&
           bytes_to_count(bytes_after(line, 1), count);
}

static bool starts_command(struct bytes bytes, bool may_be_inline)
{
    struct bytes line, rest = bytes;
    uint64_t count, length;
    if (peek_count(&rest, "*", &count))
        return count > 0 && peek_count(&rest, "$", &length) && peek_line(&rest, &line) &&
               line.length == length && redis_is_name(line);
    return may_be_inline && peek_line(&bytes, &line) && redis_is_inline_command(line);
}

static bool starts_message(const struct redis *redis, enum side sender, struct bytes bytes)
{
    struct bytes line;
    uint64_t count;
    if (sender == SIDE_CLIENT)
        return starts_command(bytes, redis->last_sender == SIDE_SERVER);
    return peek_line(&bytes, &line) && is_value_line(line, &count);
}

static void redis_add(void *state, enum side sender, struct bytes bytes, nanoseconds time)
{
    struct redis *redis = state;
    struct resp_stream *stream = &redis->streams[sender];
    struct conversation_summary *summary = &redis->exchange->summary;
    stream->time = time;
    if (stream->position == AT_UNKNOWN && starts_message(redis, sender, bytes))
        stream->position = AT_LINE;
    redis->last_sender = sender;
    while (bytes.length && summary->opaque == OPAQUE_NO) {
        if (stream->position == AT_UNKNOWN ||
            !(stream->position == AT_LINE ? read_line : read_string)(redis, sender, &bytes)) {
            stream->message_bytes += bytes.length;
            lose_position(redis, sender);
            break;
        }
    }
    summary->ran_out_of_memory |= stream->line.failed || stream->string.failed;
}

static void redis_add_gap(void *state, enum side sender, uint64_t length)
{
    struct redis *redis = state;
    struct resp_stream *stream = &redis->streams[sender];
    redis->last_sender = sender;
    // These strings decide how the answers are paired.
    bool is_needed =
        stream->string_read < stream->string_wanted &&
        (sender == SIDE_SERVER ? redis->answer.length == 3 || redis->answer.length == 4
                               : redis->command.words == 0 || redis->command.has_subcommand);
    if (stream->position != AT_STRING || is_needed ||
        length > stream->string_length + 2 - stream->string_read) {
        lose_position(redis, sender);
        return;
    }
    stream->string_wanted = stream->string.length;
    stream->string_read += length;
    if (stream->string_read == stream->string_length + 2)
        end_string(redis, sender, kept_string(stream));
}

static bool redis_recognises(enum side sender, struct bytes bytes, bool is_stream_start)
{
    return sender == SIDE_CLIENT && starts_command(bytes, is_stream_start);
}

static void *redis_create(struct exchange *exchange, bool has_start)
{
    struct redis *redis = malloc(sizeof(*redis));
    enum position position = has_start ? AT_LINE : AT_UNKNOWN;
    if (redis)
        *redis = (struct redis){.exchange = exchange,
                                .pairing = pairing_start(exchange, has_start, BALANCED_TURNS),
                                .streams = {{.position = position}, {.position = position}},
                                .has_seen_all = has_start};
    return redis;
}

static void redis_destroy(void *state)
{
    struct redis *redis = state;
    drop_command(redis);
    pairing_end(&redis->pairing);
    redis->exchange->summary.skipped[SIDE_CLIENT] += redis->streams[SIDE_CLIENT].message_bytes;
    for (size_t side = 0; side < ARRAY_LENGTH(redis->streams); side++) {
        text_free(&redis->streams[side].line);
        text_free(&redis->streams[side].string);
    }
    text_free(&redis->error);
    free(redis);
}

const struct protocol_decoder redis_decoder = {redis_recognises, redis_create, redis_add,
                                               redis_add_gap, redis_destroy};
