// Carries values into a record of the state, or out of one. A single function lists a record's
// fields for both, so the two cannot drift apart. When saving, the calls leave values as they are.
// A field that is absent stands for 0, false, empty or none, and such values are not written.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/text.h"
#include "spliced/wire/state.h"

struct carrier {
    // Saving.
    struct text *out;
    struct text *descriptors; // gathers them, as ints

    // Loading. What is loaded points into the record.
    struct state_record *record;
    const char *bad_key; // the first field that was missing or made no sense

    const char *group; // if set, keys are `GROUP.KEY`
};

static inline bool carrier_is_loading(const struct carrier *carrier)
{
    return carrier->record != NULL;
}

// Around the fields of a record. They do nothing when loading.
void carrier_begin(struct carrier *carrier, const char *kind);
void carrier_end(struct carrier *carrier);

// For a loaded field that makes no sense beside the others.
void carrier_refuse(struct carrier *carrier, const char *key);

uint64_t carry_number(struct carrier *carrier, const char *key, uint64_t value, uint64_t most);
bool carry_flag(struct carrier *carrier, const char *key, bool value);

// An index into `words`. A word that a later release has added is loaded as `unknown`.
unsigned carry_word(struct carrier *carrier, const char *key, unsigned value,
                    const char *(*word_of)(unsigned), unsigned count, unsigned unknown);

void carry_count(struct carrier *carrier, const char *key, uint64_t *count);
void carry_unsigned(struct carrier *carrier, const char *key, unsigned *value);
void carry_time(struct carrier *carrier, const char *key, nanoseconds *time);
void carry_timeout(struct carrier *carrier, const char *key, nanoseconds *timeout); // absent: off
void carry_bytes(struct carrier *carrier, const char *key, struct bytes *bytes);
void carry_string(struct carrier *carrier, const char *key, const char **string);
void carry_name(struct carrier *carrier, const char *key, const char **name); // must be there
void carry_endpoint(struct carrier *carrier, const char *key, struct endpoint *endpoint);
void carry_address(struct carrier *carrier, const char *key, struct address *address); // likewise

// The key ends in "fd".
void carry_descriptor(struct carrier *carrier, const char *key, int *fd);
