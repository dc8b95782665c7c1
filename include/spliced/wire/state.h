// The text in which one release hands its state to the next: a record on each line, each a kind and
// named fields. docs/upgrade-state.md has the format.
#pragma once

#include "spliced/base/failure.h"

struct state_field {
    const char *key;
    struct bytes value; // a NUL follows it
    bool was_read;
};

struct state_record {
    const char *kind;
    struct state_field *fields;
    size_t field_count;
    bool is_adopted; // the descriptors that were read from it have found an owner
};

// Starts zeroed.
struct state {
    struct state_record *records;
    size_t record_count;
    struct state_field *fields;
};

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
