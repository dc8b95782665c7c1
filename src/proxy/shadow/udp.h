// The shadows of UDP sessions, requests and one-way datagrams.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/worker.h"

void udp_shadows_init(struct worker_shadows *shared);
void udp_shadows_stop(struct worker *worker, enum shadow_end cause);

void udp_shadow_start(struct connection *connection, const struct listener_shadow *conf);
