#include "unit.h"

#include "ctl/capture/matcher.h"

struct dry_run {
    char stream[600], pattern[80];
    size_t pattern_length, resume;
};

static const char *next_match(const struct dry_run *dry_run)
{
    return memmem(dry_run->stream + dry_run->resume, sizeof(dry_run->stream) - dry_run->resume,
                  dry_run->pattern, dry_run->pattern_length);
}

static bool check(void *context, const struct flow_event *event, const struct match *match)
{
    struct dry_run *dry_run = context;
    const char *start = dry_run->stream + match->offset;
    assert_ptr_equal(start, next_match(dry_run));
    dry_run->resume = (size_t)match->offset + dry_run->pattern_length;
    assert_int_equal(match->before.length, MIN(match->offset, MATCH_CONTEXT));
    assert_memory_equal(match->before.data, start - match->before.length, match->before.length);
    assert_ptr_equal(match->after.data, dry_run->stream + dry_run->resume);
    assert_int_equal(match->after.length,
                     MIN(event->offset + event->length - dry_run->resume, MATCH_CONTEXT));
    return true;
}

UNIT_TEST(pieces_give_the_matches_and_context_of_the_whole_stream)
{
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        struct dry_run dry_run = {.pattern_length =
                                      1 + (size_t)rand_r(&seed) % (round % 2 ? 80 : 6)};
        // Long runs of one value make many matches that fail late.
        int rarity = 2 + rand_r(&seed) % 30;
        for (size_t i = 0; i < sizeof(dry_run.stream); i++)
            dry_run.stream[i] = (char)(rand_r(&seed) % rarity == 0);
        memcpy(dry_run.pattern, dry_run.stream + rand_r(&seed) % 500, dry_run.pattern_length);
        struct matcher matcher;
        matcher_init(&matcher, (struct bytes){dry_run.pattern, dry_run.pattern_length}, check,
                     &dry_run);
        struct match_state stream = {0};
        size_t longest = 1 + (size_t)rand_r(&seed) % 120;
        for (size_t at = 0, length; at < sizeof(dry_run.stream); at += length) {
            length = 1 + (size_t)rand_r(&seed) % MIN(longest, sizeof(dry_run.stream) - at);
            struct flow_event event = {
                .offset = at, .length = length, .bytes = dry_run.stream + at};
            matcher_feed(&matcher, &stream, &event, 0);
        }
        assert_null(next_match(&dry_run));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_give_the_matches_and_context_of_the_whole_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
