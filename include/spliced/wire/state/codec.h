// Saves values into a record of the upgrade state, and loads them back.
//
// One function lists a record's fields by calling codec_number, codec_string and so on. That
// function serves for both saving and loading, so the two cannot drift apart. When saving, each
// call writes a field and leaves the value unchanged. When loading, each call reads the field and
// returns or stores its value.
//
// An absent field means 0, false, empty or none, and such values are not written. Loading does not
// stop at a bad field, so check `bad_key` at the end.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/text.h"
#include "spliced/wire/state/state.h"

struct state_codec {
    // Saving.
    struct text *out;
    struct text *descriptors; // collects the saved descriptors, as ints

    // Loading. Loaded strings and bytes point into the record.
    struct state_record *record;
    const char *bad_key; // the first field that was missing or invalid

    const char *group; // if set, keys are `GROUP.KEY`
};

static inline bool codec_is_loading(const struct state_codec *codec)
{
    return codec->record != NULL;
}

// Call these before and after the fields of a record. When loading they write nothing.
void codec_begin(struct state_codec *codec, const char *kind);
void codec_end(struct state_codec *codec);

// Marks a loaded field as invalid, for example because it contradicts another field.
void codec_refuse(struct state_codec *codec, const char *key);

uint64_t codec_number(struct state_codec *codec, const char *key, uint64_t value, uint64_t max);
bool codec_flag(struct state_codec *codec, const char *key, bool value);

// An enum value below `count`, saved as the word that `word_of` returns. A word that a later
// release has added is loaded as `unknown`.
unsigned codec_word(struct state_codec *codec, const char *key, unsigned value,
                    const char *(*word_of)(unsigned), unsigned count, unsigned unknown);

void codec_count(struct state_codec *codec, const char *key, uint64_t *count);
void codec_unsigned(struct state_codec *codec, const char *key, unsigned *value);
void codec_time(struct state_codec *codec, const char *key, nanoseconds *time);
void codec_timeout(struct state_codec *codec, const char *key, nanoseconds *timeout); // absent: off
void codec_bytes(struct state_codec *codec, const char *key, struct bytes *bytes);
void codec_string(struct state_codec *codec, const char *key, const char **string);
void codec_name(struct state_codec *codec, const char *key, const char **name); // required
void codec_endpoint(struct state_codec *codec, const char *key, struct endpoint *endpoint);
void codec_address(struct state_codec *codec, const char *key, struct address *address); // required
void codec_shifted_address(struct state_codec *codec, const char *key, struct address *address,
                           struct port_shift *shift); // required

// The key must end in "fd"; see state_field_descriptor.
void codec_descriptor(struct state_codec *codec, const char *key, int *fd);
