// The machine as a fuzzed conf sees it: a scratch folder for a root, with a few files in it, and
// made-up variables and users. The linker's --wrap sends the conf layer's calls here.
#pragma once

#include <stdbool.h>

// What ${file:secret} and ${file:secret-address} begin with. Nothing else in the jail has a j.
#define JAIL_SECRET "j7j7j7"

void jail_build(void);

// libFuzzer's own calls are wrapped too, so the jail is open between inputs.
void jail_lock(bool is_locked);
