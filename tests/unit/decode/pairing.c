// Joins and gaps at random places in Redis and HTTP. Each answer names the request that it is for.
#include "unit.h"

#include "spliced/decode/conversation.h"

#define TURNS 24
#define SEEDS 1500

struct trial {
    enum app_protocol protocol;
    struct conversation *conversation;
    unsigned seed, sent, answered, last_paired;
    size_t offset, hole_from, hole_to; // in the bytes of both sides
};

static size_t below(struct trial *trial, size_t limit)
{
    return (size_t)rand_r(&trial->seed) % limit;
}

static void check(void *context, enum app_protocol protocol, const struct app_request *request)
{
    struct trial *trial = context;
    const char *text = text_string(&request->text);
    assert_memory_equal(text, "GET ", 4);
    if (request->result != REQUEST_FAILED || strstr(text, "..."))
        return;
    trial->last_paired = (unsigned)strtoul(text + 5, NULL, 10);
    const struct text *named = protocol == APP_HTTP ? &request->code : &request->message;
    assert_int_equal(strtoul(text_string(named), NULL, 10), trial->last_paired);
}

static void send_text(struct trial *trial, enum side sender, const struct text *text)
{
    for (size_t at = 0, length; at < text->length; at += length, trial->offset += length) {
        length = 40 + below(trial, 100);
        length = MIN(length, text->length - at);
        if (trial->offset < trial->hole_from)
            length = MIN(length, trial->hole_from - trial->offset);
        if (trial->offset < trial->hole_from || trial->offset >= trial->hole_to) {
            conversation_add(trial->conversation, sender, (struct bytes){text->data + at, length},
                             1);
            continue;
        }
        length = MIN(length, trial->hole_to - trial->offset);
        if (trial->hole_from)
            conversation_add_gap(trial->conversation, sender, length);
    }
}

static void send_messages(struct trial *trial, enum side sender, size_t count)
{
    AUTO_TEXT struct text text = {0};
    bool is_http = trial->protocol == APP_HTTP;
    while (count--) {
        if (sender == SIDE_CLIENT)
            text_printf(&text,
                        is_http ? "GET /%u HTTP/1.1\r\n\r\n" : "*2\r\n$3\r\nGET\r\n$4\r\n/%u\r\n",
                        ++trial->sent);
        else
            text_printf(&text,
                        is_http ? "HTTP/1.1 %u\r\nContent-Length: 2\r\n\r\nab" : "-ERR %u\r\n",
                        ++trial->answered);
    }
    send_text(trial, sender, &text);
}

static void start(struct trial *trial, unsigned seed, size_t first_hole, bool may_join)
{
    *trial =
        (struct trial){seed % 2 ? APP_HTTP : APP_REDIS, .seed = seed, .sent = 400, .answered = 400};
    trial->hole_from = may_join && below(trial, 2) ? 0 : first_hole + below(trial, 200);
    trial->hole_to = trial->hole_from + 1 + below(trial, 200);
    trial->conversation = conversation_new(trial->protocol, trial->hole_from > 0, check, trial);
}

UNIT_TEST(clients_that_take_turns_are_paired_again_and_never_wrongly)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        struct trial trial;
        start(&trial, seed, 1, true);
        size_t most = below(&trial, 2) ? 1 : 8;
        for (int turn = 0; turn < TURNS; turn++) {
            size_t count = 1 + below(&trial, most);
            send_messages(&trial, SIDE_CLIENT, count);
            send_messages(&trial, SIDE_SERVER, count);
        }
        conversation_end(trial.conversation);
        assert_int_equal(trial.last_paired, trial.sent);
    }
}

UNIT_TEST(a_client_that_always_has_requests_waiting_is_not_paired_wrongly)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        struct trial trial;
        start(&trial, seed, 300, false);
        send_messages(&trial, SIDE_CLIENT, 3);
        for (int turn = 0; turn < TURNS; turn++) {
            send_messages(&trial, SIDE_SERVER, 1);
            send_messages(&trial, SIDE_CLIENT, 1);
        }
        conversation_end(trial.conversation);
        assert_true(trial.last_paired > 400);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clients_that_take_turns_are_paired_again_and_never_wrongly),
        cmocka_unit_test(a_client_that_always_has_requests_waiting_is_not_paired_wrongly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
