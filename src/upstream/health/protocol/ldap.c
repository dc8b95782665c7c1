// `check ldap`: an anonymous bind of LDAP version 3, then an unbind (RFC 4511).
#include "upstream/health/protocol/dialogue.h"

#include <stdio.h>

#include "upstream/health/protocol/message.h"

enum tag {
    TAG_INTEGER = 0x02,
    TAG_STRING = 0x04,
    TAG_ENUMERATED = 0x0a,
    TAG_SEQUENCE = 0x30,
    TAG_BIND_RESPONSE = 0x61,
    TAG_EXTENDED_RESPONSE = 0x78, // unasked, it is a notice of disconnection
};

enum result_code {
    RESULT_SUCCESS = 0,
    RESULT_BUSY = 51,
};

enum element {
    ELEMENT_TAKEN,
    ELEMENT_INCOMPLETE,
    ELEMENT_WRONG,
};

// Message 1 has version 3, an empty name and an empty password.
static const uint8_t bind_request[] = {0x30, 12, 2, 1, 1, 0x60, 7, 2, 1, 3, 4, 0, 0x80, 0};
static const uint8_t unbind_request[] = {0x30, 5, 2, 1, 2, 0x42, 0};

static void start(struct dialogue *dialogue)
{
    text_add_bytes(&dialogue->output, bind_request, sizeof(bind_request));
    dialogue->awaited = "the answer to the bind";
}

// Takes one element of BER. Active Directory writes even small lengths in four bytes.
static enum element take_element(struct bytes *input, enum tag tag, struct bytes *contents)
{
    struct bytes rest = *input;
    if (rest.length < 2)
        return ELEMENT_INCOMPLETE;
    if (message_take_big_endian(&rest, 1) != tag)
        return ELEMENT_WRONG;
    size_t length = message_take_big_endian(&rest, 1);
    if (length >= 0x80) {
        size_t size = length - 0x80;
        if (size == 0 || size > 4)
            return ELEMENT_WRONG;
        if (rest.length < size)
            return ELEMENT_INCOMPLETE;
        length = message_take_big_endian(&rest, size);
    }
    if (rest.length < length)
        return ELEMENT_INCOMPLETE;
    *contents = message_take(&rest, length);
    *input = rest;
    return ELEMENT_TAKEN;
}

static bool take(struct bytes *input, enum tag tag, struct bytes *contents)
{
    return take_element(input, tag, contents) == ELEMENT_TAKEN;
}

static bool read_response(struct dialogue *dialogue, struct bytes message)
{
    struct bytes id;
    struct bytes result;
    struct bytes code;
    struct bytes name;
    struct bytes text;
    if (!take(&message, TAG_INTEGER, &id))
        return false;
    bool is_ours = message_is(id, "\x01");
    if (!take(&message, is_ours ? TAG_BIND_RESPONSE : TAG_EXTENDED_RESPONSE, &result) ||
        !take(&result, TAG_ENUMERATED, &code) || code.length == 0 || code.length > 4 ||
        !take(&result, TAG_STRING, &name) || !take(&result, TAG_STRING, &text))
        return false;
    uint32_t number = message_take_big_endian(&code, code.length);
    char label[32];
    snprintf(label, sizeof(label), "result code %u", number);
    if (is_ours && number == RESULT_SUCCESS)
        dialogue_decide(dialogue, DIALOGUE_PASSED, "bound anonymously");
    else
        dialogue_decide_quoting(dialogue, number == RESULT_BUSY ? DIALOGUE_BUSY : DIALOGUE_FAILED,
                                label, text);
    text_add_bytes(&dialogue->output, unbind_request, sizeof(unbind_request));
    dialogue->next = DIALOGUE_AWAIT_CLOSE;
    return true;
}

static size_t read_message(struct dialogue *dialogue, struct bytes input)
{
    struct bytes rest = input;
    struct bytes message;
    enum element element = take_element(&rest, TAG_SEQUENCE, &message);
    if (element == ELEMENT_WRONG || (element == ELEMENT_TAKEN && !read_response(dialogue, message)))
        dialogue_abort_unexpected(dialogue, "LDAP", input);
    return input.length - rest.length;
}

const struct dialogue_ops ldap_dialogue_ops = {.start = start, .read = read_message};
