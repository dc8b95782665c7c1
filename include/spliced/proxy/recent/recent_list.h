// The connections that ended last. Bad endings have a ring of their own, so that ordinary traffic
// does not push them out.
//
// Any thread may add or read. Each entry has its own lock, so workers do not wait for each other.
#pragma once

#include "spliced/proxy/recent/summary.h"

#define RECENT_COUNT 1000 // in each ring

struct recent_list;

// NULL when out of memory.
struct recent_list *recent_list_new(void);
void recent_list_free(struct recent_list *list); // takes NULL

void recent_list_add(struct recent_list *list, const struct summary *summary);

// Returns an array to free, newest first, or NULL when out of memory.
struct summary *recent_list_copy(struct recent_list *list, size_t *count);

// An upgrade does the slow parts while traffic flows. It writes the entries before its pause, so
// that saving adds only the few that came since. It reads them once the workers run again.
void recent_list_prepare_save(struct recent_list *list);
void recent_list_cancel_save(struct recent_list *list);
void recent_list_save(struct recent_list *list, struct state_codec *codec);
// The first only makes room for the entries, which must stay valid until the second.
void recent_list_load(struct recent_list *list, struct state_codec *codec);
void recent_list_finish_load(struct recent_list *list);
