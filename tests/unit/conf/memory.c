// Fails each allocation of a load in turn.
#include "spliced/conf/conf.h"

#include <string.h>

#include "unit.h"

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);

static long allocations_until_failure = -1;

void *__wrap_calloc(size_t count, size_t size)
{
    return allocations_until_failure-- == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return allocations_until_failure-- == 0 ? NULL : __real_realloc(memory, size);
}

// Returns whether the failure was reached.
static bool load_failing_at(long allocation, const struct text *typed, struct text *out)
{
    text_printf(out, "%4096s", ""); // the report itself needs no more memory
    text_clear(out);
    allocations_until_failure = allocation;
    const struct conf *conf = conf_parse("/tmp/c", typed->data, typed->length, false, out);
    bool has_failed = allocations_until_failure < 0;
    allocations_until_failure = -1;
    if (conf)
        conf_print(conf, false, out);
    conf_release(conf);
    return has_failed;
}

UNIT_TEST(a_lack_of_memory_is_an_error)
{
    // The padding shifts where the arena's chunks end, so allocations fail at different points in
    // the conf.
    for (int padding = 0; padding < 1024; padding += 16) {
        AUTO_TEXT struct text typed = {0};
        for (int i = 0; i < 4; i++)
            text_printf(&typed, "upstream \"%d%*s\" { server a:1 }\n", i, 2500 + padding, "");
        text_add(&typed, "keepalive 5s; pid-file p${file:/dev/null}; include /dev/nul[l]\n"
                         "listen a { bind :1; bind unix:s; to b:2\n"
                         "mirror file spliced-test-file; mirror file spliced-test-file }\n"
                         "listen ${SPLICED_UNSET:-b} { bind :2; to u }; upstream u { server b:2 }");
        AUTO_TEXT struct text out = {0};
        long allocation = 0;
        while (load_failing_at(allocation++, &typed, &out))
            if (!strcasestr(out.data, "memory"))
                fail_msg("failing allocation %ld gave: %s", allocation, out.data);
        assert_true(allocation > 20);
        assert_non_null(strstr(out.data, "listen b {"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lack_of_memory_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
