// The MySQL and MariaDB protocol: the log-in, and the pairing of commands with answers.
//
// After a join or a gap, the client's stream resumes at a packet of the capture that holds nothing
// but commands, and the server's at the first bytes after a command. Sequence numbers show whether
// those start an answer. It may still be an older command's: pairing.h says when that is ruled out.
#include "decode/mysql_command.h"
#include "decode/pairing.h"

#define MAX_COMMAND_HEAD (64 * KIB)
#define MAX_ANSWER_HEAD KIB
#define TURNS_UNTIL_SURE 2

#define PROTOCOL_VERSION 10
#define CLIENT_COMPRESS (1U << 5)
#define CLIENT_PROTOCOL_41 (1U << 9)
#define CLIENT_SSL (1U << 11)
#define CLIENT_DEPRECATE_EOF (1U << 24)
#define CLIENT_ZSTD_COMPRESSION (1U << 26)
#define CLIENT_QUERY_ATTRIBUTES (1U << 27)

enum client_state {
    CLIENT_LOST,
    CLIENT_LOGS_IN,
    CLIENT_SENDS_COMMANDS,
    CLIENT_SENDS_FILE,
};

enum server_state {
    SERVER_LOST,
    SERVER_GREETS,
    SERVER_IDLE,
    SERVER_ANSWERS,
    SERVER_MAY_SEND_EOF, // after a prepared statement's definitions, if the style is unknown
};

struct mysql {
    struct exchange *exchange;
    struct mysql_framer framers[2];
    enum client_state client;
    enum server_state server;
    uint32_t capabilities;
    enum mysql_eof_style eof_style;
    struct mysql_session session;
    struct mysql_answer answer;
    struct pairing pairing;
    nanoseconds now;
};

// The server's capabilities, or 0 if this is no greeting.
static uint32_t read_greeting(struct bytes payload)
{
    struct mysql_fields fields = {.rest = payload};
    if (mysql_take_integer(&fields, 1) != PROTOCOL_VERSION)
        return 0;
    struct bytes version = mysql_take(&fields, strnlen(fields.rest.data, fields.rest.length) + 1);
    mysql_take(&fields, 12); // the connection's id, and the start of the challenge
    uint64_t filler = mysql_take_integer(&fields, 1), low = mysql_take_integer(&fields, 2);
    if (fields.is_short || filler || version.data[0] < '0' || version.data[0] > '9')
        return 0;
    mysql_take(&fields, 3);
    return (uint32_t)(low | mysql_take_integer(&fields, 2) << 16);
}

// The payload, if the bytes are exactly one packet with the sequence number 0.
static struct bytes first_payload(struct bytes bytes)
{
    struct mysql_fields fields = {.rest = bytes};
    uint64_t header = mysql_take_integer(&fields, MYSQL_HEADER_SIZE);
    return (struct bytes){fields.rest.data, header == fields.rest.length ? fields.rest.length : 0};
}

// A server that is full, or that blocks the host, sends an error in place of its greeting.
static bool is_refusal(struct bytes payload)
{
    unsigned number = mysql_read_error(&(struct mysql_message){.head = payload}).number;
    return payload.length > 3 && (uint8_t)payload.data[0] == 0xff && number >= 1000 &&
           number < 5000;
}

// A compressed packet's header has a second length, which is 0 if the payload was left as it is.
static bool is_compressed_command(struct bytes bytes)
{
    struct mysql_fields fields = {.rest = bytes};
    uint64_t header = mysql_take_integer(&fields, MYSQL_HEADER_SIZE);
    uint64_t plain_length = mysql_take_integer(&fields, 3);
    if (header != fields.rest.length || fields.rest.length <= MYSQL_HEADER_SIZE)
        return false;
    if (plain_length == 0)
        return mysql_command_likeness(fields.rest) != UNLIKE_COMMAND;
    return memcmp(fields.rest.data, "\x78\x9c", 2) == 0 ||
           memcmp(fields.rest.data, "\x28\xb5\x2f\xfd", 4) == 0;
}

