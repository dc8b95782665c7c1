// Numbers, durations, sizes and times, as people type and read them.
#pragma once

#include "spliced/base/basics.h"
#include "spliced/base/clock.h"

// Returned by value, so that `duration_text(d).text` can be an argument of printf.
struct unit_text {
    char text[48];
};

// The parsers return 0, -EINVAL or -ERANGE.

// Accepts only decimal digits, and a value of at most `max`.
int number_parse(const char *word, uint64_t max, uint64_t *number);

// The number in an environment variable, or 0.
uint64_t environment_number(const char *variable);

// `250ms`, `1.5m`, `1h30m`, `2d` or `off`; at most ten years.
int duration_parse(const char *word, nanoseconds *duration);

// `512`, `64k`, `1.5MiB` or `2GB`; always binary.
int size_parse(const char *word, uint64_t *size);

// These are exact: parsing the text returns the same value.
struct unit_text duration_text(nanoseconds duration);
struct unit_text size_text(uint64_t size);

// Rounded for reading, as in `1.5 MiB`.
struct unit_text size_text_rounded(uint64_t size);

// RFC 3339 in UTC, with milliseconds.
struct unit_text time_text(nanoseconds wall_time);
