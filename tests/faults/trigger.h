// Decides which call fails, by a plan in a file that the test has mapped too (harness/faults.py).
#pragma once

#include <stdbool.h>

// Declares the linker's two names for a function, and begins the definition of the wrapper.
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

// Counts a call. If it is to fail, errno is set.
#define FAILS(kind) trigger_fires(kind, false, __builtin_return_address(0))

// Counts a call that could move fewer bytes than it is asked to.
#define FALLS_SHORT(kind) trigger_fires(kind, true, __builtin_return_address(0))

bool trigger_fires(const char *kind, bool is_short_count, const void *caller);

bool trigger_is_set_for(const char *kind);

// Tells the test that a receiver did not take all that it was offered.
void trigger_note_stall(void);
