// The commands that read captures, and what they share.
#pragma once

#include "ctl/capture/reader.h"
#include "ctl/command.h"
#include "spliced/base/json.h"

extern const struct command flows_command, extract_command, grep_command, replay_command;

// A UDP flow's number has this before it, because TCP and UDP are numbered apart.
#define UDP_FLOW_PREFIX "u"

// The flow as --flow takes it: a number for TCP, and a string for UDP.
json_t *flow_name_json(const struct flow *flow);

// Says that the capture, which has been read to its end, lacks this flow.
void report_no_flow(struct reader *reader, bool is_udp, uint64_t number);

void report_no_id(struct reader *reader, uint64_t id);

#define NO_FLOW UINT64_MAX

// `id` may be 0, for none.
static inline bool flow_has_id(const struct flow *flow, uint64_t id)
{
    return id && flow->has_id && flow->id == id;
}

// Reads --flow or --id, if one was given. Returns 0 or EXIT_USAGE.
int invocation_flow(const struct invocation *invocation, bool *is_udp, uint64_t *number,
                    uint64_t *id);

// Writes to standard output, buffered. Returns 0, or a negative errno once a write has failed.
int capture_output_add(const void *bytes, size_t length);

// Flushes standard output. Returns 0, or prints an error and returns a negative errno.
int capture_output_flush(void);
