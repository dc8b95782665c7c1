#include "spliced/tls/quic.h"

#include <openssl/err.h>

#include "spliced/wire/quic_hello.h"
#include "tls/quic_keys.h"
#include "tls/state.h"

// Each costs a key derivation, and a forged datagram could hold thousands.
#define MAX_INITIALS_IN_DATAGRAM 4

enum reader_state {
    READER_EMPTY,
    READER_AWAITING_INITIAL, // only 0-RTT packets have come
    READER_HAS_KEYS,
};

struct quic_reader {
    enum reader_state state;
    enum hello_progress progress;
    struct quic_keys keys;
    struct quic_hello parts;
};

int quic_prepare(struct failure *failure)
{
    if (quic_keys_prepare())
        return 0;
    return failure_set(failure, -ENOTSUP, "cannot set up OpenSSL: %s", tls_take_error());
}

struct quic_reader *quic_reader_new(void)
{
    if (!quic_keys_prepare()) {
        ERR_clear_error();
        return NULL;
    }
    struct quic_reader *reader = calloc(1, sizeof(*reader));
    if (reader) {
        reader->progress = HELLO_PARTIAL;
        reader->parts.hello.protocol = PROTOCOL_OTHER;
    }
    return reader;
}

void quic_reader_free(struct quic_reader *reader)
{
    if (reader)
        hello_free(&reader->parts.hello);
    free(reader);
}

// Returns the length of the frames, or a negative errno.
static int decrypt_frames(const struct quic_keys *keys, const struct quic_packet *packet, char *out)
{
    int length = quic_keys_decrypt(keys, packet, (uint8_t *)out);
    if (length >= 0 && !quic_frames_are_valid((struct bytes){out, (size_t)length}))
        return -EBADMSG;
    return length;
}

// A client keeps its first keys when it changes to the server's id. It has new keys after a Retry,
// and when it starts another connection. Both times it sends a whole hello, so the old parts go.
static int decrypt_initial(struct quic_reader *reader, const struct quic_packet *packet, char *out)
{
    int result = -EBADMSG;
    if (reader->state == READER_HAS_KEYS)
        result = decrypt_frames(&reader->keys, packet, out);
    if (result != -EBADMSG)
        return result;
    struct quic_keys keys;
    if ((result = quic_keys_derive(&keys, packet)) < 0 ||
        (result = decrypt_frames(&keys, packet, out)) < 0)
        return result;
    reader->state = READER_HAS_KEYS;
    reader->keys = keys;
    hello_free(&reader->parts.hello);
    reader->parts = (struct quic_hello){.hello.protocol = PROTOCOL_OTHER};
    return result;
}

static enum hello_progress read_initial(struct quic_reader *reader,
                                        const struct quic_packet *packet)
{
    AUTO_FREE char *frames = malloc(packet->encrypted.length);
    int length = frames ? decrypt_initial(reader, packet, frames) : -ENOMEM;
    if (length < 0)
        return length == -ENOMEM ? HELLO_NO_MEMORY : HELLO_PARTIAL;
    return quic_hello_add(&reader->parts, (struct bytes){frames, (size_t)length});
}

enum hello_progress quic_reader_add(struct quic_reader *reader, struct bytes datagram)
{
    struct quic_packet packet;
    unsigned initials = 0;
    while (reader->progress == HELLO_PARTIAL && initials < MAX_INITIALS_IN_DATAGRAM &&
           quic_packet_next(&datagram, &packet)) {
        if (packet.type == QUIC_INITIAL) {
            initials++;
            reader->progress = read_initial(reader, &packet);
        } else if (packet.type == QUIC_ZERO_RTT && reader->state == READER_EMPTY && !initials) {
            reader->state = READER_AWAITING_INITIAL;
        }
    }
    if (reader->progress == HELLO_PARTIAL && reader->state == READER_EMPTY)
        reader->progress = HELLO_KNOWN;
    return reader->progress;
}

const struct hello *quic_reader_hello(const struct quic_reader *reader)
{
    return &reader->parts.hello;
}

size_t quic_reader_size(const struct quic_reader *reader)
{
    return sizeof(*reader) + reader->parts.hello.message.capacity;
}
