// Checks the PostgreSQL decoder. An input is a byte that says whether the start is seen, and then
// packets: a byte of flags, a byte of length, and the bytes. The input is also read as SQL.
#include "decode/sql.h"
#include "spliced/decode/conversation.h"

#include "fuzz.h"

#define FROM_SERVER 1
#define IS_GAP 2
#define MAX_CUT_TEXT (MAX_REQUEST_TEXT + sizeof("..."))

void fuzz_prepare(void)
{
}

static void note_request(void *context, UNUSED enum app_protocol protocol,
                         const struct app_request *request)
{
    const struct text *texts[] = {&request->text, &request->shape, &request->parameters,
                                  &request->code, &request->message};
    require(request->rows >= -1 && request->answered_at >= request->sent_at);
    require(request->result == REQUEST_FAILED || request->message.length == 0);
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        require(texts[i]->length <= MAX_CUT_TEXT);
        text_add_bytes(context, text_string(texts[i]), texts[i]->length + 1);
    }
    text_add_bytes(context, &request->result, sizeof(request->result));
    text_add_bytes(context, &request->rows, sizeof(request->rows));
}

// Returns whether all was seen and understood.
static bool decode(struct bytes input, size_t step, struct text *requests)
{
    bool is_whole = input.data[0] & 1;
    struct conversation *conversation =
        conversation_new(APP_POSTGRES, is_whole, note_request, requests);
    for (size_t at = 1; at + 2 <= input.length;) {
        char flags = input.data[at];
        size_t length = MIN((uint8_t)input.data[at + 1], input.length - at - 2);
        enum side sender = flags & FROM_SERVER ? SIDE_SERVER : SIDE_CLIENT;
        // A connection that does not open with the client's startup message is searched by packet.
        is_whole &= !(flags & IS_GAP) && (at > 1 || (!flags && length && !input.data[3]));
        at += 2;
        if (flags & IS_GAP)
            conversation_add_gap(conversation, sender, length);
        for (size_t done = 0; done < length && !(flags & IS_GAP); done += step) {
            size_t size = MIN(step, length - done);
            AUTO_FREE char *copy = exact_copy(input.data + at + done, size);
            conversation_add(conversation, sender, (struct bytes){copy, size}, (nanoseconds)at);
        }
        at += length;
    }
    struct conversation_summary summary = conversation_end(conversation);
    return is_whole && !summary.skipped[SIDE_CLIENT] && !summary.skipped[SIDE_SERVER];
}

void fuzz_one(struct bytes input)
{
    if (input.length == 0)
        return;
    AUTO_TEXT struct text whole = {0}, split = {0};
    if (decode(input, UINT8_MAX, &whole) && decode(input, 3, &split))
        require(bytes_are_equal(bytes_of(&whole), bytes_of(&split)));
    for (enum sql_dialect dialect = SQL_POSTGRES; dialect <= SQL_MYSQL; dialect++) {
        AUTO_TEXT struct text text = {0}, shape = {0};
        sql_describe(dialect, input, &text, &shape);
        require(text.length <= MAX_CUT_TEXT && shape.length <= MAX_CUT_TEXT);
    }
}
