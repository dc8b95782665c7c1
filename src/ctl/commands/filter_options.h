// The options that choose connections.
#pragma once

#include "ctl/command.h"
#include "spliced/base/json.h"

extern const struct command_option filter_options[];

// Makes a request for the invocation's command, with its "filter". Returns 0, or prints an error
// and returns an exit status.
int filter_options_request(const struct invocation *invocation, json_t **request);
