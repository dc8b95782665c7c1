#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "spliced/ctl/capture/commands.h"
#include "spliced/ctl/capture/sweep.h"
#include "spliced/ctl/output.h"
#include "spliced/wire/capture.h"

#define PATTERN_LONGEST 4096
#define CONTEXT ((size_t)32)
#define EXIT_NO_MATCH 1
#define EXIT_TROUBLE 2

// One direction's latest bytes: enough for the start of a match, and its context.
struct history {
    uint64_t resume; // the offset after the last match, since matches do not overlap
    size_t length;
    char bytes[];
};

struct search {
    struct needle needle;
    struct style style;
    bool wants_json;
    bool has_matched, lacks_memory;
    const char *path;
    struct reader *reader;
    struct sweep_findings findings;
    uint64_t missing_bytes;
    struct text line, parts[3]; // the bytes before a match, the match, and those after it
};

static void add_json_match(struct search *search, const struct flow_event *event, uint64_t offset)
{
    const struct flow *flow = event->flow;
    text_add_json(&search->line,
                  json_pack("{so so so ss so ss ss ss}", "file", json_text(search->path), "flow",
                            json_count(flow->number), "id",
                            flow->is_ours ? json_count(flow->id) : json_null(), "direction",
                            side_word(event->sender), "offset", json_count(offset), "before",
                            text_string(&search->parts[0]), "match", text_string(&search->parts[1]),
                            "after", text_string(&search->parts[2])));
}

static void add_text_match(struct search *search, const struct flow_event *event, uint64_t offset)
{
    struct text *line = &search->line;
    output_add_safe(line, search->path, strlen(search->path));
    text_printf(line, ":%" PRIu64 ":%s:%" PRIu64 ":%s", event->flow->number,
                side_word(event->sender), offset, text_string(&search->parts[0]));
    output_add_colored(line, &search->style, COLOR_BAD, text_string(&search->parts[1]));
    text_add(line, text_string(&search->parts[2]));
}

// `at` counts from the event's first byte, so it is negative for a match that began earlier.
static void report(struct search *search, const struct flow_event *event, struct history *history,
                   ptrdiff_t at)
{
    struct text *before = &search->parts[0];
    struct text *after = &search->parts[2];
    text_clear(before);
    text_clear(after);
    text_clear(&search->line);
    for (ptrdiff_t i = MAX(at - (ptrdiff_t)CONTEXT, -(ptrdiff_t)history->length); i < at; i++)
        text_add_escaped(before, (i < 0 ? history->bytes + history->length : event->bytes) + i, 1);
    size_t end = (size_t)at + search->needle.bytes.length;
    text_add_escaped(after, event->bytes + end, MIN(CONTEXT, event->length - end));
    history->resume = event->offset + end;

    (search->wants_json ? add_json_match : add_text_match)(search, event,
                                                           event->offset + (uint64_t)at);
    text_add(&search->line, "\n");
    search->has_matched = true;
    search->lacks_memory |= search->line.failed || before->failed || after->failed;
    if (search->style.is_readable)
        progress_clear(&search->reader->progress);
    if (search->lacks_memory || !capture_output_add(search->line.data, search->line.length))
        search->findings.wants_stop = true;
}

// At most one match can straddle the start of these bytes.
static void search_seam(struct search *search, const struct flow_event *event,
                        struct history *history)
{
    size_t reach = search->needle.bytes.length - 1;
    size_t behind = MIN(MIN(reach, history->length), event->offset - history->resume);
    const char *tail = history->bytes + history->length - behind;
    if (!memchr(tail, search->needle.bytes.data[0], behind))
        return;
    size_t ahead = MIN(reach, event->length);
    char seam[2 * PATTERN_LONGEST];
    memcpy(mempcpy(seam, tail, behind), event->bytes, ahead);
    const char *match = needle_find(&search->needle, seam, behind + ahead);
    if (match)
        report(search, event, history, match - (seam + behind));
}

static void search_inside(struct search *search, const struct flow_event *event,
                          struct history *history)
{
    const struct sweep_findings *findings = &search->findings;
    size_t at = 0;
    if (event->file_offset >= (int64_t)findings->clear_from &&
        event->file_offset < (int64_t)findings->clear_to)
        at = findings->clear_to - (uint64_t)event->file_offset;
    while (!findings->wants_stop) {
        if (history->resume > event->offset + at)
            at = history->resume - event->offset;
        const char *match =
            at < event->length ? needle_find(&search->needle, event->bytes + at, event->length - at)
                               : NULL;
        if (!match)
            return;
        report(search, event, history, match - event->bytes);
    }
}

static void remember(struct history *history, size_t capacity, const struct flow_event *event)
{
    size_t added = MIN(event->length, capacity);
    size_t kept = MIN(history->length, capacity - added);
    memmove(history->bytes, history->bytes + history->length - kept, kept);
    memcpy(history->bytes + kept, event->bytes + event->length - added, added);
    history->length = kept + added;
}

