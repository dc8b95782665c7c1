// The commands that read captures, and what they share.
#pragma once

#include "ctl/command.h"

extern const struct command flows_command, extract_command, grep_command, replay_command;

// Reads --flow, if it was given. Returns 0 or EXIT_USAGE.
int invocation_flow(const struct invocation *invocation, uint64_t *number);

// Writes to standard output, buffered. Returns false once that has failed.
bool capture_output_add(const void *bytes, size_t length);

// Flushes standard output. Returns whether all reached it, and says why if not.
bool capture_output_is_whole(void);
