#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "ctl/capture/commands.h"
#include "ctl/capture/matcher.h"
#include "ctl/capture/sweep.h"
#include "ctl/ui/output.h"
#include "spliced/wire/capture/capture.h"

#define EXIT_NO_MATCH 1
#define EXIT_TROUBLE 2

struct search {
    struct matcher matcher;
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
    json_t *match =
        json_pack("{so so so ss so ss ss ss}", "file", json_text(search->path), "flow",
                  flow_name_json(flow), "id", flow->has_id ? json_count(flow->id) : json_null(),
                  "direction", side_word(event->sender), "offset", json_count(offset), "before",
                  text_string(&search->parts[0]), "match", text_string(&search->parts[1]), "after",
                  text_string(&search->parts[2]));
    if (flow->is_udp)
        match =
            json_with(match, "datagram", json_count(flow->datagrams[event->sender].captured - 1));
    text_add_json(&search->line, match);
}

static void add_text_match(struct search *search, const struct flow_event *event, uint64_t offset)
{
    struct text *line = &search->line;
    output_add_safe(line, search->path, strlen(search->path));
    text_printf(line, ":%s%" PRIu64 ":%s:%" PRIu64 ":%s",
                event->flow->is_udp ? UDP_FLOW_PREFIX : "", event->flow->number,
                side_word(event->sender), offset, text_string(&search->parts[0]));
    output_add_colored(line, &search->style, COLOR_BAD, text_string(&search->parts[1]));
    text_add(line, text_string(&search->parts[2]));
}

static bool report(void *context, const struct flow_event *event, const struct match *match)
{
    struct search *search = context;
    struct text *before = &search->parts[0];
    struct text *after = &search->parts[2];
    text_clear(before);
    text_clear(after);
    text_clear(&search->line);
    text_add_escaped(before, match->before.data, match->before.length);
    text_add_escaped(after, match->after.data, match->after.length);
    (search->wants_json ? add_json_match : add_text_match)(search, event, match->offset);
    text_add(&search->line, "\n");
    search->has_matched = true;
    search->lacks_memory |= search->line.failed || before->failed || after->failed;
    if (search->style.is_readable)
        progress_clear(&search->reader->progress);
    if (search->lacks_memory || capture_output_add(search->line.data, search->line.length) < 0)
        search->findings.wants_stop = true;
    return !search->findings.wants_stop;
}

// Returns how many of the event's first bytes the sweep has ruled out as the start of a match.
static size_t clear_length(const struct sweep_findings *findings, const struct flow_event *event)
{
    if (event->file_offset < (int64_t)findings->clear_from ||
        event->file_offset >= (int64_t)findings->clear_to)
        return 0;
    return (size_t)MIN(findings->clear_to - (uint64_t)event->file_offset, event->length);
}

static void handle(void *context, const struct flow_event *event)
{
    struct search *search = context;
    struct flow *flow = event->flow;
    if (event->kind == FLOW_END)
        free(flow->user);
    if ((event->kind != FLOW_DATA && event->kind != FLOW_GAP) || search->findings.wants_stop)
        return;
    if (event->kind == FLOW_GAP)
        search->missing_bytes += event->length;
    if (flow->is_udp) {
        // Each datagram is searched alone.
        if (event->kind == FLOW_DATA && event->length > 0)
            matcher_feed(&search->matcher, &(struct match_state){0}, event,
                         clear_length(&search->findings, event));
        return;
    }
    if (!flow->user && !(flow->user = calloc(2, sizeof(struct match_state)))) {
        search->lacks_memory = search->findings.wants_stop = true;
        return;
    }
    struct match_state *state = (struct match_state *)flow->user + event->sender;
    if (event->kind == FLOW_GAP)
        *state = (struct match_state){0};
    else
        matcher_feed(&search->matcher, state, event, clear_length(&search->findings, event));
}

// Returns 0 if the whole file was searched, or a negative errno.
static int search_file(struct search *search, const char *path)
{
    search->path = path;
    search->findings = (struct sweep_findings){0};
    search->missing_bytes = 0;
    AUTO_READER struct reader *reader = search->reader = reader_open(path, handle, search);
    if (!reader)
        return -EIO;
    int result = sweep_run(reader, &search->matcher.needle, &search->findings);
    while (result > 0 && !search->findings.wants_stop)
        result = reader_step(reader);
    if (result == 0 && search->missing_bytes > 0)
        reader_log(reader, "warning: bytes in gaps, which could not be searched: %" PRIu64,
                   search->missing_bytes);
    return result > 0 ? -ECANCELED : result;
}

// Spaces and colons may come between the bytes, as Wireshark and hex dumps write them.
static int add_hex(struct text *pattern, const char *word)
{
    if (strncasecmp(word, "0x", 2) == 0)
        word += 2;
    for (; *(word += strspn(word, " :\n")); word += 2) {
        if (!isxdigit((uint8_t)word[0]) || !isxdigit((uint8_t)word[1]))
            return -EINVAL;
        uint8_t byte = (uint8_t)strtol((char[]){word[0], word[1], 0}, NULL, 16);
        text_add_bytes(pattern, &byte, 1);
    }
    return 0;
}

static int read_pattern(const struct invocation *invocation, struct text *pattern)
{
    if (invocation->word_count < 2)
        return usage_error(invocation, "grep needs a pattern, and a capture file or -");
    if (!invocation_option(invocation, "hex"))
        text_add(pattern, invocation->words[0]);
    else if (add_hex(pattern, invocation->words[0]) < 0)
        return usage_error(invocation, "--hex takes pairs of hex digits, not '%s'",
                           invocation->words[0]);
    if (!pattern->failed && (pattern->length == 0 || pattern->length > MAX_PATTERN))
        return usage_error(invocation, "the pattern must have 1 to %d bytes", MAX_PATTERN);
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
        matcher_init(&search.matcher, (struct bytes){pattern.data, pattern.length}, report,
                     &search);

    bool is_whole = true;
    for (size_t i = 1; i < invocation->word_count && !search.lacks_memory && !ferror(stdout); i++)
        is_whole &= search_file(&search, invocation->words[i]) == 0;
    text_free(&search.line);
    for (size_t i = 0; i < ARRAY_LENGTH(search.parts); i++)
        text_free(&search.parts[i]);
    if (search.lacks_memory)
        output_out_of_memory();
    if (capture_output_flush() < 0 || !is_whole || search.lacks_memory)
        return EXIT_TROUBLE;
    return search.has_matched ? EXIT_SUCCESS : EXIT_NO_MATCH;
}

const struct command grep_command = {
    .name = "grep",
    .arguments = "[--hex] PATTERN FILE...",
    .summary = "find bytes in the streams of captures",
    .description = "Finds literal bytes in TCP streams, across packets but never across gaps, and\n"
                   "inside each UDP datagram. Prints FILE:FLOW:DIRECTION:OFFSET:CONTEXT for each\n"
                   "match. FILE may be -. Exits 0 on a match, 1 on none, and 2 on failure.",
    .options =
        (const struct command_option[]){
            {"hex", NULL, "PATTERN is pairs of hex digits, such as 16:03:01", 0},
            {0},
        },
    .max_words = SIZE_MAX,
    .run = run,
};
