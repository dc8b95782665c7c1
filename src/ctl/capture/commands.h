// The commands that read captures, and what they share.
#pragma once

#include "ctl/command.h"

extern const struct command flows_command, extract_command, grep_command, replay_command;

// Reads --flow, if it was given. Returns 0 or EXIT_USAGE.
int invocation_flow(const struct invocation *invocation, uint64_t *number);

// Writes to standard output, buffered. Returns 0, or a negative errno once a write has failed.
int capture_output_add(const void *bytes, size_t length);

// Flushes standard output. Returns 0, or prints an error and returns a negative errno.
int capture_output_flush(void);
