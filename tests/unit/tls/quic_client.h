// Writes the packets of a QUIC client, for the unit tests and the fuzzer. It shares no code with
// the reader.
#pragma once

#include <openssl/hmac.h>
#include <stdio.h>

#include "spliced/base/text.h"

struct client_packet {
    bool is_version_2;
    unsigned type;      // as version 1 numbers it, so 0 is an Initial
    const char *id;     // the destination id
    const char *key_id; // the id that the keys come from; NULL: the same
    size_t token_length;
    uint32_t number;
    size_t number_length; // 0: 4
    bool clears_fixed_bit;
};

struct client_keys {
    uint8_t key[32], iv[32], hp[32]; // only the start of each is used
};

static inline void add_number(struct text *out, uint64_t number, size_t width)
{
    while (width-- > 0)
        text_add_bytes(out, &(uint8_t){(uint8_t)(number >> 8 * width)}, 1);
}

static inline void add_varint(struct text *out, uint64_t number)
{
    unsigned power = number < 1 << 6 ? 0 : number < 1 << 14 ? 1 : number < 1 << 30 ? 2 : 3;
    size_t width = (size_t)1 << power;
    add_number(out, number | (uint64_t)power << (8 * width - 2), width);
}

static inline void add_filler(struct text *out, char byte, size_t count)
{
    while (count-- > 0)
        text_add_bytes(out, &byte, 1);
}

static inline void expand_label(const uint8_t *secret, const char *prefix, const char *label,
                                int length, uint8_t *out)
{
    char info[40];
    int size = snprintf(info, sizeof(info), "%c%c%ctls13 %s %s%c\1", 0, length,
                        (int)(7 + strlen(prefix) + strlen(label)), prefix, label, 0);
    HMAC(EVP_sha256(), secret, 32, (uint8_t *)info, (size_t)size, out, NULL);
}

static inline struct client_keys client_keys_for(bool is_version_2, const char *id)
{
    static const uint8_t salts[2][20] = {
        {0x38, 0x76, 0x2c, 0xf7, 0xf5, 0x59, 0x34, 0xb3, 0x4d, 0x17,
         0x9a, 0xe6, 0xa4, 0xc8, 0x0c, 0xad, 0xcc, 0xbb, 0x7f, 0x0a},
        {0x0d, 0xed, 0xe3, 0xde, 0xf7, 0x00, 0xa6, 0xdb, 0x81, 0x93,
         0x81, 0xbe, 0x6e, 0x26, 0x9d, 0xcb, 0xf9, 0xbd, 0x2e, 0xd9},
    };
    const char *prefix = is_version_2 ? "quicv2" : "quic";
    uint8_t initial[32], client[32];
    struct client_keys keys;
    HMAC(EVP_sha256(), salts[is_version_2], 20, (const uint8_t *)id, strlen(id), initial, NULL);
    expand_label(initial, "client", "in", 32, client);
    expand_label(client, prefix, "key", 16, keys.key);
    expand_label(client, prefix, "iv", 12, keys.iv);
    expand_label(client, prefix, "hp", 16, keys.hp);
    return keys;
}

// Encrypts in place. The tag goes after the payload.
static inline void protect(struct client_keys keys, uint32_t number, uint8_t *header,
                           int header_length, int payload_length)
{
    uint8_t *payload = header + header_length;
    int number_length = (header[0] & 3) + 1;
    uint8_t *number_bytes = payload - number_length;
    for (int i = 0; i < number_length; i++)
        keys.iv[11 - i] ^= (uint8_t)(number >> 8 * i);
    uint8_t mask[32];
    int length;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    if (!EVP_EncryptInit(cipher, EVP_aes_128_gcm(), keys.key, keys.iv) ||
        !EVP_EncryptUpdate(cipher, NULL, &length, header, header_length) ||
        !EVP_EncryptUpdate(cipher, payload, &length, payload, payload_length) ||
        !EVP_EncryptFinal(cipher, mask, &length) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, 16, payload + payload_length) ||
        !EVP_EncryptInit(cipher, EVP_aes_128_ecb(), keys.hp, NULL) ||
        !EVP_EncryptUpdate(cipher, mask, &length, number_bytes + 4, 16))
        abort();
    EVP_CIPHER_CTX_free(cipher);
    header[0] ^= mask[0] & 0x0f;
    for (int i = 0; i < number_length; i++)
        number_bytes[i] ^= mask[1 + i];
}

// The packet number and the frames together must have at least 4 bytes.
static inline void add_packet(struct text *out, struct client_packet packet, struct bytes frames)
{
    size_t start = out->length;
    size_t number_length = packet.number_length ? packet.number_length : 4;
    unsigned type = (packet.type + packet.is_version_2) % 4;
    add_number(out, (packet.clears_fixed_bit ? 0x80 : 0xc0) | type << 4 | (number_length - 1), 1);
    add_number(out, packet.is_version_2 ? 0x6b3343cf : 1, 4);
    text_printf(out, "%c%s\3src", (int)strlen(packet.id), packet.id);
    if (packet.type == 0) {
        add_varint(out, packet.token_length);
        add_filler(out, 't', packet.token_length);
    }
    add_varint(out, number_length + frames.length + 16);
    add_number(out, packet.number, number_length);
    size_t header_length = out->length - start;
    text_add_bytes(out, frames.data, frames.length);
    add_filler(out, 0, 16);
    protect(client_keys_for(packet.is_version_2, packet.key_id ? packet.key_id : packet.id),
            packet.number, (uint8_t *)out->data + start, (int)header_length, (int)frames.length);
}
