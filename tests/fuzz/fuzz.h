// What the libFuzzer targets share.
#pragma once

#include "spliced/base/text.h"

// Each target defines these two.
void fuzz_prepare(void);
void fuzz_one(struct bytes input);

_Noreturn void fuzz_fail(const char *file, int line, const char *what);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

bool bytes_are_equal(struct bytes one, struct bytes other);
bool bytes_lie_within(struct bytes part, struct bytes whole);
struct bytes bytes_of(const struct text *text);

// Allocates exactly `length` bytes, so that ASan sees a read past the end. The caller frees it.
char *exact_copy(const char *data, size_t length);

// Returns the end of the piece that starts at `from`. The same input is always split the same way.
size_t next_cut(struct bytes input, size_t from);

// A descriptor of a file in memory, which holds these bytes until the next call.
int memory_file(struct bytes contents);

// An empty folder that is removed at exit.
const char *scratch_folder(void);
