#include "unit.h"

#include <inttypes.h>
#include <stdio.h>

#include "spliced/decode/conversation.h"

#define MAX_PACKETS 256

struct script {
    struct text packets[MAX_PACKETS];
    enum side senders[MAX_PACKETS];
    size_t count;
};

static struct script script;

static void forget_script(void)
{
    while (script.count)
        text_free(&script.packets[--script.count]);
}

static void packet(enum side sender)
{
    assert_true(script.count < MAX_PACKETS);
    script.senders[script.count++] = sender;
}

static void raw(const void *bytes, size_t length)
{
    text_add_bytes(&script.packets[script.count - 1], bytes, length);
}

static void message(const char *type, const char *body, size_t length)
{
    size_t size = length + 4;
    raw(type, strlen(type));
    raw((uint8_t[]){0, (uint8_t)(size >> 16), (uint8_t)(size >> 8), (uint8_t)size}, 4);
    raw(body, length);
}

#define PUT(type, body) message(type, body, sizeof(body) - 1)
#define CLIENT(type, body) (packet(SIDE_CLIENT), PUT(type, body))
#define SERVER(type, body) (packet(SIDE_SERVER), PUT(type, body))
#define READY() PUT("Z", "I")
#define BIND(name) PUT("B", "\0" name "\0\0\0\0\0\0\0")
#define EXECUTE() PUT("E", "\0\0\0\0\0")
#define STARTUP() CLIENT("", "\0\3\0\2user\0u\0options\0hunter2\0\0")
#define SSL_REQUEST() CLIENT("", "\4\322\26\57")

static void log_in(void)
{
    forget_script();
    STARTUP();
    SERVER("R", "\0\0\0\0");
    PUT("K", "a long cancel key");
    READY();
}

static void write_line(void *context, enum app_protocol protocol, const struct app_request *request)
{
    static const char *const results[] = {"ok", "failed", "none", "unanswered", "unpaired"};
    assert_int_equal(protocol, APP_POSTGRES);
    text_printf(context, "%s|%s|%s|%" PRId64 "|%s%s\n", text_string(&request->text),
                text_string(&request->parameters), results[request->result], request->rows,
                text_string(&request->code), text_string(&request->message));
}

static struct conversation_summary expect(const char *expected)
{
    struct conversation_summary summary;
    const size_t steps[] = {MIB, 1, 2, 3, 7, 50};
    for (size_t s = 0; s < ARRAY_LENGTH(steps); s++) {
        AUTO_TEXT struct text lines = {0};
        struct conversation *talk =
            conversation_new(s ? APP_POSTGRES : APP_UNKNOWN, true, write_line, &lines);
        for (size_t i = 0; i < script.count; i++) {
            const struct text *whole = &script.packets[i];
            for (size_t at = 0; at < whole->length; at += steps[s])
                conversation_add(
                    talk, script.senders[i],
                    (struct bytes){whole->data + at, MIN(steps[s], whole->length - at)}, 0);
        }
        summary = conversation_end(talk);
        assert_string_equal(text_string(&lines), expected);
        assert_int_equal(summary.skipped[SIDE_CLIENT] + summary.skipped[SIDE_SERVER], 0);
    }
    forget_script();
    return summary;
}

UNIT_TEST(start_up_shows_only_failures_and_cancels)
{
    SSL_REQUEST();
    packet(SIDE_SERVER), raw("N", 1);
    STARTUP();
    SERVER("R", "\0\0\0\3");
    CLIENT("p", "hunter2\0");
    SERVER("E", "C28P01\0M wrong\0\0");
    expect("(log in as u)||failed|-1|28P01 wrong\n");
    CLIENT("", "\4\322\26\56a long cancel key");
    expect("(cancel request)||none|-1|\n");
    SSL_REQUEST();
    packet(SIDE_SERVER), raw("S", 1);
    packet(SIDE_CLIENT), raw("\26\3\1", 3);
    assert_int_equal(expect("").opaque, OPAQUE_ENCRYPTED);
    CLIENT("", "\4\322\26\60");
    packet(SIDE_SERVER), raw("G", 1);
    assert_int_equal(expect("").opaque, OPAQUE_ENCRYPTED);
}

