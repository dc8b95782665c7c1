#include "unit.h"

#include "spliced/decode/conversation.h"

#define C SIDE_CLIENT
#define S SIDE_SERVER
#define OK "\0\2\0\2\0\0\0"
#define OK_AND_MORE "\0\2\0\x0a\0\0\0"
#define END_OK "\xfe\0\0\2\0\0\0"
#define END_EOF "\xfe\0\0\2\0"
#define COLUMN "\3def\0\0\0\1a\0\x0c\x3f\0\1\0\0\0\3\0\0\0\0\0"
#define ERROR "\xff\x7a\x04#42S02near hidden"
#define EXECUTE(id, flags) "\x17" id flags "\1\0\0\0"
#define SEVEN "\7\0\0\0"
#define LATEST "\xff\xff\xff\xff"
#define SEND(sender, sequence, literal) packet(sender, sequence, literal, sizeof(literal) - 1)

enum {
    COMPRESS = 1 << 5,
    SSL = 1 << 11,
    DEPRECATE_EOF = 1 << 24,
    ATTRIBUTES = 1 << 27,
};

// Each holds all that one side sends before the other speaks.
static struct flight {
    enum side sender;
    struct text bytes;
} flights[200];
static size_t flight_count;
static struct text seen;
static struct conversation_summary summary;

static int reset(void **state UNUSED)
{
    while (flight_count)
        text_free(&flights[--flight_count].bytes);
    text_free(&seen);
    return 0;
}

static void packet(enum side sender, unsigned sequence, const void *payload, size_t length)
{
    if (!flight_count || flights[flight_count - 1].sender != sender)
        flights[flight_count++] = (struct flight){.sender = sender};
    uint8_t header[] = {(uint8_t)length, (uint8_t)(length >> 8), (uint8_t)(length >> 16),
                        (uint8_t)sequence};
    text_add_bytes(&flights[flight_count - 1].bytes, header, sizeof(header));
    text_add_bytes(&flights[flight_count - 1].bytes, payload, length);
}

static void greet(uint32_t capabilities)
{
    reset(NULL);
    SEND(S, 0, "\n8.0\0iiiichalleng\0\xff\xff\x21\2\0\xff\xff");
    uint8_t response[40] = {(uint8_t)capabilities, (uint8_t)(capabilities >> 8 | 2), 0,
                            (uint8_t)(capabilities >> 24)};
    packet(C, 1, response, sizeof(response));
}

static void log_in(uint32_t capabilities)
{
    greet(capabilities);
    SEND(S, 2, OK);
}

static void note(void *context UNUSED, enum app_protocol protocol UNUSED,
                 const struct app_request *request)
{
    static const char *const results[] = {"ok", "failed", "none", "unanswered", "unpaired"};
    text_printf(&seen, "%.60s|%s|%s", request->text.data, text_string(&request->parameters),
                results[request->result]);
    if (request->rows >= 0)
        text_printf(&seen, " %d", (int)request->rows);
    if (request->code.length)
        text_printf(&seen, " %s %s", request->code.data, text_string(&request->message));
    text_add(&seen, "\n");
}

// The bytes from `gap_start` to `gap_end`, counted over both sides, are not captured.
static void play(size_t piece, size_t gap_start, size_t gap_end)
{
    bool joins = gap_start == 0 && gap_end > 0;
    struct conversation *conversation =
        conversation_new(piece == SIZE_MAX ? APP_UNKNOWN : APP_MYSQL, !joins, note, NULL);
    text_clear(&seen);
    size_t offset = 0;
    for (const struct flight *flight = flights; flight < flights + flight_count; flight++) {
        for (size_t at = 0, length; at < flight->bytes.length; at += length, offset += length) {
            length = MIN(piece, flight->bytes.length - at);
            if (offset < gap_end)
                length = MIN(length, (offset < gap_start ? gap_start : gap_end) - offset);
            if (offset < gap_start || offset >= gap_end)
                conversation_add(conversation, flight->sender,
                                 (struct bytes){flight->bytes.data + at, length}, 1);
            else if (!joins)
                conversation_add_gap(conversation, flight->sender, length);
        }
    }
    summary = conversation_end(conversation);
}

