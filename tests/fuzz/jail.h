// A fake system for the fuzzed conf: a scratch folder as the root, with a few files in it, and fake
// environment variables and users. The linker's --wrap sends the conf layer's calls here.
#pragma once

#include <stdbool.h>

// What ${file:secret} and ${file:secret-address} begin with. Nothing else in the jail has a j.
#define JAIL_SECRET "j7j7j7"

void jail_build(void);

// libFuzzer's own calls are wrapped too, so the jail must be unlocked between inputs.
void jail_lock(bool is_locked);
