#include "mutate.h"

#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max);

struct syntax {
    const char *word_ends, *item_ends;
    const char *values; // separated by spaces
};

enum mutation {
    WORD_TO_VALUE,
    WORD_TO_OTHER_WORD,
    WORD_MUTATED,
    ITEM_REMOVED,
    ITEM_COPIED,
    END_CUT_OFF,
    MUTATION_COUNT,
};

static size_t random_below(unsigned *seed, size_t end)
{
    return (size_t)rand_r(seed) % end;
}

// Returns a random span that is delimited by characters of `ends`.
static struct bytes random_span(struct bytes text, const char *ends, unsigned *seed)
{
    size_t start = random_below(seed, text.length);
    size_t end = start;
    while (start > 0 && !strchr(ends, text.data[start - 1]))
        start--;
    while (end < text.length && !strchr(ends, text.data[end]))
        end++;
    return (struct bytes){text.data + start, end - start};
}

static size_t mutate(const struct syntax *syntax, uint8_t *data, size_t size, size_t max,
                     unsigned seed)
{
    // Half of the time, use libFuzzer's own mutator.
    enum mutation mutation = (enum mutation)random_below(&seed, 2 * (size_t)MUTATION_COUNT);
    if (size == 0 || mutation >= MUTATION_COUNT)
        return LLVMFuzzerMutate(data, size, max);
    if (mutation == END_CUT_OFF)
        return 1 + random_below(&seed, size);

    struct bytes text = {(const char *)data, size};
    const char *ends = mutation >= ITEM_REMOVED ? syntax->item_ends : syntax->word_ends;
    struct bytes old = random_span(text, ends, &seed);
    struct bytes new = random_span(text, ends, &seed);
    const char *end = text.data + size;
    uint8_t word[256];
    if (mutation == WORD_TO_VALUE) {
        new = random_span((struct bytes){syntax->values, strlen(syntax->values)}, " ", &seed);
    } else if (mutation == WORD_MUTATED) {
        size_t length = MIN(old.length, sizeof(word));
        memcpy(word, old.data, length);
        new = (struct bytes){(const char *)word, LLVMFuzzerMutate(word, length, sizeof(word))};
    } else if (mutation == ITEM_REMOVED) {
        old.length += old.data + old.length < end;
        new.length = 0;
    } else if (mutation == ITEM_COPIED) {
        new.length += new.data + new.length < end;
        old.length = 0;
    }
    AUTO_TEXT struct text out = {0};
    text_add_bytes(&out, text.data, (size_t)(old.data - text.data));
    text_add_bytes(&out, new.data, new.length);
    text_add_bytes(&out, old.data + old.length, (size_t)(end - old.data) - old.length);
    size = MIN(out.length, max);
    memcpy(data, text_string(&out), size);
    return size;
}

size_t mutate_conf(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    static const struct syntax conf = {
        " =;\n", ";\n",
        "\"\" \"a=b\" \"{\" \"\\x00\" \"\\xff\" \"\\${A}\" \"\\x4 ${ODD} ${EMPTY} ${file:page} "
        "${file:secret} ${file:secret-address} off 0 1 65535 4294967296 18446744073709551615 0s "
        "0.000001ms 99999d 0.0001% 1.5k - / ./a unix:a unix:@ file:page [::ffff:1.2.3.4]:1 "
        "[fe80::1%1]:1 ::/0 A.B.:1 *:1 *.a all"};
    return mutate(&conf, data, size, max, seed);
}

size_t mutate_json(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    static const struct syntax json = {
        ":,{}[]\n", ",\n",
        "null true false {} [] [[]] [0,0,0] \"\" \"\\u0000\" \"\\u00e9\" \"off\" -1 0 1 2 3 255 "
        "256 "
        "65535 65536 2147483647 4294967295 4294967296 9223372036854775807 -9223372036854775808 "
        "0.5 1e308"};
    return mutate(&json, data, size, max, seed);
}

size_t mutate_state(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    static const struct syntax state = {
        " =\n", "\n",
        "0 1 2 3 15 1024 65535 65536 2147483647 4294967295 4294967296 9223372036854775807 "
        "18446744073709551615 unix unix:/a unix:@ [::1]:1 192.0.2.1:0 a.example"};
    return mutate(&state, data, size, max, seed);
}
