#include <inttypes.h>
#include <stdio.h>

#include "ctl/capture/commands.h"
#include "ctl/capture/reader.h"
#include "ctl/ui/output.h"
#include "spliced/wire/capture/capture.h"

struct extraction {
    struct reader *reader;
    bool is_udp;
    uint64_t number; // with an id, NO_FLOW until that connection has come
    uint64_t id;     // or 0
    enum side side;
    enum {
        AS_BYTES,
        AS_ESCAPED, // for a terminal
        AS_HEX_LINES,
    } form;
    bool has_ended, has_failed;
    bool is_line_open;
    bool may_continue; // after a reset: read on, so that the reader can warn of late bytes
    uint64_t first_gap;
};

// A peer's bytes must not control the terminal.
static void show(struct extraction *extraction, const char *bytes, size_t length)
{
    AUTO_TEXT struct text out = {0};
    for (size_t i = 0; i < length; i++) {
        text_add_escaped(&out, &bytes[i], 1);
        extraction->is_line_open = bytes[i] != '\n';
        if (!extraction->is_line_open)
            text_add(&out, "\n");
    }
    // Each datagram ends its line.
    if (extraction->is_udp && (extraction->is_line_open || length == 0)) {
        text_add(&out, "\n");
        extraction->is_line_open = false;
    }
    extraction->has_failed = output_print(&out) != EXIT_SUCCESS;
}

// Returns 0 or a negative errno.
static int add_hex_line(const char *bytes, size_t length)
{
    char digits[512];
    size_t used = 0;
    for (size_t i = 0; i < length; i++) {
        digits[used++] = "0123456789abcdef"[(uint8_t)bytes[i] >> 4];
        digits[used++] = "0123456789abcdef"[bytes[i] & 15];
        if (used == sizeof(digits)) {
            capture_output_add(digits, used);
            used = 0;
        }
    }
    digits[used++] = '\n';
    return capture_output_add(digits, used);
}

static void report_lost_datagrams(struct reader *reader, const struct flow_datagrams *datagrams)
{
    if (datagrams->dropped > 0)
        reader_log(reader, "datagrams that the mirror dropped: %" PRIu64, datagrams->dropped);
    if (datagrams->unjoined > 0)
        reader_log(reader, "datagrams left out, as they lack IP fragments: %" PRIu64,
                   datagrams->unjoined);
}

static void report_defects(struct extraction *extraction, const struct flow *flow)
{
    struct reader *reader = extraction->reader;
    const struct flow_stream *stream = &flow->streams[extraction->side];
    if (extraction->is_line_open)
        putchar('\n');
    if (stream->is_left_out)
        reader_log(reader, "the mirror did not take what the %s sent: see its direction=",
                   side_word(extraction->side));
    else if (stream->start > 0)
        reader_log(reader, "warning: the capture joins this stream at offset %" PRIu64,
                   stream->start);
    else if (stream->lacks_start)
        reader_log(reader, "warning: the start of this stream is not in the capture");
    if (flow_is_cut(flow, extraction->side))
        reader_log(reader, "warning: the mirror took only the first %" PRIu64 " bytes",
                   flow->is_udp ? stream->offset - stream->start : flow->first);
    if (flow->ending == FLOW_FORGOTTEN)
        reader_log(reader, "too many flows are open at once to follow this one to its end");
    if (stream->may_lack_end)
        reader_log(reader, "the end of this stream may be missing: its host then sent an IP packet "
                           "whose first fragment is not in the capture");
    if (stream->gaps > 0)
        reader_log(reader,
                   "%" PRIu64 " bytes are missing in %" PRIu64
                   " gap%s, the first at offset %" PRIu64,
                   stream->missing_bytes, stream->gaps, stream->gaps == 1 ? "" : "s",
                   extraction->first_gap);
    if (flow->is_udp)
        report_lost_datagrams(reader, &flow->datagrams[extraction->side]);
    extraction->has_ended = true;
    extraction->may_continue = flow->ending == FLOW_RESET && !flow->reason && !stream->is_finished;
    extraction->has_failed = stream->is_left_out || stream->gaps > 0 ||
                             flow_lost_fragment(flow, extraction->side) ||
                             flow->ending == FLOW_FORGOTTEN;
}

