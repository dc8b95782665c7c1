#include "spliced/base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MAX_DURATION (3650 * DAY)
#define MAX_SIZE ((uint64_t)1 << 60)

static const struct {
    const char *spellings[6]; // the first is the one printed
    nanoseconds length;
} time_units[] = {
    {{"d", "day", "days"}, DAY},
    {{"h", "hr", "hour", "hours"}, HOUR},
    {{"m", "min", "mins", "minute", "minutes"}, MINUTE},
    {{"s", "sec", "secs", "second", "seconds"}, SECOND},
    {{"ms", "msec"}, MILLISECOND},
    {{"us", "usec"}, MICROSECOND},
    {{"ns"}, 1},
};

static const char size_prefixes[] = "kmgt";

// A number such as 1.5, kept as integers so that scaling it is exact.
struct decimal {
    uint64_t whole, fraction, denominator;
};

static int read_whole(const char **cursor, uint64_t *number)
{
    if (!isdigit((unsigned char)**cursor))
        return -EINVAL;
    for (*number = 0; isdigit((unsigned char)**cursor); (*cursor)++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, **cursor - '0', number))
            return -ERANGE;
    return 0;
}

static int read_decimal(const char **cursor, struct decimal *decimal)
{
    *decimal = (struct decimal){.denominator = 1};
    int result = **cursor == '.' ? 0 : read_whole(cursor, &decimal->whole);
    if (result < 0 || **cursor != '.')
        return result;
    if (!isdigit((unsigned char)*++*cursor))
        return -EINVAL;
    for (; isdigit((unsigned char)**cursor); (*cursor)++) {
        if (decimal->denominator == 1000000000)
            continue;
        decimal->fraction = decimal->fraction * 10 + (uint64_t)(**cursor - '0');
        decimal->denominator *= 10;
    }
    return 0;
}

static int scale(struct decimal decimal, uint64_t unit, uint64_t max, uint64_t *value)
{
    if (decimal.whole > max / unit)
        return -ERANGE;
    *value = decimal.whole * unit + unit / decimal.denominator * decimal.fraction +
             unit % decimal.denominator * decimal.fraction / decimal.denominator;
    return *value > max ? -ERANGE : 0;
}

int number_parse(const char *word, uint64_t max, uint64_t *number)
{
    int result = read_whole(&word, number);
    if (result < 0)
        return result;
    if (*word)
        return -EINVAL;
    return *number > max ? -ERANGE : 0;
}

uint64_t environment_number(const char *variable)
{
    const char *value = getenv(variable);
    uint64_t number;
    return value && number_parse(value, INT64_MAX / MICROSECOND, &number) == 0 ? number : 0;
}

// Returns the unit's length, or 0 if there is no such unit.
static nanoseconds read_time_unit(const char **cursor)
{
    const char *start = *cursor;
    while (isalpha((unsigned char)**cursor))
        (*cursor)++;
    size_t length = (size_t)(*cursor - start);
    for (size_t i = 0; i < ARRAY_LENGTH(time_units); i++)
        for (const char *const *spelling = time_units[i].spellings; *spelling; spelling++)
            if (strlen(*spelling) == length && strncasecmp(*spelling, start, length) == 0)
                return time_units[i].length;
    return 0;
}

int duration_parse(const char *word, nanoseconds *duration)
{
    if (strcasecmp(word, "off") == 0) {
        *duration = DURATION_OFF;
        return 0;
    }
    nanoseconds total = 0;
    do {
        struct decimal decimal;
        int result = read_decimal(&word, &decimal);
        if (result < 0)
            return result;
        nanoseconds unit = read_time_unit(&word);
        if (unit == 0)
            return -EINVAL;
        uint64_t part;
        result = scale(decimal, (uint64_t)unit, (uint64_t)(MAX_DURATION - total), &part);
        if (result < 0)
            return result;
        total += (nanoseconds)part;
    } while (*word);
    *duration = total;
    return 0;
}

int size_parse(const char *word, uint64_t *size)
{
    struct decimal decimal;
    int result = read_decimal(&word, &decimal);
    if (result < 0)
        return result;
    uint64_t unit = 1;
    const char *prefix = *word ? strchr(size_prefixes, tolower((unsigned char)*word)) : NULL;
    if (prefix) {
        unit <<= 10 * (prefix - size_prefixes + 1);
        word += tolower((unsigned char)word[1]) == 'i' ? 2 : 1;
    }
    if (tolower((unsigned char)*word) == 'b')
        word++;
    if (*word || (unit == 1 && decimal.fraction))
        return -EINVAL;
    return scale(decimal, unit, MAX_SIZE, size);
}

struct unit_text duration_text(nanoseconds duration)
{
    if (duration == DURATION_OFF)
        return (struct unit_text){"off"};
    struct unit_text out = {"0s"};
    size_t used = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(time_units); i++) {
        if (duration < time_units[i].length)
            continue;
        used += (size_t)snprintf(out.text + used, sizeof(out.text) - used, "%" PRId64 "%s",
                                 duration / time_units[i].length, time_units[i].spellings[0]);
        duration %= time_units[i].length;
    }
    return out;
}

struct unit_text size_text(uint64_t size)
{
    char prefix = '\0';
    for (const char *next = size_prefixes; *next && size && size % 1024 == 0; next++) {
        size /= 1024;
        prefix = *next;
    }
    struct unit_text out;
    snprintf(out.text, sizeof(out.text), "%" PRIu64 "%c", size, prefix);
    return out;
}

struct unit_text size_text_rounded(uint64_t size)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)size;
    size_t unit = 0;
    for (; value >= 1023.95; unit++)
        value /= 1024;
    struct unit_text out;
    snprintf(out.text, sizeof(out.text), "%.*f %s", unit > 0, value, names[unit]);
    return out;
}

struct unit_text time_text(nanoseconds wall_time)
{
    time_t seconds = (time_t)(wall_time / SECOND);
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    struct unit_text out;
    size_t used = strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out.text + used, sizeof(out.text) - used, ".%03dZ",
             (int)(wall_time % SECOND / MILLISECOND));
    return out;
}