static void handle(void *context, const struct flow_event *event)
{
    struct search *search = context;
    struct flow *flow = event->flow;
    if (event->kind == FLOW_END)
        free(flow->user);
    if ((event->kind != FLOW_DATA && event->kind != FLOW_GAP) || search->findings.wants_stop)
        return;
    size_t capacity = roundup(search->needle.bytes.length + CONTEXT, sizeof(struct history));
    size_t size = sizeof(struct history) + capacity;
    if (!flow->user && !(flow->user = calloc(2, size))) {
        search->lacks_memory = search->findings.wants_stop = true;
        return;
    }
    struct history *history = (void *)((char *)flow->user + event->sender * size);
    if (event->kind == FLOW_GAP) {
        history->length = 0;
        search->missing_bytes += event->length;
        return;
    }
    search_seam(search, event, history);
    search_inside(search, event, history);
    remember(history, capacity, event);
}

// Returns whether all of the file was searched.
static bool search_file(struct search *search, const char *path)
{
    search->path = path;
    search->findings = (struct sweep_findings){0};
    search->missing_bytes = 0;
    AUTO_READER struct reader *reader = search->reader = reader_open(path, handle, search);
    if (!reader)
        return false;
    int result = sweep_run(reader, &search->needle, &search->findings);
    while (result > 0 && !search->findings.wants_stop)
        result = reader_step(reader);
    if (result == 0 && search->missing_bytes > 0)
        reader_say(reader, "warning: bytes in gaps, which could not be searched: %" PRIu64,
                   search->missing_bytes);
    return result == 0;
}

// Spaces and colons may stand between the bytes, as Wireshark and hex dumps write them.
static bool add_hex(struct text *pattern, const char *word)
{
    if (strncasecmp(word, "0x", 2) == 0)
        word += 2;
    for (; *(word += strspn(word, " :\n")); word += 2) {
        if (!isxdigit((uint8_t)word[0]) || !isxdigit((uint8_t)word[1]))
            return false;
        uint8_t byte = (uint8_t)strtol((char[]){word[0], word[1], 0}, NULL, 16);
        text_add_bytes(pattern, &byte, 1);
    }
    return true;
}

static int read_pattern(const struct invocation *invocation, struct text *pattern)
{
    if (invocation->word_count < 2)
        return invocation_refuse(invocation, "grep needs a pattern, and a capture file or -");
    if (!invocation_option(invocation, "hex"))
        text_add(pattern, invocation->words[0]);
    else if (!add_hex(pattern, invocation->words[0]))
        return invocation_refuse(invocation, "--hex takes pairs of hex digits, not '%s'",
                                 invocation->words[0]);
    if (!pattern->failed && (pattern->length == 0 || pattern->length > PATTERN_LONGEST))
        return invocation_refuse(invocation, "the pattern must have 1 to %d bytes",
                                 PATTERN_LONGEST);
    return 0;
}

static int run(const struct invocation *invocation)
{
    AUTO_TEXT struct text pattern = {0};
    int status = read_pattern(invocation, &pattern);
    if (status != 0)
        return status;
    struct search search = {.style = output_style(), .wants_json = invocation->wants_json};
    text_add_escaped(&search.parts[1], pattern.data, pattern.length);
    search.lacks_memory = pattern.failed || search.parts[1].failed;
    if (!search.lacks_memory)
        search.needle = needle_of((struct bytes){pattern.data, pattern.length});

    bool is_whole = true;
    for (size_t i = 1; i < invocation->word_count && !search.lacks_memory && !ferror(stdout); i++)
        is_whole &= search_file(&search, invocation->words[i]);
    text_free(&search.line);
    for (size_t i = 0; i < ARRAY_LENGTH(search.parts); i++)
        text_free(&search.parts[i]);
    if (search.lacks_memory)
        output_out_of_memory();
    if (!capture_output_is_whole() || !is_whole || search.lacks_memory)
        return EXIT_TROUBLE;
    return search.has_matched ? EXIT_SUCCESS : EXIT_NO_MATCH;
}

const struct command grep_command = {
    .name = "grep",
    .arguments = "[--hex] PATTERN FILE...",
    .summary = "find bytes in the streams of captures",
    .description = "Finds literal bytes in TCP streams, across packets but never across gaps, and\n"
                   "prints FILE:FLOW:DIRECTION:OFFSET:CONTEXT for each match. FILE may be -.\n"
                   "Exits 0 on a match, 1 on none, and 2 on failure.",
    .options =
        (const struct command_option[]){
            {"hex", NULL, "PATTERN is pairs of hex digits, such as 16:03:01", 0},
            {0},
        },
    .most_words = SIZE_MAX,
    .run = run,
};
