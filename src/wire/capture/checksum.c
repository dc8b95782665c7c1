#include "wire/capture/checksum.h"

#include <assert.h>
#include <string.h>

typedef uint32_t lanes __attribute__((vector_size(16)));
// Sums that do not wait for each other.
#define WAYS 4

// Each lane holds two words. Its plain sum wraps, but the sum of the high words alone tells by how
// much.
static uint64_t sum_of_blocks(const uint8_t *at, size_t count)
{
    lanes both[WAYS] = {0};
    lanes high[WAYS] = {0};
    while (count-- > 0) {
#pragma GCC unroll 4
        for (size_t way = 0; way < WAYS; way++, at += sizeof(lanes)) {
            lanes words;
            memcpy(&words, at, sizeof(words));
            both[way] += words;
            high[way] += words >> 16;
        }
    }
    lanes total = {0};
#pragma GCC unroll 4
    for (size_t way = 0; way < WAYS; way++)
        total += both[way] - (high[way] << 16) + high[way];
    return (uint64_t)total[0] + total[1] + total[2] + total[3];
}

uint64_t checksum_add(uint64_t sum, const void *bytes, size_t length)
{
    assert(length <= 64 * KIB); // or a lane could overflow
    const uint8_t *at = bytes;
    size_t whole = length - length % (WAYS * sizeof(lanes));
    if (whole > 0)
        sum += sum_of_blocks(at, whole / (WAYS * sizeof(lanes)));
    for (size_t i = whole; i < length; i += sizeof(uint16_t)) {
        uint16_t word = 0;
        if (i + 1 < length)
            memcpy(&word, at + i, sizeof(word));
        else
            memcpy(&word, at + i, 1);
        sum += word;
    }
    return sum;
}

uint16_t checksum_finish(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)~sum;
}
