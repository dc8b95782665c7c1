// Saves the resolver's answers for an upgrade, and loads them back.
#pragma once

#include "spliced/upstream/dns/resolver.h"
#include "spliced/wire/state/codec.h"

struct lookup;

// Writes a `lookup` record for each name, followed by its `answer` and `srv` records.
void resolver_save(const struct resolver *resolver, struct state_codec *codec);

// Each loads one record, and returns 0 or a negative errno. The caller also checks `bad_key`.
// `lookup` comes from the latest `lookup` record. If it is NULL, the result is -EINVAL.
int lookup_load(struct resolver *resolver, struct state_codec *codec, struct lookup **loaded);
int lookup_load_address(struct lookup *lookup, struct state_codec *codec);
int lookup_load_service_record(struct lookup *lookup, struct state_codec *codec);
