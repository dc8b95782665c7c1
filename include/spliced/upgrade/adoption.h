// Makes live connections of saved ones. For the upgrade's own use.
#pragma once

#include "spliced/upgrade/restore.h"
#include "spliced/upgrade/saved_connection.h"

// Whether this program, under this conf, can go on with it. The maps are the conf's, by name.
bool adoption_is_possible(const struct restore *restore, const struct map *listeners,
                          const struct map *upstreams, const struct saved_connection *saved);

// Once the conf is committed, and before the workers run. Returns how many there now are.
size_t adopt_connections(struct restore *restore);

// NULL if it has none, or that is gone.
struct server *adoption_server(const struct connection *connection, const char *key);

// Counts it under the limits that had admitted it.
void adoption_admit(struct connection *connection, const struct saved_connection *saved);
