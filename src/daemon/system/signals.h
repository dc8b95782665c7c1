// The signals that the main loop handles.
#pragma once

#include "spliced/base/basics.h"

#define HANDLED_SIGNAL_COUNT 5

extern const int handled_signals[HANDLED_SIGNAL_COUNT];

// Blocks the signals that must neither kill the process nor be lost before the main loop runs.
void signals_block_for_start(void);

// Blocks or unblocks all of them. Unblocking includes SIGCHLD.
void signals_block(bool blocks);
