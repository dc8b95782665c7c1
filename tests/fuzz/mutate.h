// Mutations of whole words and lines. Changes of single bytes seldom leave such text valid,
// and so seldom reach the code behind the syntax.
#pragma once

#include "spliced/base/basics.h"

// A target that includes this header defines this function, and calls one of those below from it.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed);

size_t mutate_conf(uint8_t *data, size_t size, size_t max, unsigned seed);
size_t mutate_json(uint8_t *data, size_t size, size_t max, unsigned seed);
size_t mutate_state(uint8_t *data, size_t size, size_t max, unsigned seed);
