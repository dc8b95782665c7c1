#include "unit.h"

#include <errno.h>

#include "spliced/wire/state/codec.h"

#define ROUNDS 2000

static uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return *seed >> 33;
}

// The text is a copy of the exact size, so that the sanitizer sees any read past the end.
struct parsed {
    char *text;
    struct state state;
    struct failure failure;
};

static int parse(struct parsed *parsed, const char *text, size_t length)
{
    *parsed = (struct parsed){.text = malloc(MAX(length, 1))};
    assert_non_null(parsed->text);
    memcpy(parsed->text, text, length);
    return state_parse(parsed->text, length, &parsed->state, &parsed->failure);
}

static struct state_codec load(struct parsed *parsed, const char *text)
{
    assert_int_equal(parse(parsed, text, strlen(text)), 0);
    return (struct state_codec){.record = parsed->state.records};
}

static void parsed_free(struct parsed *parsed)
{
    state_free(&parsed->state);
    free(parsed->text);
}

struct sample {
    struct bytes bytes[2];
    uint64_t count;
    nanoseconds timeout;
    int fd;
};

static void codec_sample(struct state_codec *codec, struct sample *sample)
{
    codec_begin(codec, "sample");
    codec_bytes(codec, "bytes", &sample->bytes[0]);
    codec_count(codec, "count", &sample->count);
    codec_timeout(codec, "timeout", &sample->timeout);
    codec->group = "inner";
    codec_descriptor(codec, "fd", &sample->fd);
    codec_bytes(codec, "bytes", &sample->bytes[1]);
    codec_end(codec);
}

static struct sample random_sample(uint64_t *seed, char (*room)[40])
{
    static const char syntax[] = " \n=:\0a7.";
    const uint64_t counts[] = {0, 1, UINT64_MAX, next_random(seed) << 32};
    const nanoseconds timeouts[] = {0, DURATION_OFF, (nanoseconds)next_random(seed)};
    struct sample sample = {.count = counts[next_random(seed) % ARRAY_LENGTH(counts)]};
    sample.timeout = timeouts[next_random(seed) % ARRAY_LENGTH(timeouts)];
    sample.fd = (int)(next_random(seed) % 4) - 1;
    for (size_t i = 0; i < ARRAY_LENGTH(sample.bytes); i++) {
        size_t longest = next_random(seed) % 2 ? 3 : sizeof(room[i]);
        sample.bytes[i] = (struct bytes){room[i], next_random(seed) % longest};
        for (size_t at = 0; at < sample.bytes[i].length; at++)
            room[i][at] =
                (char)(next_random(seed) % 2 ? (uint8_t)syntax[next_random(seed) % sizeof(syntax)]
                                             : next_random(seed));
    }
    return sample;
}

UNIT_TEST(random_values_round_trip)
{
    AUTO_TEXT struct text out = {0};
    char room[2][40];
    uint64_t seed = 1;
    for (size_t i = 0; i < ROUNDS; i++) {
        struct sample sample = random_sample(&seed, room);
        codec_sample(&(struct state_codec){.out = &out}, &sample);
    }
    struct parsed parsed;
    assert_int_equal(parse(&parsed, out.data, out.length), 0);
    assert_int_equal(parsed.state.record_count, ROUNDS);
    seed = 1;
    for (size_t i = 0; i < ROUNDS; i++) {
        struct sample saved = random_sample(&seed, room);
        struct sample loaded = {.count = 9, .timeout = 9, .fd = 9};
        struct state_codec codec = {.record = &parsed.state.records[i]};
        codec_sample(&codec, &loaded);
        assert_null(codec.bad_key);
        assert_int_equal(loaded.count, saved.count);
        assert_int_equal(loaded.timeout, saved.timeout);
        assert_int_equal(loaded.fd, saved.fd);
        for (size_t at = 0; at < ARRAY_LENGTH(saved.bytes); at++) {
            assert_int_equal(loaded.bytes[at].length, saved.bytes[at].length);
            if (saved.bytes[at].length)
                assert_memory_equal(loaded.bytes[at].data, saved.bytes[at].data,
                                    saved.bytes[at].length);
        }
    }
    parsed_free(&parsed);
}

UNIT_TEST(a_record_that_is_cut_anywhere_is_refused)
{
    uint64_t seed = 2;
    for (size_t i = 0; i < ROUNDS / 10; i++) {
        AUTO_TEXT struct text out = {0};
        char room[2][40];
        struct sample sample = random_sample(&seed, room);
        codec_sample(&(struct state_codec){.out = &out}, &sample);
        for (size_t length = 1; length < out.length; length++) {
            struct parsed parsed;
            assert_int_equal(parse(&parsed, out.data, length), -EINVAL);
            parsed_free(&parsed);
        }
    }
}

