#include "conf/syntax/spelling.h"

#include <ctype.h>
#include <string.h>

#define MAX_TYPO_LENGTH 40

void spell_escaped(struct text *out, const char *bytes, size_t length, const char *special)
{
    for (size_t at = 0; at < length;) {
        size_t size = text_character_length(bytes + at, length - at);
        if (size == 0)
            text_add_escaped(out, bytes + at, 1);
        else if (!strchr(special, bytes[at]))
            text_add_bytes(out, bytes + at, size);
        else if (strchr("\\\"$", bytes[at]))
            text_printf(out, "\\%c", bytes[at]);
        else
            text_printf(out, "\\x%02x", (unsigned)bytes[at]);
        at += MAX(size, 1);
    }
}

void spell_word(struct text *out, const char *value)
{
    const char *at = value;
    while (*at > ' ' && *at <= '~' && !strchr("\"'\\$#;{}=", *at))
        at++;
    if (at > value && !*at) {
        text_add(out, value);
        return;
    }
    text_add(out, "\"");
    spell_escaped(out, value, strlen(value), "\\\"$");
    text_add(out, "\"");
}

static int fold(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool spell_is_keyword(const char *typed, size_t length, const char *keyword)
{
    for (size_t i = 0; i < length; i++)
        if (!keyword[i] || fold(typed[i]) != keyword[i])
            return false;
    return !keyword[length];
}

// Counts insertions, deletions, changes and swaps of neighbours.
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[MAX_TYPO_LENGTH + 1][MAX_TYPO_LENGTH + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
                fold(a[i - 2]) == fold(b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

bool nearest_offer(struct nearest *nearest, const char *candidate)
{
    size_t length = strnlen(candidate, MAX_TYPO_LENGTH + 1);
    size_t longer = MAX(length, nearest->length);
    size_t shorter = MIN(length, nearest->length);
    if (longer > MAX_TYPO_LENGTH)
        return false;
    size_t allowed = MIN(MAX(longer / 3, 1), 3);
    size_t distance = SIZE_MAX;
    if (longer - shorter <= allowed)
        distance = edit_distance(nearest->typed, nearest->length, candidate, length);
    if (distance > allowed) {
        // Accept a prefix too: `idle` suggests `idle-timeout`, and `warning` suggests `warn`.
        if (shorter < 4 || strncasecmp(nearest->typed, candidate, shorter) != 0)
            return false;
        distance = MAX_TYPO_LENGTH;
    }
    if (nearest->best && distance >= nearest->distance)
        return false;
    nearest->best = candidate;
    nearest->distance = distance;
    return true;
}