static void expect(const char *expected)
{
    for (size_t piece = 1; piece <= 40; piece++) {
        play(piece < 40 ? piece : SIZE_MAX, 0, 0);
        assert_string_equal(text_string(&seen), expected);
        assert_int_equal(summary.skipped[C] + summary.skipped[S], 0);
    }
}

static void result_set(bool sends_eof, unsigned rows)
{
    unsigned sequence = 1;
    SEND(S, sequence++, "\1");
    SEND(S, sequence++, COLUMN);
    if (sends_eof)
        SEND(S, sequence++, END_EOF);
    while (rows--)
        SEND(S, sequence++, "\0");
    if (sends_eof)
        SEND(S, sequence, END_EOF);
    else
        SEND(S, sequence, END_OK);
}

static void prepared(bool sends_eof, uint8_t id, uint8_t parameters)
{
    packet(S, 1, (uint8_t[12]){0, id, [7] = parameters}, 12);
    for (unsigned i = 0; i < parameters; i++)
        SEND(S, 2 + i, COLUMN);
    if (sends_eof && parameters)
        SEND(S, 2U + parameters, END_EOF);
}

UNIT_TEST(credentials_are_never_shown)
{
    greet(0);
    SEND(S, 2,
         "\xfe"
         "plugin\0challenge");
    SEND(C, 3, "\3hidden");
    SEND(S, 4, "\1\4");
    SEND(C, 5, "\3hidden");
    SEND(S, 6, OK);
    SEND(C, 0,
         "\x16"
         "set password = ?");
    prepared(true, 7, 1);
    SEND(C, 0, EXECUTE(SEVEN, "\0") "\0\1\xfe\0\6hidden");
    SEND(S, 1, ERROR);
    SEND(C, 0, "\x11user\0\6hidden");
    SEND(S, 1,
         "\xfe"
         "plugin\0");
    SEND(C, 2, "\3hidden");
    SEND(S, 3, OK);
    SEND(C, 0, EXECUTE(SEVEN, "\0") "\0\1\xfe\0\6hidden");
    SEND(S, 1, ERROR);
    play(1, 0, 0);
    assert_null(strstr(seen.data, "hidden"));
    assert_non_null(strstr(seen.data, "||failed 1146 (SQLSTATE 42S02)\nCOM_CHANGE_USER||ok\n"
                                      "(statement 7 prepared before the capture)||failed"));
}

UNIT_TEST(a_parameter_that_mentions_a_password_is_hidden_with_its_error)
{
    log_in(0);
    SEND(C, 0, "\x16select ?");
    prepared(true, 7, 1);
    SEND(C, 0, EXECUTE(SEVEN, "\0") "\0\1\xfe\0\x0fpassword=hidden");
    SEND(S, 1, ERROR);
    play(1, 0, 0);
    assert_null(strstr(seen.data, "hidden"));
    assert_non_null(strstr(seen.data, "$1 = '***'|failed 1146 (SQLSTATE 42S02)"));
}

UNIT_TEST(a_failed_login_is_an_error)
{
    greet(COMPRESS);
    SEND(S, 2, "\xff\x15\x04#28000Denied");
    expect("(log in)||failed 1045 Denied (SQLSTATE 28000)\n");
    reset(NULL);
    SEND(S, 0, "\xff\x10\x04Too many");
    expect("(log in)||failed 1040 Too many\n");
}

