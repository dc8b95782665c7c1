// Plays a scripted conversation to a decoder, and compares the requests that it reports.
#pragma once

#include "unit.h"

#include "spliced/decode/conversation.h"

// A packet starts with '>' from the client or '<' from the server. "}" and "{" are their gaps, of
// the length of the text that follows.
#define PACKETS(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline void note_request(void *context, enum app_protocol protocol UNUSED,
                                const struct app_request *request)
{
    static const char *const results[] = {"ok", "failed", "no answer", "unanswered", "unpaired"};
    text_printf(context, "%s [%s] %s", text_string(&request->text), text_string(&request->shape),
                results[request->result]);
    if (request->code.length)
        text_printf(context, " %s", request->code.data);
    if (request->message.length)
        text_printf(context, " %s", request->message.data);
    text_add(context, "\n");
}

static inline struct conversation_summary play(enum app_protocol protocol, bool has_start,
                                               const char *const *packets, size_t piece,
                                               struct text *seen)
{
    struct conversation *conversation = conversation_new(protocol, has_start, note_request, seen);
    for (; *packets; packets++) {
        char mark = **packets;
        enum side sender = mark == '>' || mark == '}' ? SIDE_CLIENT : SIDE_SERVER;
        if (mark == '{' || mark == '}') {
            conversation_add_gap(conversation, sender, strlen(*packets + 1));
            continue;
        }
        for (const char *at = *packets + 1; *at; at += strnlen(at, piece))
            conversation_add(conversation, sender, (struct bytes){at, strnlen(at, piece)}, 1);
    }
    return conversation_end(conversation);
}

// The result must not depend on how the packets are split.
static inline enum opaque_reason expect_requests(enum app_protocol protocol,
                                                 const char *const *packets, const char *expected)
{
    struct conversation_summary summary;
    for (size_t piece = 1; piece < 1000; piece += 1 + piece / 4) {
        AUTO_TEXT struct text seen = {0};
        summary = play(protocol, true, packets, piece, &seen);
        assert_string_equal(text_string(&seen), expected);
        assert_int_equal(summary.skipped[SIDE_CLIENT] + summary.skipped[SIDE_SERVER], 0);
    }
    return summary.opaque;
}

static inline struct conversation_summary
expect_recognised(bool has_start, const char *const *packets, const char *expected)
{
    AUTO_TEXT struct text seen = {0};
    struct conversation_summary summary = play(APP_UNKNOWN, has_start, packets, 1000, &seen);
    assert_string_equal(text_string(&seen), expected);
    return summary;
}
