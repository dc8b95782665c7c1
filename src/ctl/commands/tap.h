// `splicectl tap`, which is also a capture interface for Wireshark.
#pragma once

#include "ctl/command.h"
#include "ctl/commands/tap_output.h"

// When it is run under this name, splicectl calls extcap_main.
#define EXTCAP_PROGRAM "spliced-extcap"

// clang-format off
#define TAP_SHARED_OPTIONS \
    {"direction", "SENDER", "whose bytes to capture: both, client or server", 0}, \
    {"first", "SIZE", "capture only this much of each direction", 0}, \
    {"port", "N", "the server port to record, which picks a dissector", 0}, \
    {"buffer", "SIZE", "the daemon's buffer for unread bytes (16m)", 0}, \
    {"duration", "DURATION", "stop after this long", 0}
// clang-format on

extern const struct command tap_command, extcap_command;

// Taps into `path`, which is "-" for standard output. A quiet tap prints only errors and loss.
// Returns the exit status.
int tap_run(const struct invocation *invocation, const char *path, bool is_quiet);

// Taps into a consumer, whose text goes to standard output. Returns the exit status.
int tap_run_into(const struct invocation *invocation, const struct tap_consumer *consumer);

int extcap_main(int argc, char **argv);
