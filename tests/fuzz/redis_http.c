// Checks the Redis and HTTP decoders. An input is a row of packets. Each starts with the byte 0xff
// and a mark: '>' or '<' for the client's or the server's bytes, '}' or '{' for a gap of as many.
#include "spliced/decode/conversation.h"

#include "fuzz.h"

#define SEPARATOR 0xff

struct outcome {
    struct text requests;
    bool has_lost_track; // then the packets' bounds decide where decoding resumes
};

void fuzz_prepare(void)
{
}

static void note(void *context, enum app_protocol protocol, const struct app_request *request)
{
    struct outcome *outcome = context;
    const struct text *texts[] = {&request->text, &request->shape, &request->code,
                                  &request->message};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        require(texts[i]->length <= MAX_REQUEST_TEXT + strlen("..."));
        text_add_bytes(&outcome->requests, text_string(texts[i]), texts[i]->length + 1);
    }
    require(request->text.length && request->shape.length);
    // A joined stream may pass for SQL, whose names stay as they are until they are printed.
    if (protocol == APP_REDIS || protocol == APP_HTTP)
        require(text_is_printable(text_string(&request->shape)));
    const char *text = text_string(&request->text);
    if (protocol == APP_REDIS && strncasecmp(text, "auth ", strlen("auth ")) == 0)
        require(strcmp(text + strlen("auth "), "(hidden)") == 0);
    text_printf(&outcome->requests, "%d", (int)request->result);
    outcome->has_lost_track |= request->result == REQUEST_UNPAIRED;
}

static struct outcome play(enum app_protocol protocol, struct bytes input, bool is_split)
{
    struct outcome outcome = {0};
    struct conversation *conversation =
        conversation_new(protocol, protocol != APP_UNKNOWN, note, &outcome);
    require(conversation);
    for (size_t at = 0, end; at + 2 <= input.length; at = end) {
        char mark = input.data[at + 1];
        at += 2;
        const char *next = memchr(input.data + at, SEPARATOR, input.length - at);
        end = next ? (size_t)(next - input.data) : input.length;
        enum side sender = mark == '<' || mark == '{' ? SIDE_SERVER : SIDE_CLIENT;
        if (mark == '{' || mark == '}') {
            conversation_add_gap(conversation, sender, end - at);
            continue;
        }
        for (size_t cut; at < end; at = cut) {
            cut = is_split ? next_cut((struct bytes){input.data, end}, at) : end;
            AUTO_FREE char *piece = exact_copy(input.data + at, cut - at);
            conversation_add(conversation, sender, (struct bytes){piece, cut - at}, 1);
        }
    }
    struct conversation_summary summary = conversation_end(conversation);
    uint64_t skipped = summary.skipped[SIDE_CLIENT] + summary.skipped[SIDE_SERVER];
    require(skipped <= input.length);
    outcome.has_lost_track |= skipped || summary.opaque == OPAQUE_ENCRYPTED;
    return outcome;
}

// A packet's start also shows whether a client sends the body that it asked about.
static bool may_expect_continue(struct bytes input)
{
    return memchr(input.data, 'x', input.length) || memchr(input.data, 'X', input.length);
}

void fuzz_one(struct bytes input)
{
    struct outcome joined = play(APP_UNKNOWN, input, false);
    text_free(&joined.requests);
    for (enum app_protocol protocol = APP_REDIS; protocol <= APP_HTTP; protocol++) {
        struct outcome whole = play(protocol, input, false), split = play(protocol, input, true);
        if (!whole.has_lost_track && !split.has_lost_track &&
            !(protocol == APP_HTTP && may_expect_continue(input)))
            require(bytes_are_equal(bytes_of(&whole.requests), bytes_of(&split.requests)));
        text_free(&whole.requests);
        text_free(&split.requests);
    }
}
