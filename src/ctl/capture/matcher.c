// needle.c searches inside a piece. Knuth-Morris-Pratt finds the matches that span pieces.
#include "ctl/capture/matcher.h"

// Returns how much of the pattern is matched after one more byte.
static size_t advance(const struct matcher *matcher, size_t matched, char byte)
{
    const char *pattern = matcher->needle.bytes.data;
    while (matched > 0 && pattern[matched] != byte)
        matched = matcher->borders[matched];
    return matched + (pattern[matched] == byte);
}

void matcher_init(struct matcher *matcher, struct bytes pattern, match_handler *handler,
                  void *context)
{
    *matcher =
        (struct matcher){.needle = needle_of(pattern), .handler = handler, .context = context};
    for (size_t i = 1; i < pattern.length; i++)
        matcher->borders[i + 1] = (uint16_t)advance(matcher, matcher->borders[i], pattern.data[i]);
}

// Copies the context that ends at `end`, which counts from the piece's start and may be negative.
static size_t copy_before(const struct matcher *matcher, const struct match_state *state,
                          const char *piece, ptrdiff_t end, char *into)
{
    if (end >= MATCH_CONTEXT) {
        memcpy(into, piece + end - MATCH_CONTEXT, MATCH_CONTEXT);
        return MATCH_CONTEXT;
    }
    ptrdiff_t matched = state->matched;
    ptrdiff_t known = matched + state->before_length;
    size_t length = 0;
    for (ptrdiff_t at = MAX(end - MATCH_CONTEXT, -known); at < end; at++) {
        if (at >= 0)
            into[length++] = piece[at];
        else if (at >= -matched)
            into[length++] = matcher->needle.bytes.data[matched + at];
        else
            into[length++] = state->before[known + at];
    }
    return length;
}

// Reports the match that ends at `end`. Returns whether to continue.
static bool report(const struct matcher *matcher, const struct match_state *state,
                   const struct flow_event *event, size_t end)
{
    ptrdiff_t start = (ptrdiff_t)end - (ptrdiff_t)matcher->needle.bytes.length;
    char before[MATCH_CONTEXT];
    struct match match = {
        .offset = event->offset + (uint64_t)start,
        .before = {before, copy_before(matcher, state, event->bytes, start, before)},
        .after = {event->bytes + end, (size_t)MIN(event->length - end, MATCH_CONTEXT)},
    };
    return matcher->handler(matcher->context, event, &match);
}

// Returns the longest prefix of the pattern that ends these bytes. They are fewer than the pattern.
static size_t match_tail(const struct matcher *matcher, const char *at, const char *end)
{
    size_t matched = 0;
    while (at < end &&
           (matched > 0 || (at = memchr(at, matcher->needle.bytes.data[0], (size_t)(end - at)))))
        matched = advance(matcher, matched, *at++);
    return matched;
}

static void keep(const struct matcher *matcher, struct match_state *state,
                 const struct flow_event *event, size_t matched)
{
    struct match_state next = {.matched = (uint16_t)matched};
    next.before_length = (uint16_t)copy_before(
        matcher, state, event->bytes, (ptrdiff_t)event->length - (ptrdiff_t)matched, next.before);
    *state = next;
}

void matcher_feed(const struct matcher *matcher, struct match_state *state,
                  const struct flow_event *event, size_t clear)
{
    const char *piece = event->bytes;
    size_t length = (size_t)event->length;
    size_t whole = matcher->needle.bytes.length;

    // Continue a partial match that began in an earlier piece.
    size_t matched = state->matched;
    size_t used = 0;
    while (matched > used && matched < whole && used < length)
        matched = advance(matcher, matched, piece[used++]);
    if (matched > used && matched < whole) {
        keep(matcher, state, event, matched);
        return;
    }
    size_t resume = matched == whole ? used : 0;
    if (matched == whole && !report(matcher, state, event, resume))
        return;

    for (size_t at = MAX(resume, clear); at + whole <= length; at = resume) {
        const char *match = needle_find(&matcher->needle, piece + at, length - at);
        if (!match)
            break;
        resume = (size_t)(match - piece) + whole;
        if (!report(matcher, state, event, resume))
            return;
    }
    size_t tail = MIN(length - resume, whole - 1);
    keep(matcher, state, event, match_tail(matcher, piece + length - tail, piece + length));
}
