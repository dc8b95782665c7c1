// Checks the MySQL decoder. An input is a row of packets, each after a byte of flags and a length.
#include "spliced/decode/conversation.h"

#include "fuzz.h"

enum {
    FROM_SERVER = 1,
    IS_GAP = 2,
};

void fuzz_prepare(void)
{
}

static void note(void *seen, enum app_protocol protocol UNUSED, const struct app_request *request)
{
    const struct text *texts[] = {&request->text, &request->shape, &request->parameters,
                                  &request->code, &request->message};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        require(texts[i]->length <= MAX_REQUEST_TEXT + strlen("..."));
        text_add_bytes(seen, text_string(texts[i]), texts[i]->length + 1);
    }
    require(request->rows >= -1);
    text_printf(seen, "%d %lld", (int)request->result, (long long)request->rows);
}

// Returns whether all was understood. If not, the packets' bounds decide where decoding resumes.
static bool play(bool has_start, struct bytes input, bool is_split, struct text *seen)
{
    struct conversation *conversation = conversation_new(APP_MYSQL, has_start, note, seen);
    require(conversation);
    bool has_gap = false;
    for (size_t at = 2, end; at <= input.length; at = end + 2) {
        char flags = input.data[at - 2];
        enum side sender = flags & FROM_SERVER ? SIDE_SERVER : SIDE_CLIENT;
        end = MIN(input.length, at + (uint8_t)input.data[at - 1]);
        if (flags & IS_GAP) {
            has_gap = true;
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
    require(has_gap || skipped <= input.length);
    return !has_gap && !skipped && summary.opaque != OPAQUE_ENCRYPTED;
}

void fuzz_one(struct bytes input)
{
    AUTO_TEXT struct text joined = {0}, whole = {0}, split = {0};
    play(false, input, false, &joined);
    if (play(true, input, false, &whole) && play(true, input, true, &split))
        require(bytes_are_equal(bytes_of(&whole), bytes_of(&split)));
}
