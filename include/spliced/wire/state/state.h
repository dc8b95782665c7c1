// Parses the text in which one release hands its state to the next. Each line is a record: a kind
// followed by named fields. docs/upgrade-state.md describes the format.
#pragma once

#include "spliced/base/failure.h"

struct state_field {
    const char *key;
    struct bytes value; // a NUL follows it
    uint8_t key_hash;
    bool was_read;
};

struct state_record {
    const char *kind;
    struct state_field *fields;
    size_t field_count;
    uint64_t key_hashes; // a bit for each field's key_hash
    bool is_adopted;     // the descriptors that were read from it now have an owner
};

// Starts zeroed.
struct state {
    struct state_record *records;
    size_t record_count;
    struct state_field *fields;
};

// A hash below 64 of a key's last part. Most keys that are looked up are absent, and `key_hashes`
// rules most of those out without a search.
static inline uint8_t state_key_hash(const char *name)
{
    const uint8_t *bytes = (const uint8_t *)name;
    return bytes[0] && bytes[1] ? (uint8_t)((bytes[0] * 29U + bytes[1] * 11U + bytes[2]) % 64) : 0;
}

// Modifies `text`, and the state points into it. Free the state even after a failure.
int state_parse(char *text, size_t length, struct state *state, struct failure *failure);
void state_free(struct state *state);

static inline bool state_record_is(const struct state_record *record, const char *kind)
{
    return strcmp(record->kind, kind) == 0;
}

// A field can be read only once. This makes all of a record's fields readable again.
static inline void state_record_rewind(struct state_record *record)
{
    for (size_t i = 0; i < record->field_count; i++)
        record->fields[i].was_read = false;
}

// The descriptor that a field names, or -1. Any key that ends in "fd" names one, so this also works
// for fields that this release does not know.
int state_field_descriptor(const struct state_field *field);
