// A vector pass compares three of the needle's bytes at 64 offsets at once, and only where all
// three agree is the whole needle compared.
#include "ctl/capture/needle.h"

#include <assert.h>
#include <ctype.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define STRIDE 64
// The processor does not fetch ahead across pages by itself.
#define LOOK_AHEAD (4 * KIB)

// A guess at how common the byte is in traffic.
static unsigned commonness(uint8_t byte)
{
    if (byte == 0)
        return 4;
    if (byte == 0xff || strchr(" etaoinsr\r\n0", byte))
        return 3;
    return islower(byte) || isdigit(byte) ? 2 : 1;
}

// Prefers rare bytes, and bytes unlike the probes so far: a run of one value cannot match them all.
static size_t choose_probe(const struct needle *needle, size_t chosen)
{
    const char *bytes = needle->bytes.data;
    size_t best = 0;
    unsigned lowest = UINT32_MAX;
    for (size_t at = 0; at < needle->bytes.length; at++) {
        unsigned cost = commonness((uint8_t)bytes[at]);
        for (size_t i = 0; i < chosen; i++)
            if (bytes[needle->probes[i]] == bytes[at])
                cost += needle->probes[i] == at ? 100 : 10;
        if (cost < lowest) {
            lowest = cost;
            best = at;
        }
    }
    return best;
}

struct needle needle_of(struct bytes bytes)
{
    assert(bytes.length > 0);
    struct needle needle = {.bytes = bytes, .method = NEEDLE_PORTABLE};
    for (size_t i = 0; i < NEEDLE_PROBES; i++)
        needle.probes[i] = choose_probe(&needle, i);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        needle.method = __builtin_cpu_supports("avx512bw") ? NEEDLE_AVX512 : NEEDLE_AVX2;
#endif
    return needle;
}

static const char *find_portable(const struct needle *needle, const char *haystack, size_t length)
{
    return memmem(haystack, length, needle->bytes.data, needle->bytes.length);
}

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512bw")))

// A bit for each of the 64 bytes that equals `wanted`.
typedef uint64_t comparison(const char *at, char wanted);

AVX2 static inline uint64_t compare_avx2(const char *at, char wanted)
{
    __m256i all = _mm256_set1_epi8(wanted);
    __m256i low = _mm256_cmpeq_epi8(all, _mm256_loadu_si256((const void *)at));
    __m256i high = _mm256_cmpeq_epi8(all, _mm256_loadu_si256((const void *)(at + STRIDE / 2)));
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32;
}

AVX512 static inline uint64_t compare_avx512(const char *at, char wanted)
{
    return _mm512_cmpeq_epi8_mask(_mm512_set1_epi8(wanted), _mm512_loadu_si512(at));
}

__attribute__((always_inline)) static inline const char *
find_with(comparison *compare, const struct needle *needle, const char *haystack, size_t length)
{
    const struct needle own = *needle; // so that it stays in registers
    const char wanted[] = {own.bytes.data[own.probes[0]], own.bytes.data[own.probes[1]],
                           own.bytes.data[own.probes[2]]};
    size_t at = 0;
    size_t misses = 0;
    for (; at + STRIDE + own.bytes.length <= length; at += STRIDE) {
        const char *here = haystack + at;
        __builtin_prefetch(here + LOOK_AHEAD);
        uint64_t candidates = compare(here + own.probes[0], wanted[0]) &
                              compare(here + own.probes[1], wanted[1]) &
                              compare(here + own.probes[2], wanted[2]);
        if (__builtin_expect(candidates == 0, 1))
            continue;
        for (; candidates; candidates &= candidates - 1, misses++)
            if (memcmp(here + __builtin_ctzll(candidates), own.bytes.data, own.bytes.length) == 0)
                return here + __builtin_ctzll(candidates);
        // Repeating data can agree nearly everywhere. memmem's time stays linear then.
        if (misses * own.bytes.length > 8 * at + 64 * KIB)
            break;
    }
    return find_portable(needle, haystack + at, length - at);
}

AVX2 static const char *find_avx2(const struct needle *needle, const char *haystack, size_t length)
{
    return find_with(compare_avx2, needle, haystack, length);
}

AVX512 static const char *find_avx512(const struct needle *needle, const char *haystack,
                                      size_t length)
{
    return find_with(compare_avx512, needle, haystack, length);
}

#endif

const char *needle_find(const struct needle *needle, const char *haystack, size_t length)
{
#ifdef __x86_64__
    if (needle->method == NEEDLE_AVX512)
        return find_avx512(needle, haystack, length);
    if (needle->method == NEEDLE_AVX2)
        return find_avx2(needle, haystack, length);
#endif
    return find_portable(needle, haystack, length);
}