UNIT_TEST(simple_queries_have_rows_and_errors)
{
    log_in();
    CLIENT("Q", "a; b\0");
    SERVER("C", "INSERT 0 2\0"), PUT("N", "Mx\0\0"), PUT("A", "x"), PUT("C", "DELETE 3\0"), READY();
    CLIENT("Q", "alter role r password 'hunter2' x\0");
    SERVER("E", "C42601\0Mnear hunter2\0\0"), READY();
    CLIENT("Q", "START_REPLICATION\0");
    SERVER("W", "\0\0\0");
    struct conversation_summary summary =
        expect("a; b||ok|5|\n"
               "alter role r password '***' x||failed|-1|42601(hidden: it may quote a password)\n"
               "START_REPLICATION||ok|-1|\n");
    assert_int_equal(summary.opaque, OPAQUE_SWITCHED);
}

UNIT_TEST(a_portal_has_its_text_parameters_and_rows)
{
    log_in();
    CLIENT("P", "s\0q\0\0\0"), PUT("D", "Ss\0"), PUT("H", "");
    SERVER("1", ""), PUT("t", "\0\2\0\0\0\25\0\0\0\31"), PUT("T", "\0\0");
    CLIENT("B", "\0s\0\0\1\0\1\0\3\0\0\0\2\377\376\0\0\0\1'\377\377\377\377\0\0");
    EXECUTE(), EXECUTE(), PUT("S", "");
    SERVER("2", ""), PUT("D", "\0\0"), PUT("s", ""), PUT("C", "SELECT 0\0"), READY();
    expect("q|$1 = -2, $2 = '''', $3 = NULL|ok|1|\n"
           "(more rows) q|$1 = -2, $2 = '''', $3 = NULL|ok|0|\n");
}

UNIT_TEST(an_error_skips_the_rest_of_its_batch)
{
    log_in();
    CLIENT("P", "\0bad\0\0\0"), BIND(""), EXECUTE();
    PUT("P", "\0next\0\0\0"), BIND(""), EXECUTE(), PUT("S", "");
    PUT("P", "\0good\0\0\0"), BIND(""), EXECUTE(), PUT("S", "");
    SERVER("E", "C42601\0\0"), READY();
    PUT("1", ""), PUT("2", ""), PUT("C", "UPDATE 1\0"), PUT("E", "C23503\0\0"), READY();
    expect("bad||failed|-1|42601\nnext||none|-1|\ngood||ok|1|\n"
           "(commit at the end of a batch)||failed|-1|23503\n");
}

UNIT_TEST(a_sync_during_copy_gets_no_answer)
{
    log_in();
    CLIENT("P", "\0copy\0\0\0"), BIND(""), EXECUTE(), PUT("S", "");
    SERVER("1", ""), PUT("2", ""), PUT("G", "\0\0\0");
    CLIENT("d", "1\n"), PUT("c", ""), PUT("S", "");
    SERVER("C", "COPY 1\0"), READY();
    CLIENT("Q", "out\0");
    SERVER("H", "\0\0\0"), PUT("d", "1\n"), PUT("c", ""), PUT("C", "COPY 1\0"), READY();
    expect("copy||ok|1|\nout||ok|1|\n");
}

// Request N is `select N`, and its true answer has N rows.
static void put_numbered(enum side sender, unsigned number, bool is_extended, bool has_sync)
{
    char body[32] = {0};
    bool is_client = sender == SIDE_CLIENT;
    size_t length = (size_t)sprintf(body + 1, is_client ? "select %u" : "SELECT %u", number) + 1;
    if (is_client && is_extended)
        message("P", body, length + 3), BIND(""), EXECUTE();
    else if (is_client)
        message("Q", body + 1, length);
    else if (is_extended)
        PUT("1", ""), PUT("2", "");
    if (!is_client)
        PUT("D", "\0\1\0\0\0\3row"), message("C", body + 1, length);
    if (has_sync && !is_client)
        READY();
    else if (has_sync && is_extended)
        PUT("S", "");
}

