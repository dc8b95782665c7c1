// Takes fields from the front of a message. No function reads past the message's end.
#pragma once

#include "spliced/base/text.h"

static inline struct bytes string_bytes(const char *string)
{
    return string ? (struct bytes){string, strlen(string)} : (struct bytes){"", 0};
}

static inline struct bytes text_bytes(const struct text *text)
{
    return (struct bytes){text_string(text), text->length};
}

static inline bool message_starts_with(struct bytes message, const char *prefix)
{
    return message.length >= strlen(prefix) && memcmp(message.data, prefix, strlen(prefix)) == 0;
}

static inline bool message_is(struct bytes message, const char *string)
{
    return message.length == strlen(string) && message_starts_with(message, string);
}

// Returns fewer bytes if the message is too short.
static inline struct bytes message_take(struct bytes *message, size_t length)
{
    struct bytes taken = {message->data, MIN(length, message->length)};
    *message = (struct bytes){message->data + taken.length, message->length - taken.length};
    return taken;
}

// Drops the delimiter. Without one, it takes the rest.
static inline struct bytes message_take_until(struct bytes *message, char delimiter)
{
    const char *end = memchr(message->data, delimiter, message->length);
    struct bytes taken = message_take(message, end ? (size_t)(end - message->data) : SIZE_MAX);
    message_take(message, 1);
    return taken;
}

static inline uint32_t message_take_big_endian(struct bytes *message, size_t size)
{
    return (uint32_t)big_endian(message_take(message, size));
}

static inline uint32_t message_take_little_endian(struct bytes *message, size_t size)
{
    struct bytes taken = message_take(message, size);
    uint32_t value = 0;
    for (size_t i = taken.length; i > 0; i--)
        value = value << 8 | (uint8_t)taken.data[i - 1];
    return value;
}

// Returns -1 unless the message is one to nine digits.
static inline long message_decimal(struct bytes message)
{
    long value = 0;
    for (size_t i = 0; i < message.length; i++) {
        if (i == 9 || message.data[i] < '0' || message.data[i] > '9')
            return -1;
        value = value * 10 + (message.data[i] - '0');
    }
    return message.length ? value : -1;
}
