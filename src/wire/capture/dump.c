#include "spliced/wire/capture/dump.h"

#include <string.h>

#include "spliced/base/units.h"

#define INDENT "  "
#define ROW_BYTES 16
#define OFFSET_DIGITS 8

static void add_heading(struct text *out, const struct capture_flow *flow,
                        const struct capture_event *event)
{
    text_add(out, time_text(event->time).text);
    text_add(out, " ");
    capture_describe(out, flow, event);
    text_add(out, "\n");
}

// Quotes are not escaped: the line is not in quotes, and JSON is easier to read this way.
static void add_line(struct text *out, const uint8_t *at, const uint8_t *end)
{
    text_add(out, INDENT);
    for (const uint8_t *quote; (quote = memchr(at, '"', (size_t)(end - at))); at = quote + 1) {
        text_add_escaped(out, at, (size_t)(quote - at));
        text_add(out, "\"");
    }
    text_add_escaped(out, at, (size_t)(end - at));
    text_add(out, "\n");
}

static void add_text_event(struct text *out, struct capture_flow *flow,
                           const struct capture_event *event)
{
    add_heading(out, flow, event);
    if (!capture_has_payload(event))
        return;
    const uint8_t *at = event->bytes;
    const uint8_t *end = at + event->length;
    while (at < end) {
        const uint8_t *newline = memchr(at, '\n', (size_t)(end - at));
        const uint8_t *next = newline ? newline + 1 : end;
        add_line(out, at, next);
        at = next;
    }
}

static char *put_hex(char *at, uint64_t value, unsigned digits)
{
    while (digits-- > 0)
        *at++ = "0123456789abcdef"[(value >> (4 * digits)) & 15];
    return at;
}

static void add_row(struct text *out, uint64_t offset, const uint8_t *bytes, size_t length)
{
    char row[96];
    memset(row, ' ', sizeof(row));
    unsigned digits = OFFSET_DIGITS;
    while (digits < 16 && offset >> (4 * digits))
        digits++;
    char *at = put_hex(row + strlen(INDENT), offset, digits) + 2;
    for (size_t i = 0; i < length; i++)
        put_hex(at + 3 * i + (i >= ROW_BYTES / 2), bytes[i], 2);
    at += 3 * ROW_BYTES + 2;
    *at++ = '|';
    for (size_t i = 0; i < length; i++)
        *at++ = (char)(bytes[i] >= ' ' && bytes[i] <= '~' ? bytes[i] : '.');
    *at++ = '|';
    *at++ = '\n';
    text_add_bytes(out, row, (size_t)(at - row));
}

static void add_hex_event(struct text *out, struct capture_flow *flow,
                          const struct capture_event *event)
{
    add_heading(out, flow, event);
    // A protocol's fields are found by their place in the datagram, so its rows count from 0.
    uint64_t start = event->kind == CAPTURE_DATAGRAM ? 0 : event->offset;
    for (size_t at = 0; capture_has_payload(event) && at < event->length; at += ROW_BYTES)
        add_row(out, start + at, (const uint8_t *)event->bytes + at,
                (size_t)MIN(ROW_BYTES, event->length - at));
}

static void add_text_header(struct text *out)
{
    text_add(out, "# spliced text dump, format 1\n");
}

static void add_hex_header(struct text *out)
{
    text_add(out, "# spliced hex dump, format 1\n");
}

const struct capture_format capture_text = {add_text_header, add_text_event};
const struct capture_format capture_hex = {add_hex_header, add_hex_event};
