#include "spliced/wire/state/state.h"

#include <errno.h>
#include <limits.h>

#include "spliced/base/units.h"

#define MAX_FIELDS 1000 // of one record, because lookup is a linear search

struct scanner {
    char *at, *end;
    struct state *state;
    size_t field_count;
};

// Terminates the word with a NUL. Returns the byte that the NUL replaced, or 0 if the text ends
// first.
static char take_word(struct scanner *scanner, bool is_key, char **word)
{
    *word = scanner->at;
    for (char *at = scanner->at; at < scanner->end; at++) {
        char byte = *at;
        if ((uint8_t)byte <= ' ' || (is_key && (byte == '=' || byte == ':'))) {
            *at = '\0';
            scanner->at = at + 1;
            return byte;
        }
    }
    return 0;
}

// Returns the byte after the field, or 0.
static char take_field(struct scanner *scanner, struct state_field *field)
{
    char *word;
    char after = take_word(scanner, true, &word);
    if (!after)
        return 0;
    const char *dot = strrchr(word, '.');
    *field = (struct state_field){.key = word, .key_hash = state_key_hash(dot ? dot + 1 : word)};
    if (after == '=') {
        after = take_word(scanner, false, &word);
        field->value = (struct bytes){word, after ? (size_t)(scanner->at - 1 - word) : 0};
        return after;
    }
    uint64_t length;
    if (after != ':' || take_word(scanner, true, &word) != '=' ||
        number_parse(word, INT64_MAX, &length) < 0 ||
        length >= (uint64_t)(scanner->end - scanner->at))
        return 0;
    field->value = (struct bytes){scanner->at, (size_t)length};
    scanner->at += length;
    after = *scanner->at;
    *scanner->at++ = '\0';
    return after;
}

static int take_record(struct scanner *scanner)
{
    struct state *state = scanner->state;
    struct state_record *records =
        array_with_room(state->records, state->record_count, sizeof(*records));
    if (!records)
        return -ENOMEM;
    state->records = records;
    char *kind;
    char after = take_word(scanner, true, &kind);
    size_t count = 0;
    uint64_t key_hashes = 0;
    for (; after == ' ' && count < MAX_FIELDS; count++) {
        struct state_field *fields =
            array_with_room(state->fields, scanner->field_count, sizeof(*fields));
        if (!fields)
            return -ENOMEM;
        state->fields = fields;
        struct state_field *field = &fields[scanner->field_count++];
        after = take_field(scanner, field);
        key_hashes |= after ? (uint64_t)1 << field->key_hash : 0;
    }
    if (after != '\n')
        return -EINVAL;
    state->records[state->record_count++] =
        (struct state_record){.kind = kind, .field_count = count, .key_hashes = key_hashes};
    return 0;
}

int state_parse(char *text, size_t length, struct state *state, struct failure *failure)
{
    struct scanner scanner = {.at = text, .end = text + length, .state = state};
    int result = 0;
    while (result == 0 && scanner.at < scanner.end)
        result = take_record(&scanner);
    if (result == -ENOMEM)
        return failure_out_of_memory(failure);
    if (result < 0)
        return failure_set(failure, result, "record %zu of the state is damaged",
                           state->record_count + 1);
    // Set the pointers last, because the array moves as it grows.
    size_t first = 0;
    for (size_t i = 0; i < state->record_count && state->fields; i++) {
        state->records[i].fields = state->fields + first;
        first += state->records[i].field_count;
    }
    return 0;
}

void state_free(struct state *state)
{
    free(state->records);
    free(state->fields);
    *state = (struct state){0};
}

int state_field_descriptor(const struct state_field *field)
{
    size_t length = strlen(field->key);
    uint64_t fd;
    if (length < 2 || strcmp(field->key + length - 2, "fd") != 0 ||
        number_parse(field->value.data, INT_MAX, &fd) < 0)
        return -1;
    return (int)fd;
}