static void check_pair(void *context, UNUSED enum app_protocol protocol,
                       const struct app_request *request)
{
    const char *text = text_string(&request->text);
    if (*text == '(' || strstr(text, "..."))
        return;
    assert_memory_equal(text, "select ", strlen("select "));
    if (request->result == REQUEST_SUCCEEDED) {
        assert_int_equal(request->rows, strtol(text + strlen("select "), NULL, 10));
        ++*(unsigned *)context;
    }
}

// Loses a part of one packet, or if `joins` all that comes before that part's end.
static unsigned count_true_pairs(size_t damaged, size_t from, size_t to, bool joins)
{
    unsigned pairs = 0;
    struct conversation *talk = conversation_new(APP_UNKNOWN, !joins, check_pair, &pairs);
    for (size_t i = joins ? damaged : 0; i < script.count; i++) {
        const struct text *whole = &script.packets[i];
        size_t at = i == damaged ? to : 0;
        if (i == damaged && !joins) {
            conversation_add(talk, script.senders[i], (struct bytes){whole->data, from}, 0);
            conversation_add_gap(talk, script.senders[i], to - from);
        }
        conversation_add(talk, script.senders[i],
                         (struct bytes){whole->data + at, whole->length - at}, 0);
    }
    conversation_end(talk);
    return pairs;
}

UNIT_TEST(batches_recover_from_any_join_or_gap)
{
    const unsigned rounds = 8;
    for (unsigned style = 0; style < 4; style++) {
        unsigned batch = style < 2 ? 1 : 3;
        log_in();
        for (unsigned round = 0; round < rounds; round++)
            for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
                packet(side);
                for (unsigned i = 0; i < batch; i++)
                    put_numbered(side, round * batch + i, style > 0, style < 3 || i == batch - 1);
            }
        for (size_t damaged = 2; damaged < 6; damaged++)
            for (size_t to = 1; to <= script.packets[damaged].length; to++) {
                assert_true(count_true_pairs(damaged, 0, to, true) >= (rounds - 4) * batch);
                for (size_t from = 0; from < to; from += 3)
                    assert_true(count_true_pairs(damaged, from, to, false) >= (rounds - 3) * batch);
            }
    }
    forget_script();
}

UNIT_TEST(a_sliding_window_is_never_paired_wrongly_after_a_gap)
{
    for (unsigned depth = 2; depth <= 4; depth++) {
        log_in();
        for (unsigned i = 0; i < 40 + depth - 1; i++) {
            if (i < 40)
                packet(SIDE_CLIENT), put_numbered(SIDE_CLIENT, i, true, true);
            if (i + 1 >= depth)
                packet(SIDE_SERVER), put_numbered(SIDE_SERVER, i + 1 - depth, true, true);
        }
        for (size_t damaged = 10; damaged < 30; damaged++)
            assert_true(count_true_pairs(damaged, 0, script.packets[damaged].length, false) > 0);
    }
    forget_script();
}

UNIT_TEST(a_statement_from_before_the_capture_is_shown_as_such)
{
    AUTO_TEXT struct text lines = {0};
    CLIENT("B", "\0old\0\0\0\0\1\0\0\0\7hunter2\0\0"), EXECUTE(), PUT("S", "");
    struct conversation *talk = conversation_new(APP_UNKNOWN, false, write_line, &lines);
    conversation_add(talk, SIDE_CLIENT,
                     (struct bytes){script.packets[0].data, script.packets[0].length}, 0);
    conversation_end(talk);
    assert_string_equal(text_string(&lines),
                        "(statement \"old\", prepared before the capture)||unpaired|-1|\n");
    forget_script();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(start_up_shows_only_failures_and_cancels),
        cmocka_unit_test(simple_queries_have_rows_and_errors),
        cmocka_unit_test(a_portal_has_its_text_parameters_and_rows),
        cmocka_unit_test(an_error_skips_the_rest_of_its_batch),
        cmocka_unit_test(a_sync_during_copy_gets_no_answer),
        cmocka_unit_test(batches_recover_from_any_join_or_gap),
        cmocka_unit_test(a_sliding_window_is_never_paired_wrongly_after_a_gap),
        cmocka_unit_test(a_statement_from_before_the_capture_is_shown_as_such),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