UNIT_TEST(some_connections_are_opaque)
{
    greet(SSL);
    expect("");
    assert_int_equal(summary.opaque, OPAQUE_ENCRYPTED);
    log_in(COMPRESS);
    expect("");
    assert_int_equal(summary.opaque, OPAQUE_COMPRESSED);
    size_t before_ok = flights[0].bytes.length + flights[1].bytes.length;
    play(SIZE_MAX, before_ok, before_ok + 4);
    assert_int_equal(summary.opaque, OPAQUE_COMPRESSED);
    reset(NULL);
    SEND(S, 9, OK);
    SEND(C, 0, "\0\0\0\5\0\0\0\3do 1");
    flights[1].bytes.data[0] -= 3; // a compressed packet's header is longer
    play(SIZE_MAX, 0, 1);
    assert_int_equal(summary.opaque, OPAQUE_COMPRESSED);
    log_in(0);
    SEND(C, 0, "\x12\4\0\0\0\0\0\1\0\0\0");
    expect("COM_BINLOG_DUMP||none\n");
    assert_int_equal(summary.opaque, OPAQUE_SWITCHED);
}

UNIT_TEST(queries_with_attributes_files_and_several_results)
{
    log_in(ATTRIBUTES | DEPRECATE_EOF);
    SEND(C, 0, "\3\1\1\0\1\xfe\0\2id\3a'bselect 1");
    result_set(false, 300);
    SEND(C, 0, "\3\0\1load it; do 1");
    SEND(S, 1,
         "\xfb"
         "name");
    SEND(C, 2, "line");
    SEND(C, 0, "\3\0\1no query");
    SEND(C, 1, "");
    SEND(S, 2, OK_AND_MORE);
    SEND(S, 3, "\xff\xff\xff\1\1\1\0\0\0\0");
    SEND(S, 4, OK);
    SEND(C, 0, "\1");
    expect("select 1|id = 'a''b'|ok 300\nload it; do 1||ok 4\nCOM_QUIT||none\n");
}

UNIT_TEST(prepared_statements_show_their_values)
{
    log_in(0);
    SEND(C, 0,
         "\x16"
         "do ?, '?', ?");
    SEND(C, 0, EXECUTE(LATEST, "\0") "\0\1\1\0\x08\x80\xff" LATEST LATEST);
    prepared(true, 7, 2);
    SEND(S, 1, OK);
    SEND(C, 0, EXECUTE(SEVEN, "\0") "\2\0\x80");
    SEND(S, 1, "\1\0"); // the client has cached the columns
    SEND(S, 2, END_EOF);
    SEND(S, 3, "\0\0\1");
    SEND(S, 4, END_EOF);
    SEND(C, 0, "\x18" SEVEN "\0\0long");
    SEND(C, 0, EXECUTE(SEVEN, "\1") "\0\1\xfc\0\x0b\0\x0c\1\1\0\0\0\2\3\4\5\0\0\0");
    SEND(S, 1, "\1");
    SEND(S, 2, COLUMN);
    SEND(S, 3, "\xfe\0\0\x42\0");
    SEND(C, 0, "\x1c" SEVEN "\1\0\0\0");
    SEND(S, 1, "\0\0\1");
    SEND(S, 2, END_EOF);
    SEND(C, 0, "\xfa" SEVEN "\x80\0\1\0\5\0\0\1\0\0\0\0\0\0\0\xf8\x3f\1\2");
    SEND(S, 1, OK);
    SEND(C, 0, "\x19" SEVEN);
    SEND(C, 0, "\x0e");
    expect("PREPARE do ?, '?', ?||ok\n"
           "do ?, '?', ?|$1 = -1, $2 = 18446744073709551615|ok 2\n"
           "do ?, '?', ?|$1 = -128, $2 = NULL|ok 1\n"
           "do ?, '?', ?|$1 = (long data), $2 = '-26:03:04.000005'|ok 0\n"
           "FETCH do ?, '?', ?||ok 1\n"
           "do ?, '?', ?|$1 = 1, $2 = 1.5; $1 = NULL, $2 = DEFAULT|ok 2\n"
           "COM_STMT_CLOSE||none\nCOM_PING||unanswered\n");
}

