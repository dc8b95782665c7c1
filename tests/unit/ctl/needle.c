#include "unit.h"

#include "ctl/capture/needle.h"

static void check_every_method(struct bytes wanted, const char *haystack, size_t length)
{
    const char *expected = NULL;
    for (size_t at = 0; !expected && at + wanted.length <= length; at++)
        if (memcmp(haystack + at, wanted.data, wanted.length) == 0)
            expected = haystack + at;
    struct needle needle = needle_of(wanted);
    for (int method = (int)needle.method; method >= NEEDLE_PORTABLE; method--) {
        needle.method = (enum needle_method)method;
        assert_ptr_equal(needle_find(&needle, haystack, length), expected);
    }
}

UNIT_TEST(every_method_finds_the_first_match)
{
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        char wanted[80];
        size_t wanted_length = 1 + (size_t)rand_r(&seed) % (round % 2 ? sizeof(wanted) : 8);
        size_t length = 1 + (size_t)rand_r(&seed) % 400;
        // Of exactly this size, so that the sanitizer sees a read past it.
        AUTO_FREE char *haystack = malloc(length);
        assert_non_null(haystack);
        for (size_t i = 0; i < length; i++)
            haystack[i] = (char)(rand_r(&seed) % 3 - 1);
        for (size_t i = 0; i < wanted_length; i++)
            wanted[i] = (char)(rand_r(&seed) % 3 - 1);
        size_t at = (size_t)rand_r(&seed) % length;
        memcpy(haystack + at, wanted, MIN(wanted_length, length - at));
        check_every_method((struct bytes){wanted, wanted_length}, haystack, length);
    }
}

UNIT_TEST(a_match_is_found_after_many_near_ones)
{
    static char haystack[64 * KIB];
    char wanted[100] = {0};
    for (size_t i = 0; i < sizeof(haystack) - sizeof(wanted); i += sizeof(wanted) - 1)
        haystack[i] = 1;
    check_every_method((struct bytes){wanted, sizeof(wanted)}, haystack, sizeof(haystack));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_finds_the_first_match),
        cmocka_unit_test(a_match_is_found_after_many_near_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