static void handle(void *context, const struct flow_event *event)
{
    struct extraction *extraction = context;
    if (extraction->number == NO_FLOW && flow_has_id(event->flow, extraction->id)) {
        extraction->is_udp = event->flow->is_udp;
        extraction->number = event->flow->number;
        if (extraction->form == AS_HEX_LINES && !extraction->is_udp) {
            reader_log(extraction->reader,
                       "--datagrams needs UDP, and that connection is a stream");
            extraction->has_failed = true;
        }
    }
    if (event->flow->is_udp != extraction->is_udp || event->flow->number != extraction->number ||
        extraction->has_failed)
        return;
    if (event->kind == FLOW_END)
        report_defects(extraction, event->flow);
    if (event->sender != extraction->side)
        return;
    if (event->kind == FLOW_GAP)
        extraction->first_gap = MIN(extraction->first_gap, event->offset);
    if (event->kind != FLOW_DATA)
        return;
    if (extraction->form == AS_ESCAPED)
        show(extraction, event->bytes, (size_t)event->length);
    else if (extraction->form == AS_HEX_LINES)
        extraction->has_failed = add_hex_line(event->bytes, (size_t)event->length) < 0;
    else
        extraction->has_failed = capture_output_add(event->bytes, (size_t)event->length) < 0;
}

static int read_arguments(const struct invocation *invocation, struct extraction *extraction)
{
    const char *direction = invocation_option(invocation, "direction");
    if (invocation->word_count == 0 || !direction ||
        !(invocation_option(invocation, "flow") || invocation_option(invocation, "id")))
        return usage_error(invocation, "extract needs a file, --flow or --id, and --direction");
    if (invocation->wants_json)
        return usage_error(invocation, "extract writes bytes, so it takes no --json");
    extraction->side = strcmp(direction, "server") == 0 ? SIDE_SERVER : SIDE_CLIENT;
    if (strcmp(direction, side_word(extraction->side)) != 0)
        return usage_error(invocation, "--direction takes client or server, not '%s'", direction);
    if (invocation_flow(invocation, &extraction->is_udp, &extraction->number, &extraction->id) != 0)
        return EXIT_USAGE;
    if (invocation_option(invocation, "datagrams"))
        extraction->form = AS_HEX_LINES;
    if (extraction->form == AS_HEX_LINES && !extraction->is_udp && !extraction->id)
        return usage_error(invocation, "--datagrams needs a UDP flow, such as --flow u0");
    return 0;
}

static int run(const struct invocation *invocation)
{
    struct extraction extraction = {.form = isatty(STDOUT_FILENO) ? AS_ESCAPED : AS_BYTES,
                                    .number = NO_FLOW,
                                    .first_gap = UINT64_MAX};
    int status = read_arguments(invocation, &extraction);
    if (status != 0)
        return status;
    AUTO_READER struct reader *reader =
        reader_open_all(invocation->words, invocation->word_count, handle, &extraction);
    if (!reader)
        return EXIT_FAILURE;
    extraction.reader = reader;
    if (extraction.id)
        reader_join_sections(reader);
    reader->progress.is_wanted &= !isatty(STDOUT_FILENO);
    int result = 1;
    while (result > 0 && (!extraction.has_ended || extraction.may_continue) &&
           !extraction.has_failed)
        result = reader_step(reader);
    if (result > 0 && !ferror(stdout))
        result = reader_stop(reader);
    uint64_t count =
        extraction.is_udp ? reader->udp_tracker.flow_count : reader->tracker.flow_count;
    if (result == 0 && extraction.number == NO_FLOW)
        report_no_id(reader, extraction.id);
    else if (result == 0 && count <= extraction.number)
        report_no_flow(reader, extraction.is_udp, extraction.number);
    bool is_good = capture_output_flush() == 0 && result >= 0 && extraction.has_ended;
    return is_good && !extraction.has_failed ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command extract_command = {
    .name = "extract",
    .arguments = "FILE... --flow N|--id N --direction client|server [--datagrams]",
    .summary = "write one stream of a capture",
    .description = "Writes the bytes that one side of a flow sent to standard output, escaped if\n"
                   "that is a terminal. Exits 1 if some are missing. FILE may be -.",
    .options =
        (const struct command_option[]){
            {"flow", "N", "its number, as 'splicectl flows' shows it", 0},
            {"id", "N", "or the connection's id, in a capture that spliced wrote", 0},
            {"direction", "SIDE", "the sender: client or server", 0},
            {"datagrams", NULL, "write each UDP datagram as one line of hex", 0},
            {0},
        },
    .max_words = SIZE_MAX,
    .run = run,
};
