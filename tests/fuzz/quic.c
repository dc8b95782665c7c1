// A mutated packet never decrypts, so this target can encrypt the fuzzed frames itself. The input
// is a series of parts: a byte of options, a length in two bytes, and that many bytes.
#include "spliced/tls/quic.h"

#include <openssl/err.h>

#include "../unit/tls/quic_client.h"
#include "fuzz.h"
#include "spliced/wire/quic_hello.h"

#define MAX_PARTS 32

enum option {
    OPTION_RAW = 1, // the part is a datagram, not the frames of an Initial
    OPTION_VERSION_2 = 2,
    OPTION_OTHER_ID = 4,
    OPTION_TOKEN = 8,
    OPTION_GREASE = 16,
};

// The simplest way to put a hello together.
struct reference {
    int keys; // the options that chose them; -1: none yet
    char bytes[QUIC_HELLO_LONGEST];
    bool has[QUIC_HELLO_LONGEST];
    size_t count, frame_count;
};

static void add_to_reference(struct reference *reference, int options, struct bytes frames)
{
    if (!quic_frames_are_valid(frames))
        return;
    int keys = options & (OPTION_VERSION_2 | OPTION_OTHER_ID);
    if (keys != reference->keys)
        *reference = (struct reference){.keys = keys};
    struct bytes rest = frames;
    for (struct quic_crypto_frame frame; quic_crypto_frame_next(&rest, &frame) > 0;) {
        require(bytes_lie_within(frame.data, frames));
        reference->frame_count++;
        for (size_t i = 0; i < frame.data.length && frame.offset + i < QUIC_HELLO_LONGEST; i++) {
            if (reference->has[frame.offset + i])
                continue;
            reference->has[frame.offset + i] = true;
            reference->bytes[frame.offset + i] = frame.data.data[i];
            reference->count++;
        }
    }
}

// Gives the reference's bytes to the parser for TCP, in a record.
static enum hello_progress read_reference(const struct reference *reference, struct hello *hello)
{
    const bool *gap = memchr(reference->has, false, sizeof(reference->has));
    size_t length = gap ? (size_t)(gap - reference->has) : sizeof(reference->has);
    if (reference->keys < 0)
        return hello_read(hello, (struct bytes){"?", 1});
    if (length < HELLO_MESSAGE_HEAD)
        return HELLO_PARTIAL;
    const uint8_t *head = (const uint8_t *)reference->bytes;
    size_t declared = (size_t)head[1] << 16 | (size_t)head[2] << 8 | head[3];
    if (head[0] == 1 && HELLO_MESSAGE_HEAD + declared > QUIC_HELLO_LONGEST)
        return HELLO_TOO_LONG;
    AUTO_TEXT struct text record = {0};
    add_number(&record, 0x1603010000 | length, 5);
    text_add_bytes(&record, reference->bytes, length);
    return hello_read(hello, bytes_of(&record));
}

static void compare(const struct reference *reference, const struct quic_reader *reader,
                    enum hello_progress progress)
{
    require(quic_reader_size(reader) <= KIB + 2 * reference->count);
    if (progress == HELLO_TOO_LONG && reference->frame_count > QUIC_HELLO_MAX_RANGES)
        return;
    __attribute__((cleanup(hello_free))) struct hello expected = {0};
    require(read_reference(reference, &expected) == progress);
    const struct hello *hello = quic_reader_hello(reader);
    require(progress != HELLO_KNOWN || hello->protocol == expected.protocol);
    require(bytes_are_equal(hello->server_name, expected.server_name));
    require(bytes_are_equal(hello->alpn_list, expected.alpn_list));
}

static enum hello_progress add_datagram(struct quic_reader *reader, struct bytes datagram)
{
    AUTO_FREE char *copy = exact_copy(datagram.data, datagram.length);
    enum hello_progress progress = quic_reader_add(reader, (struct bytes){copy, datagram.length});
    require(progress != HELLO_UNDECIDED && progress != HELLO_NO_MEMORY);
    require(bytes_are_equal((struct bytes){copy, datagram.length}, datagram));
    require(ERR_peek_error() == 0);
    const struct hello *hello = quic_reader_hello(reader);
    require(bytes_lie_within(hello->server_name, bytes_of(&hello->message)));
    require(bytes_lie_within(hello->alpn_list, bytes_of(&hello->message)));
    require(quic_reader_size(reader) <= KIB + 2 * QUIC_HELLO_LONGEST);
    return progress;
}

static enum hello_progress add_initial(struct quic_reader *reader, int options, struct bytes frames)
{
    struct client_packet packet = {.is_version_2 = options & OPTION_VERSION_2,
                                   .id = options & OPTION_OTHER_ID ? "other-id" : "first-id",
                                   .token_length = options & OPTION_TOKEN ? 70 : 0,
                                   .number = (uint32_t)options,
                                   .number_length = frames.length < 3 ? 4 : (size_t)options >> 6,
                                   .clears_fixed_bit = options & OPTION_GREASE};
    AUTO_TEXT struct text datagram = {0};
    add_packet(&datagram, packet, frames);
    require(quic_is_initial(bytes_of(&datagram)));
    return add_datagram(reader, bytes_of(&datagram));
}

void fuzz_prepare(void)
{
    struct failure failure;
    require(quic_prepare(&failure) == 0);
}

void fuzz_one(struct bytes input)
{
    struct quic_reader *reader = quic_reader_new();
    require(reader);
    struct reference reference = {.keys = -1};
    bool is_comparable = true; // the reference cannot decrypt a raw datagram
    enum hello_progress progress = HELLO_PARTIAL;
    for (int i = 0; i < MAX_PARTS && input.length >= 3 && progress == HELLO_PARTIAL; i++) {
        const uint8_t *head = (const uint8_t *)input.data;
        struct bytes part = {input.data + 3, MIN((size_t)head[1] << 8 | head[2], input.length - 3)};
        input = (struct bytes){part.data + part.length, input.length - 3 - part.length};
        if (head[0] & OPTION_RAW) {
            is_comparable = false;
            progress = add_datagram(reader, part);
            continue;
        }
        progress = add_initial(reader, head[0], part);
        add_to_reference(&reference, head[0], part);
        if (is_comparable)
            compare(&reference, reader, progress);
    }
    quic_reader_free(reader);
}