UNIT_TEST(a_gap_in_a_continued_packet_loses_nothing)
{
    const size_t full = 0xffffff;
    AUTO_FREE char *payload = memset(malloc(full), 'x', full);
    log_in(DEPRECATE_EOF);
    payload[0] = 3;
    packet(C, 0, payload, full);
    SEND(C, 1, "");
    SEND(S, 2, "\1");
    SEND(S, 3, COLUMN);
    payload[0] = (char)0xfe;
    packet(S, 4, payload, full);
    SEND(S, 5, ERROR);
    SEND(S, 6, END_OK);
    play(60000, full + 1000, full + 9000);
    assert_string_equal(strchr(seen.data, '|'), "||ok 1\n");
}

// Request N has N rows, so a wrong pairing shows. Returns the count of bytes before the last turns.
static size_t converse(bool sends_eof, unsigned batch)
{
    log_in(sends_eof ? 0 : DEPRECATE_EOF);
    size_t early_flights = 0, early_bytes = 0;
    for (unsigned turn = 0; turn < 8; turn++) {
        if (turn == 4)
            early_flights = flight_count;
        for (unsigned i = 0; i < batch; i++) {
            AUTO_TEXT struct text query = {0};
            text_printf(&query, "\3select %u", turn * batch + i);
            packet(C, 0, query.data, query.length);
        }
        for (unsigned i = 0; i < batch; i++)
            result_set(sends_eof, turn * batch + i);
    }
    SEND(C, 0,
         "\x16"
         "do ?");
    prepared(sends_eof, 7, 1);
    SEND(C, 0, EXECUTE(SEVEN, "\0") "\0\1\1\0\5");
    SEND(S, 1, OK);
    for (size_t i = 0; i < early_flights; i++)
        early_bytes += flights[i].bytes.length;
    return early_bytes;
}

UNIT_TEST(any_join_or_gap_gives_only_true_requests_and_recovers)
{
    for (unsigned variant = 0; variant < 4; variant++) {
        size_t early_bytes = converse(variant & 1, variant & 2 ? 3 : 1);
        play(SIZE_MAX, 0, 0);
        AUTO_FREE char *truth = strdup(seen.data);
        unsigned seed = variant;
        for (size_t end = 1; end <= early_bytes; end++) {
            for (unsigned attempt = 0; attempt < 4; attempt++) {
                play(SIZE_MAX, attempt ? end - 1 - (size_t)rand_r(&seed) % MIN(end, 60) : 0, end);
                if (summary.opaque != OPAQUE_NO)
                    fail_msg("opaque after a gap that ends at %zu", end);
                assert_non_null(strstr(seen.data, "PREPARE do ?||ok\ndo ?|$1 = 5|ok 2\n"));
                for (char *rest = seen.data, *line; (line = strsep(&rest, "\n"));)
                    if (!strstr(line, "unpaired") && !strstr(line, "...") && !strstr(truth, line))
                        fail_msg("%s, after a gap that ends at %zu", line, end);
            }
        }
    }
}

UNIT_TEST(an_older_answer_is_not_paired)
{
    SEND(S, 9, OK);
    SEND(C, 0, "\3select 2");
    result_set(true, 1);
    SEND(C, 0, "\3select 3");
    result_set(true, 2);
    result_set(true, 3);
    play(SIZE_MAX, 0, 1);
    assert_string_equal(seen.data, "select 2||unpaired\nselect 3||unpaired\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(credentials_are_never_shown, reset),
        cmocka_unit_test_teardown(a_parameter_that_mentions_a_password_is_hidden_with_its_error,
                                  reset),
        cmocka_unit_test_teardown(a_failed_login_is_an_error, reset),
        cmocka_unit_test_teardown(some_connections_are_opaque, reset),
        cmocka_unit_test_teardown(queries_with_attributes_files_and_several_results, reset),
        cmocka_unit_test_teardown(prepared_statements_show_their_values, reset),
        cmocka_unit_test_teardown(a_gap_in_a_continued_packet_loses_nothing, reset),
        cmocka_unit_test_teardown(any_join_or_gap_gives_only_true_requests_and_recovers, reset),
        cmocka_unit_test_teardown(an_older_answer_is_not_paired, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
