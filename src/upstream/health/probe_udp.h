// The socket of a check over UDP. Each run has its own, so a late answer misses the next run.
#pragma once

#include "upstream/health/probe.h"

// Calls `run` at once, and again whenever a step that returned STEP_WAITS may go on.
void probe_udp_start(struct probe *probe, void (*run)(struct probe *probe));

// Sends one datagram, behind a PROXY header if the check has one.
enum progress probe_udp_send(struct probe *probe, struct bytes payload);

// Replaces the probe's `reply` by the next datagram.
enum progress probe_udp_receive(struct probe *probe);