static bool recognises(enum side sender, struct bytes bytes, bool is_stream_start)
{
    if (sender == SIDE_CLIENT)
        return mysql_command_likeness(bytes) == SURELY_COMMAND || is_compressed_command(bytes);
    struct bytes payload = first_payload(bytes);
    return read_greeting(payload) || (is_stream_start && is_refusal(payload));
}

static bool is_sure(const struct mysql *mysql)
{
    return mysql->pairing.turns_left == 0;
}

static void drop_partial_message(struct mysql *mysql, enum side sender)
{
    mysql->exchange->summary.skipped[sender] += mysql->framers[sender].taken;
    mysql_framer_reset(&mysql->framers[sender]);
}

// Compression starts once the log-in has succeeded.
static void start_compression(struct mysql *mysql)
{
    bool is_agreed = mysql->capabilities & (CLIENT_COMPRESS | CLIENT_ZSTD_COMPRESSION);
    if (is_agreed && mysql->client == CLIENT_SENDS_COMMANDS)
        mysql->exchange->summary.opaque = OPAQUE_COMPRESSED;
}

static void lose_pairing(struct mysql *mysql)
{
    if (mysql->exchange->first)
        start_compression(mysql); // the end of the log-in is lost
    pairing_lose(&mysql->pairing, SIDE_SERVER);
    mysql_statements_remove_unsure(&mysql->session.statements);
    drop_partial_message(mysql, SIDE_SERVER);
    mysql->server = SERVER_LOST;
}

static void lose_client(struct mysql *mysql)
{
    lose_pairing(mysql);
    mysql_statements_forget_types(&mysql->session.statements);
    drop_partial_message(mysql, SIDE_CLIENT);
    mysql->client = CLIENT_LOST;
}

static void skip_message(struct mysql *mysql, enum side sender, const struct mysql_message *message)
{
    mysql->exchange->summary.skipped[sender] += MYSQL_HEADER_SIZE + message->length;
    if (sender == SIDE_CLIENT)
        lose_client(mysql);
    else
        lose_pairing(mysql);
}

static void open_request(struct mysql *mysql, struct open_request *open)
{
    bool was_sure = is_sure(mysql);
    if (mysql->server == SERVER_LOST)
        mysql->server = SERVER_IDLE;
    pairing_open(&mysql->pairing, open, mysql->now, false);
    if (!mysql->exchange->first) // there were too many
        lose_pairing(mysql);
    else if (!was_sure && is_sure(mysql))
        mysql_statements_confirm(&mysql->session.statements);
}

// It is shown only if it fails.
static void open_login(struct mysql *mysql)
{
    struct open_request *open = exchange_new_request(mysql->exchange);
    if (!open) {
        lose_pairing(mysql);
        return;
    }
    text_add(&open->request.text, "(log in)");
    text_add(&open->request.shape, "(log in)");
    open->is_hidden = true;
    open->kind = EXPECT_LOGIN | KIND_IS_FIRST_LOGIN;
    open_request(mysql, open);
}

static void read_login(struct mysql *mysql, const struct mysql_message *message)
{
    struct mysql_fields fields = {.rest = message->head};
    uint32_t asked = (uint32_t)mysql_take_integer(&fields, 4);
    if (fields.is_short || message->sequence != 1) {
        skip_message(mysql, SIDE_CLIENT, message);
        return;
    }
    if (asked & CLIENT_SSL || !(asked & CLIENT_PROTOCOL_41)) {
        mysql->exchange->summary.opaque = asked & CLIENT_SSL ? OPAQUE_ENCRYPTED : OPAQUE_UNKNOWN;
        return;
    }
    mysql->capabilities &= asked;
    if (mysql->capabilities) {
        mysql->eof_style = mysql->capabilities & CLIENT_DEPRECATE_EOF ? EOF_OMITTED : EOF_SENT;
        mysql->session.attributes =
            mysql->capabilities & CLIENT_QUERY_ATTRIBUTES ? ATTRIBUTES_SENT : ATTRIBUTES_OMITTED;
    }
    mysql->client = CLIENT_SENDS_COMMANDS;
    open_login(mysql);
}

