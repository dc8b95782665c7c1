// A state is refused with a reason, or is still taken when a later release has added to it. Trying
// it touches no descriptor and asks no DNS server.
#include "spliced/upgrade/handover.h"

#include <fcntl.h>

#include "fuzz.h"
#include "mutate.h"

// The numbers that the seeds name, and room above for those of the scratch proxy.
#define HELD_END 16
#define WATCHED_END 32

void __wrap_ares_init_options(void);

// No query can be sent without this.
void __wrap_ares_init_options(void)
{
    fuzz_fail(__FILE__, __LINE__, "a trial asks no DNS server");
}

static uint32_t open_descriptors(void)
{
    uint32_t set = 0;
    for (int fd = 0; fd < WATCHED_END; fd++)
        set |= (uint32_t)(fcntl(fd, F_GETFD) >= 0) << fd;
    return set;
}

void fuzz_prepare(void)
{
    log_init(LOG_LEVEL_ERROR);
    int fd = memory_file((struct bytes){"", 0});
    while (fd < HELD_END - 1)
        require((fd = dup(fd)) >= 0);
}

static bool is_taken(struct bytes state)
{
    AUTO_FREE char *copy = exact_copy(state.data, state.length);
    struct failure failure = {""};
    struct state parsed = {0};
    int result = state_parse(copy, state.length, &parsed, &failure);
    if (result == 0)
        result = handover_dry_run(&parsed, NULL, NULL, &failure);
    state_free(&parsed);
    require(result == 0 || (result < 0 && failure.message[0]));
    return result == 0;
}

static void add_with_novelties(struct text *out, const struct state *state)
{
    struct state_codec codec = {.out = out};
    for (size_t i = 0; i < state->record_count; i++) {
        const struct state_record *record = &state->records[i];
        if (i > 0)
            text_add(out, "novelty name=a fd=5\n");
        text_add(out, record->kind);
        // There is a limit to the fields of a record.
        if (record->field_count < 100)
            text_add(out, " novelty:4=\nend");
        for (size_t at = 0; at < record->field_count; at++) {
            struct state_field field = record->fields[at];
            if (field.value.length == 0)
                text_printf(out, " %s=", field.key);
            codec_bytes(&codec, field.key, &field.value);
        }
        codec_end(&codec);
    }
}

static void require_same_records(const struct state *state, const struct state *later)
{
    require(later->record_count == 2 * state->record_count - 1);
    for (size_t i = 0; i < state->record_count; i++) {
        const struct state_record *ours = &state->records[i], *theirs = &later->records[2 * i];
        size_t added = theirs->field_count - ours->field_count;
        require(state_record_is(theirs, ours->kind) && added <= 1);
        for (size_t at = 0; at < ours->field_count; at++) {
            require(strcmp(ours->fields[at].key, theirs->fields[at + added].key) == 0);
            require(bytes_are_equal(ours->fields[at].value, theirs->fields[at + added].value));
        }
    }
}

static void check_as_of_later_release(struct bytes input)
{
    struct failure failure;
    AUTO_FREE char *copy = exact_copy(input.data, input.length);
    struct state state = {0}, later = {0};
    require(state_parse(copy, input.length, &state, &failure) == 0);
    AUTO_TEXT struct text text = {0};
    add_with_novelties(&text, &state);
    require(is_taken(bytes_of(&text)));
    require(state_parse(text.data, text.length, &later, &failure) == 0);
    require_same_records(&state, &later);
    state_free(&state);
    state_free(&later);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    return mutate_state(data, size, max, seed);
}

void fuzz_one(struct bytes input)
{
    uint32_t open_before = open_descriptors();
    if (is_taken(input)) {
        require(!is_taken((struct bytes){input.data, input.length - 1}));
        check_as_of_later_release(input);
    }
    require(open_descriptors() == open_before);
}
