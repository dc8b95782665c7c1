// The text in which one release hands its state to the next: a record on each line, each a kind and
// named fields. docs/upgrade-state.md has the format.
#pragma once

#include "spliced/base/failure.h"

struct state_field {
    const char *key;
    struct bytes value; // a NUL follows it
    uint8_t mark;
    bool was_read;
};

struct state_record {
    const char *kind;
    struct state_field *fields;
    size_t field_count;
    uint64_t marks;  // a bit for each of its fields' marks
    bool is_adopted; // the descriptors that were read from it have found an owner
};

// Starts zeroed.
struct state {
    struct state_record *records;
    size_t record_count;
    struct state_field *fields;
};

// Most keys that are asked for are absent. This mark of a key's last part, below 64, tells most of
// those at a glance.
static inline uint8_t state_key_mark(const char *name)
{
    const uint8_t *bytes = (const uint8_t *)name;
    return bytes[0] && bytes[1] ? (uint8_t)((bytes[0] * 29U + bytes[1] * 11U + bytes[2]) % 64) : 0;
}

// Changes the text, and points into it. After a failure too, the state must be freed.
int state_parse(char *text, size_t length, struct state *state, struct failure *failure);
void state_free(struct state *state);

static inline bool state_record_is(const struct state_record *record, const char *kind)
{
    return strcmp(record->kind, kind) == 0;
}

// Each field is read once, unless this comes between.
static inline void state_record_rewind(struct state_record *record)
{
    for (size_t i = 0; i < record->field_count; i++)
        record->fields[i].was_read = false;
}

// The descriptor that a field names, or -1. Its key tells, even if nothing else is known of it.
int state_field_descriptor(const struct state_field *field);