static void read_command(struct mysql *mysql, const struct mysql_message *message)
{
    struct exchange *exchange = mysql->exchange;
    if (message->sequence != 0 && exchange->first &&
        (exchange->first->kind & KIND_EXPECTED_MASK) == EXPECT_LOGIN)
        return; // credentials
    if (message->sequence != 0 || message->head.length == 0) {
        skip_message(mysql, SIDE_CLIENT, message);
        return;
    }
    if (!is_sure(mysql) && mysql->framers[SIDE_SERVER].taken)
        lose_pairing(mysql); // or a false length could swallow many answers
    struct open_request *open = exchange_new_request(exchange);
    if (!open) {
        skip_message(mysql, SIDE_CLIENT, message);
        return;
    }
    enum mysql_sequel sequel = mysql_command_describe(&mysql->session, message, open);
    if (sequel == SEQUEL_ANSWER) {
        open_request(mysql, open);
        return;
    }
    open->request.sent_at = mysql->now;
    exchange_report(exchange, open, REQUEST_NO_ANSWER, 0);
    if (sequel == SEQUEL_REPLICATION)
        exchange->summary.opaque = OPAQUE_SWITCHED;
}

static void read_from_client(struct mysql *mysql, const struct mysql_message *message)
{
    if (mysql->client == CLIENT_LOGS_IN)
        read_login(mysql, message);
    else if (mysql->client == CLIENT_SENDS_COMMANDS)
        read_command(mysql, message);
    else if (message->length == 0) // the end of the file
        mysql->client = CLIENT_SENDS_COMMANDS;
}

static void describe_error(struct open_request *open, const struct mysql_message *message)
{
    struct mysql_error error = mysql_read_error(message);
    struct text *shown = &open->request.message;
    text_printf(&open->request.code, "%u", error.number);
    if (!(open->kind & KIND_HIDES_MESSAGE))
        request_text_add(shown, error.message.data, error.message.length);
    if (error.state.length)
        text_printf(shown, "%s(SQLSTATE %.5s)", shown->length ? " " : "", error.state.data);
}

static void finish_answer(struct mysql *mysql, const struct mysql_message *last, bool has_failed)
{
    struct open_request *open = mysql->exchange->first;
    const struct mysql_answer *answer = &mysql->answer;
    if (open->value && has_failed)
        mysql_statements_remove(&mysql->session.statements, open->value);
    else if (open->value)
        mysql_statements_set_id(&mysql->session.statements, open->value, answer->statement_id,
                                answer->parameter_count, !is_sure(mysql));
    if (open->kind & KIND_IS_FIRST_LOGIN) {
        open->is_hidden = !has_failed;
        if (!has_failed)
            start_compression(mysql);
    }
    bool may_send_eof = answer->expected == EXPECT_LAST_EOF && mysql->eof_style == EOF_UNKNOWN;
    mysql->server = may_send_eof ? SERVER_MAY_SEND_EOF : SERVER_IDLE;

    uint64_t rows = answer->has_result_set ? answer->returned_rows : answer->changed_rows;
    if (is_sure(mysql) && has_failed)
        describe_error(open, last);
    else if (is_sure(mysql) && open->kind & KIND_COUNTS_ROWS)
        open->request.rows = (int64_t)MIN(rows, (uint64_t)INT64_MAX);
    pairing_answer(&mysql->pairing, has_failed ? REQUEST_FAILED : REQUEST_SUCCEEDED, mysql->now);
}

static void read_answer(struct mysql *mysql, const struct mysql_message *message)
{
    const struct open_request *open = mysql->exchange->first;
    if (!open) {
        skip_message(mysql, SIDE_SERVER, message);
        return;
    }
    if (mysql->server != SERVER_ANSWERS)
        mysql->answer = (struct mysql_answer){
            .expected = (enum mysql_expected)(open->kind & KIND_EXPECTED_MASK),
            .sequence = (uint8_t)(open->kind >> KIND_SEQUENCE_SHIFT),
            .may_open_cursor = open->kind & KIND_MAY_OPEN_CURSOR};
    mysql->server = SERVER_ANSWERS;
    enum mysql_progress progress = mysql_answer_add(&mysql->answer, &mysql->eof_style, message);
    if (progress == ANSWER_MALFORMED)
        skip_message(mysql, SIDE_SERVER, message);
    else if (progress == ANSWER_WANTS_FILE)
        mysql->client = CLIENT_SENDS_FILE;
    else if (progress != ANSWER_CONTINUES)
        finish_answer(mysql, message, progress == ANSWER_FAILED);
}

