// A growing string. A zeroed one is empty. Running out of memory sets `failed` and makes later
// additions do nothing, so a caller checks once, at the end.
#pragma once

#include <stdarg.h>

#include "spliced/base/basics.h"

struct text {
    char *data; // NUL-terminated once anything was added
    size_t length, capacity;
    bool failed;
};

void text_add_bytes(struct text *text, const void *bytes, size_t length);
void text_add(struct text *text, const char *string);
// Adds `length` bytes for the caller to fill in, and returns them. NULL if the text has failed.
char *text_extend(struct text *text, size_t length);
void text_printf(struct text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprintf(struct text *text, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

// Adds a peer's bytes safely. Printable ASCII stays as it is. Other bytes become \r \n \t \\ \" or
// \xHH.
void text_add_escaped(struct text *text, const void *bytes, size_t length);

// The length of the character at `bytes`, or 0 for a control character or broken UTF-8.
size_t text_character_length(const char *bytes, size_t length);

// Whether it is UTF-8 with no control characters.
bool text_is_printable(const char *string);

// Never NULL.
const char *text_string(const struct text *text);

void text_clear(struct text *text);
void text_free(struct text *text);

#define AUTO_TEXT __attribute__((cleanup(text_free)))
