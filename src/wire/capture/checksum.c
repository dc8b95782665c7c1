#include "wire/capture/checksum.h"

#include <assert.h>
#include <string.h>

typedef uint32_t lanes __attribute__((vector_size(16)));

uint64_t checksum_add(uint64_t sum, const void *bytes, size_t length)
{
    assert(length <= 64 * KIB); // or a lane could overflow
    const uint8_t *at = bytes;
    lanes low = {0};
    lanes high = {0};
    for (; length >= sizeof(lanes); at += sizeof(lanes), length -= sizeof(lanes)) {
        lanes words;
        memcpy(&words, at, sizeof(words));
        low += words & 0xffff;
        high += words >> 16;
    }
    for (size_t i = 0; i < sizeof(lanes) / sizeof(uint32_t); i++)
        sum += low[i] + high[i];

    uint16_t rest[sizeof(lanes) / sizeof(uint16_t)] = {0};
    if (length > 0)
        memcpy(rest, at, length);
    for (size_t i = 0; i < ARRAY_LENGTH(rest); i++)
        sum += rest[i];
    return sum;
}

uint16_t checksum_finish(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)~sum;
}