UNIT_TEST(damage_is_named_by_its_record)
{
    const char *const texts[] = {"a\nb c\n",     "a\nb c:1=xy\n", "a\nb c:x=y\n",
                                 "a\nb c:-1=\n", "a\nb c=d\te\n", "a\nb c:99999999999999999999=\n"};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        struct parsed parsed;
        assert_int_equal(parse(&parsed, texts[i], strlen(texts[i])), -EINVAL);
        assert_string_equal(parsed.failure.message, "record 2 of the state is damaged");
        parsed_free(&parsed);
    }
}

UNIT_TEST(the_text_is_as_documented_and_descriptors_are_gathered)
{
    AUTO_TEXT struct text out = {0};
    AUTO_TEXT struct text descriptors = {0};
    struct sample sample = {{{"a=b", 3}, {"a b", 3}}, .timeout = DURATION_OFF, .fd = 12};
    codec_sample(&(struct state_codec){.out = &out, .descriptors = &descriptors}, &sample);
    assert_string_equal(text_string(&out), "sample bytes=a=b inner.fd=12 inner.bytes:3=a b\n");
    assert_int_equal(descriptors.length, sizeof(int));
    assert_memory_equal(descriptors.data, &sample.fd, sizeof(int));
}

UNIT_TEST(the_first_invalid_field_is_named)
{
    struct parsed parsed;
    struct state_codec codec = load(&parsed, "a max=7 over=8 word=x\n");
    assert_int_equal(codec_number(&codec, "max", 0, 7), 7);
    assert_null(codec.bad_key);
    assert_int_equal(codec_number(&codec, "over", 0, 7), 0);
    assert_int_equal(codec_number(&codec, "word", 0, 7), 0);
    assert_string_equal(codec.bad_key, "over");
    parsed_free(&parsed);
}

static const char *colour_word(unsigned colour)
{
    return colour ? "green" : "red";
}

UNIT_TEST(an_absent_word_is_the_first_and_a_new_one_is_unknown)
{
    struct parsed parsed;
    struct state_codec codec = load(&parsed, "a known=green new=blue\n");
    assert_int_equal(codec_word(&codec, "known", 0, colour_word, 2, 9), 1);
    assert_int_equal(codec_word(&codec, "absent", 1, colour_word, 2, 9), 0);
    assert_int_equal(codec_word(&codec, "new", 0, colour_word, 2, 9), 9);
    assert_null(codec.bad_key);
    parsed_free(&parsed);
}

UNIT_TEST(endpoints_round_trip)
{
    const char *const texts[] = {"a at=192.0.2.1:80\n", "a at=[2001:db8::1]:65535\n", "a at=unix\n",
                                 "a\n"};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        AUTO_TEXT struct text out = {0};
        struct parsed parsed;
        struct state_codec loader = load(&parsed, texts[i]);
        struct state_codec saver = {.out = &out};
        struct endpoint endpoint;
        codec_endpoint(&loader, "at", &endpoint);
        codec_begin(&saver, "a");
        codec_endpoint(&saver, "at", &endpoint);
        codec_end(&saver);
        assert_string_equal(text_string(&out), texts[i]);
        parsed_free(&parsed);
    }
}

UNIT_TEST(a_key_ending_in_fd_names_a_descriptor)
{
    struct parsed parsed;
    const struct state_field *fields =
        load(&parsed, "a fd=3 b.c_fd=4 fds=5 d=6 fd=x\n").record->fields;
    const int expected[] = {3, 4, -1, -1, -1};
    for (size_t i = 0; i < ARRAY_LENGTH(expected); i++)
        assert_int_equal(state_field_descriptor(&fields[i]), expected[i]);
    parsed_free(&parsed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_values_round_trip),
        cmocka_unit_test(a_record_that_is_cut_anywhere_is_refused),
        cmocka_unit_test(damage_is_named_by_its_record),
        cmocka_unit_test(the_text_is_as_documented_and_descriptors_are_gathered),
        cmocka_unit_test(the_first_invalid_field_is_named),
        cmocka_unit_test(an_absent_word_is_the_first_and_a_new_one_is_unknown),
        cmocka_unit_test(endpoints_round_trip),
        cmocka_unit_test(a_key_ending_in_fd_names_a_descriptor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
