// The commands that decode requests, live or from captures.
//
// source.c reads a tap or files. decoding.c gives each flow to a decoder, and passes the requests
// that selection.c picks to a view: requests.c or digest.c. omissions.c says what was not decoded.
#pragma once

#include "ctl/command.h"

extern const struct command requests_command, digest_command;
