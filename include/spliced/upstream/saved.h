// Saves upstreams and their servers for an upgrade, and loads them back. They are loaded as they
// were, and the new conf is then applied to them as in a reload.
#pragma once

#include "spliced/upstream/upstream_set.h"
#include "spliced/wire/state/codec.h"

// Writes an `upstream` record for each upstream, followed by its `server` records.
void upstream_set_save(struct upstream_set *set, struct state_codec *codec);

// Each loads one record, and returns 0 or a negative errno. The caller also checks `bad_key`.
// `upstream` comes from the latest `upstream` record. If it is NULL, the result is -EINVAL.
int upstream_load(struct upstream_set *set, struct state_codec *codec, size_t max_members,
                  struct upstream **loaded);
int server_load(struct upstream *upstream, struct state_codec *codec);

// Call before freeing the loaded state, since each server's `saved_checks` points into it.
void upstream_set_forget_saved_checks(struct upstream_set *set);
