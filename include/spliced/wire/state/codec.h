// Carries values into a record of the state, or out of one. A single function lists a record's
// fields for both, so the two cannot drift apart. When saving, the calls leave values as they are.
// A field that is absent stands for 0, false, empty or none, and such values are not written.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/text.h"
#include "spliced/wire/state/state.h"

struct state_codec {
    // Saving.
    struct text *out;
    struct text *descriptors; // gathers them, as ints

    // Loading. What is loaded points into the record.
    struct state_record *record;
    const char *bad_key; // the first field that was missing or made no sense

    const char *group; // if set, keys are `GROUP.KEY`
};

static inline bool codec_is_loading(const struct state_codec *codec)
{
    return codec->record != NULL;
}

// Around the fields of a record. They do nothing when loading.
void codec_begin(struct state_codec *codec, const char *kind);
void codec_end(struct state_codec *codec);

// For a loaded field that makes no sense beside the others.
void codec_refuse(struct state_codec *codec, const char *key);

uint64_t codec_number(struct state_codec *codec, const char *key, uint64_t value, uint64_t max);
bool codec_flag(struct state_codec *codec, const char *key, bool value);

// An index into `words`. A word that a later release has added is loaded as `unknown`.
unsigned codec_word(struct state_codec *codec, const char *key, unsigned value,
                    const char *(*word_of)(unsigned), unsigned count, unsigned unknown);

void codec_count(struct state_codec *codec, const char *key, uint64_t *count);
void codec_unsigned(struct state_codec *codec, const char *key, unsigned *value);
void codec_time(struct state_codec *codec, const char *key, nanoseconds *time);
void codec_timeout(struct state_codec *codec, const char *key, nanoseconds *timeout); // absent: off
void codec_bytes(struct state_codec *codec, const char *key, struct bytes *bytes);
void codec_string(struct state_codec *codec, const char *key, const char **string);
void codec_name(struct state_codec *codec, const char *key, const char **name); // must be there
void codec_endpoint(struct state_codec *codec, const char *key, struct endpoint *endpoint);
void codec_address(struct state_codec *codec, const char *key, struct address *address); // likewise

// The key ends in "fd".
void codec_descriptor(struct state_codec *codec, const char *key, int *fd);