static void read_from_server(struct mysql *mysql, const struct mysql_message *message)
{
    if (mysql->server == SERVER_GREETS && is_refusal(message->head)) {
        open_login(mysql);
        read_answer(mysql, message);
    } else if (mysql->server == SERVER_GREETS) {
        mysql->capabilities = read_greeting(message->head);
        mysql->server = SERVER_IDLE;
        if (!mysql->capabilities)
            skip_message(mysql, SIDE_SERVER, message);
    } else if (mysql->server == SERVER_MAY_SEND_EOF && mysql_is_eof(message) &&
               message->sequence == mysql->answer.sequence) {
        mysql->eof_style = EOF_SENT;
        mysql->server = SERVER_IDLE;
    } else {
        read_answer(mysql, message);
    }
}

static bool is_lost(const struct mysql *mysql, enum side sender)
{
    return sender == SIDE_CLIENT ? mysql->client == CLIENT_LOST : mysql->server == SERVER_LOST;
}

static void read_messages(struct mysql *mysql, enum side sender, struct bytes bytes)
{
    struct conversation_summary *summary = &mysql->exchange->summary;
    struct mysql_framer *framer = &mysql->framers[sender];
    size_t max_head = sender == SIDE_CLIENT ? MAX_COMMAND_HEAD : MAX_ANSWER_HEAD;
    struct mysql_message message;
    while (!is_lost(mysql, sender) && mysql_framer_next(framer, &bytes, max_head, &message)) {
        if (sender == SIDE_CLIENT)
            read_from_client(mysql, &message);
        else
            read_from_server(mysql, &message);
        if (summary->opaque != OPAQUE_NO)
            return;
    }
    summary->skipped[sender] += bytes.length;
    summary->ran_out_of_memory |= framer->head.failed;
}

static void expect_greeting(struct mysql *mysql)
{
    mysql->client = CLIENT_LOGS_IN;
    mysql->server = SERVER_GREETS;
    mysql->pairing = pairing_start(mysql->exchange, true, TURNS_UNTIL_SURE);
}

static void add(void *state, enum side sender, struct bytes bytes, nanoseconds time)
{
    struct mysql *mysql = state;
    mysql->now = time;
    if (mysql->client == CLIENT_LOST && sender == SIDE_CLIENT) {
        if (is_compressed_command(bytes))
            mysql->exchange->summary.opaque = OPAQUE_COMPRESSED;
        else if (mysql_command_likeness(bytes) != UNLIKE_COMMAND)
            mysql->client = CLIENT_SENDS_COMMANDS;
    } else if (mysql->client == CLIENT_LOST && read_greeting(first_payload(bytes))) {
        expect_greeting(mysql);
    }
    read_messages(mysql, sender, bytes);
}

static void add_gap(void *state, enum side sender, uint64_t length)
{
    struct mysql *mysql = state;
    if (mysql_framer_skip(&mysql->framers[sender], length))
        read_messages(mysql, sender, (struct bytes){"", 0});
    else if (sender == SIDE_CLIENT || mysql->client == CLIENT_SENDS_FILE)
        lose_client(mysql);
    else
        lose_pairing(mysql);
}

static void *create(struct exchange *exchange, bool has_start)
{
    struct mysql *mysql = calloc(1, sizeof(*mysql));
    if (!mysql)
        return NULL;
    mysql->exchange = exchange;
    mysql->pairing = pairing_start(exchange, false, TURNS_UNTIL_SURE);
    if (has_start)
        expect_greeting(mysql);
    return mysql;
}

static void destroy(void *state)
{
    struct mysql *mysql = state;
    pairing_end(&mysql->pairing);
    text_free(&mysql->framers[SIDE_CLIENT].head);
    text_free(&mysql->framers[SIDE_SERVER].head);
    mysql_statements_clear(&mysql->session.statements);
    free(mysql);
}

const struct protocol_decoder mysql_decoder = {recognises, create, add, add_gap, destroy};
