#include "spliced/wire/check_reply.h"

#include <ctype.h>
#include <errno.h>

#define MAX_QUOTE_LENGTH 140
// An echo may begin before the quote.
#define ECHO_LOOK_BACK 16
// A run of this many sent bytes counts as an echo. A shorter run counts if it starts a sent word.
#define MIN_ECHO 6
#define MIN_ECHO_OF_WORD 4

// A 0 in this pattern matches any digit.
static const char status_line[] = "HTTP/0.0 000";

// Returns what follows the first empty line, or NULL.
static const char *skip_head(const char *at, const char *end)
{
    while ((at = memchr(at, '\n', (size_t)(end - at)))) {
        at++;
        if (at < end && *at == '\r')
            at++;
        if (at < end && *at == '\n')
            return at + 1;
    }
    return NULL;
}

int check_reply_http_status(struct bytes reply)
{
    const char *end = reply.data + reply.length;
    for (const char *at = reply.data; at; at = skip_head(at, end)) {
        size_t length = MIN((size_t)(end - at), sizeof(status_line) - 1);
        for (size_t i = 0; i < length; i++)
            if (status_line[i] == '0' ? !isdigit((unsigned char)at[i]) : at[i] != status_line[i])
                return -EPROTO;
        if (length < sizeof(status_line) - 1)
            return 0;
        int status = (at[9] - '0') * 100 + (at[10] - '0') * 10 + (at[11] - '0');
        if (status < 100 || status > 599)
            return -EPROTO;
        if (status >= 200 || status == 101)
            return status;
    }
    return 0;
}

// The offset just past the first match, or SIZE_MAX.
static size_t end_of(struct bytes reply, size_t from, struct bytes needle)
{
    const char *found = memmem(reply.data + from, reply.length - from, needle.data, needle.length);
    return found ? (size_t)(found - reply.data) + needle.length : SIZE_MAX;
}

enum reply_match check_reply_match(struct bytes reply, size_t *offset, struct bytes expected,
                                   struct bytes fail)
{
    size_t expected_end = end_of(reply, *offset, expected);
    size_t fail_end = fail.length ? end_of(reply, *offset, fail) : SIZE_MAX;
    if (fail_end != SIZE_MAX && fail_end <= expected_end)
        return MATCH_FAIL;
    if (expected_end == SIZE_MAX)
        return MATCH_NONE;
    *offset = expected_end;
    return MATCH_EXPECTED;
}

static bool is_in_word(struct bytes bytes, size_t at)
{
    return at < bytes.length && isalnum((unsigned char)bytes.data[at]);
}

static bool is_blank(struct bytes bytes, size_t at)
{
    return at >= bytes.length || (unsigned char)bytes.data[at] <= ' ';
}

// How many bytes of the reply, from `at` on, repeat what was sent. The server may have changed
// their case or truncated them.
static size_t echo_length(struct bytes reply, size_t at, struct bytes sent)
{
    size_t max = MIN(reply.length - at, MAX_QUOTE_LENGTH);
    size_t longest = 0;
    for (size_t from = 0; from < sent.length && longest < max; from++) {
        size_t length = 0;
        while (length < max && !is_blank(sent, from + length) &&
               tolower((unsigned char)sent.data[from + length]) ==
                   tolower((unsigned char)reply.data[at + length]))
            length++;
        bool starts_word = from == 0 || !is_in_word(sent, from - 1);
        bool is_whole_word = starts_word && is_in_word(sent, from) &&
                             !is_in_word(sent, from + length) && !is_in_word(reply, at + length) &&
                             (at == 0 || !is_in_word(reply, at - 1));
        if (is_whole_word || length >= (starts_word ? MIN_ECHO_OF_WORD : MIN_ECHO))
            longest = MAX(longest, length);
    }
    return longest;
}

static size_t find_quote_start(struct bytes reply, size_t offset, struct bytes focus)
{
    size_t focus_end = focus.length ? end_of(reply, offset, focus) : SIZE_MAX;
    if (focus_end != SIZE_MAX && focus_end - offset > MAX_QUOTE_LENGTH / 2) {
        size_t earliest = focus_end - MAX(focus.length, MAX_QUOTE_LENGTH / 2);
        offset = focus_end - focus.length;
        while (offset > earliest && reply.data[offset - 1] != '\n')
            offset--;
    }
    while (offset < reply.length && isspace((unsigned char)reply.data[offset]))
        offset++;
    return offset;
}

void check_reply_quote(struct bytes reply, size_t offset, struct bytes focus, struct bytes sent,
                       struct text *out)
{
    size_t start = find_quote_start(reply, offset, focus);
    size_t limit = out->length + MAX_QUOTE_LENGTH;
    size_t hidden_until = 0;
    bool was_hidden = false;
    size_t at = start - MIN(start, ECHO_LOOK_BACK);
    for (; at < reply.length && at < start + MAX_QUOTE_LENGTH && out->length < limit; at++) {
        size_t echo_end = at + echo_length(reply, at, sent);
        hidden_until = MAX(hidden_until, echo_end);
        if (at < start)
            continue;
        if (at >= hidden_until)
            text_add_escaped(out, reply.data + at, 1);
        else if (!was_hidden)
            text_add(out, "[hidden]");
        was_hidden = at < hidden_until;
    }
    if (at < reply.length)
        text_add(out, "...");
}
