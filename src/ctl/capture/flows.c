#include <errno.h>
#include <inttypes.h>

#include "ctl/capture/commands.h"
#include "ctl/capture/reader.h"
#include "ctl/capture/spool.h"
#include "ctl/ui/table.h"
#include "spliced/base/units.h"
#include "spliced/wire/capture/capture.h"

// Columns are aligned within each page of this many rows.
#define PAGE_ROWS 4096

static const struct column columns[] = {
    {"FLOW", "flow", FIELD_COUNT, 0},           {"ID", "id", FIELD_COUNT, 2},
    {"LISTENER", "listener", FIELD_TEXT, 3},    {"CLIENT", "client_address", FIELD_TEXT, 0},
    {"TO", "server_address", FIELD_TEXT, 1},    {"SERVER", "server", FIELD_TEXT, 4},
    {"START", "start", FIELD_TEXT, 6},          {"DURATION", "duration_seconds", FIELD_SECONDS, 5},
    {"IN", "from_client.bytes", FIELD_SIZE, 0}, {"OUT", "from_server.bytes", FIELD_SIZE, 0},
    {"GAPS", "gaps", FIELD_COUNT, 0},           {"END", "end", FIELD_TEXT, 0},
    {"NOTES", "notes", FIELD_TEXT, 0},
};

// Only for a capture that has UDP. They come last, so that scripts find the others in their places.
static const struct column udp_columns[] = {
    {"TRANSPORT", "transport", FIELD_TEXT, 8},
    {"DGRAMS-IN", "from_client.datagrams", FIELD_COUNT, 7},
    {"DGRAMS-OUT", "from_server.datagrams", FIELD_COUNT, 7},
};

struct listing {
    struct spool tcp, udp;
    uint64_t tcp_count, udp_count; // set once the capture is read
    bool is_for_table;
    int error;
};

static json_t *describe_stream(const struct flow *flow, enum side side)
{
    const struct flow_stream *stream = &flow->streams[side];
    json_t *described =
        json_pack("{so so so so sb sb sb so}", "bytes", json_count(stream->bytes), "gaps",
                  json_count(stream->gaps), "missing_bytes", json_count(stream->missing_bytes),
                  "start_offset", json_count(stream->start), "has_start", !stream->lacks_start,
                  "captured", !stream->is_left_out, "finished", stream->is_finished,
                  "relayed_bytes", flow->reason ? json_count(stream->relayed) : json_null());
    if (!flow->is_udp)
        return described;
    const struct flow_datagrams *datagrams = &flow->datagrams[side];
    described = json_with(described, "datagrams", json_count(datagrams->captured));
    return json_with(described, "missing_datagrams",
                     json_count(datagrams->dropped + datagrams->unjoined));
}

static const char *ending_name(const struct flow *flow)
{
    if (flow->reason)
        return flow->reason;
    if (flow->ending == FLOW_RESET)
        return flow->resetter == SIDE_CLIENT ? "client-reset" : "server-reset";
    if (flow->ending == FLOW_FORGOTTEN)
        return "unknown";
    if (flow->is_one_way)
        return "one-way";
    return flow->ending == FLOW_CLOSED ? "closed" : "open";
}

static json_t *describe_notes(const struct flow *flow, bool is_for_table)
{
    const struct flow_stream *client = &flow->streams[SIDE_CLIENT];
    const struct flow_stream *server = &flow->streams[SIDE_SERVER];
    json_t *notes = json_array();
    if (client->lacks_start || server->lacks_start)
        notes = json_appended(notes, json_string("no-start"));
    if (client->is_left_out || server->is_left_out)
        notes =
            json_appended(notes, json_string(client->is_left_out ? "server-only" : "client-only"));
    if (flow_is_cut(flow, SIDE_CLIENT) || flow_is_cut(flow, SIDE_SERVER))
        notes = json_appended(notes, json_string("cut"));
    if (flow_lost_fragment(flow, SIDE_CLIENT) || flow_lost_fragment(flow, SIDE_SERVER))
        notes = json_appended(notes, json_string("lost-fragment"));
    if (flow->tunnel != NO_TUNNEL && is_for_table)
        notes = json_appended(notes, json_sprintf("tunnel=%" PRId64, flow->tunnel));
    return notes;
}

static json_t *describe(const struct flow *flow, bool is_for_table)
{
    json_t *row = json_with(json_object(), "flow", flow_name_json(flow));
    row = json_with(row, "transport",
                    json_text(transport_word(flow->is_udp ? TRANSPORT_UDP : TRANSPORT_TCP)));
    row = json_with(row, "id", flow->has_id ? json_count(flow->id) : json_null());
    row = json_with(row, "listener", json_text(flow->listener));
    row = json_with(row, "server", json_text(flow->server));
    row = json_with(row, "client_address", json_text(endpoint_text(&flow->ends[SIDE_CLIENT]).text));
    row = json_with(row, "server_address", json_text(endpoint_text(&flow->ends[SIDE_SERVER]).text));
    row = json_with(row, "start", json_text(time_text(flow->first_time).text));
    row = json_with(row, "duration_seconds", json_seconds(flow->last_time - flow->first_time));
    row = json_with(row, "from_client", describe_stream(flow, SIDE_CLIENT));
    row = json_with(row, "from_server", describe_stream(flow, SIDE_SERVER));
    row = json_with(row, "gaps",
                    json_count(flow->streams[SIDE_CLIENT].gaps + flow->streams[SIDE_SERVER].gaps));
    row = json_with(row, "end", json_text(ending_name(flow)));
    if (flow->tunnel != NO_TUNNEL)
        row = json_with(row, "tunnel", json_count((uint64_t)flow->tunnel));
    return json_with(row, "notes", describe_notes(flow, is_for_table));
}

// Flows end in any order, and are listed by number, TCP first.
static void handle(void *context, const struct flow_event *event)
{
    struct listing *listing = context;
    if (event->kind == FLOW_END && listing->error == 0)
        listing->error =
            spool_put(event->flow->is_udp ? &listing->udp : &listing->tcp, event->flow->number,
                      describe(event->flow, listing->is_for_table));
}

static void add_json_rows(struct text *out, json_t *rows, bool is_first, bool is_last)
{
    text_add(out, is_first ? "{\"flows\":[" : "");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        text_add(out, is_first && i == 0 ? "" : ",");
        text_add_json(out, json_incref(json_array_get(rows, i)));
    }
    text_add(out, is_last ? "]}\n" : "");
}

static json_t *take_row(struct listing *listing, uint64_t index)
{
    return index < listing->tcp_count ? spool_take(&listing->tcp, index)
                                      : spool_take(&listing->udp, index - listing->tcp_count);
}

static int print(const struct invocation *invocation, struct listing *listing)
{
    uint64_t count = listing->tcp_count + listing->udp_count;
    struct column shown[ARRAY_LENGTH(columns) + ARRAY_LENGTH(udp_columns) + 1] = {0};
    memcpy(shown, columns, sizeof(columns));
    if (listing->udp_count > 0)
        memcpy(shown + ARRAY_LENGTH(columns), udp_columns, sizeof(udp_columns));
    struct style style = output_style();
    if (invocation_option(invocation, "wide"))
        style.width = 0;
    if (style.is_readable && count == 0 && !invocation->wants_json)
        return output_line("no TCP or UDP flows");
    uint64_t next = 0;
    int status;
    do {
        bool is_first = next == 0;
        AUTO_JSON json_t *rows = json_array();
        for (uint64_t end = MIN(next + PAGE_ROWS, count); next < end; next++)
            rows = json_appended(rows, take_row(listing, next));
        if (!rows)
            return output_error("cannot sort the flows: out of memory, or of room in $TMPDIR");
        AUTO_TEXT struct text out = {0};
        if (invocation->wants_json) {
            add_json_rows(&out, rows, is_first, next == count);
        } else if (table_add(&out, &style, shown, rows, PAGE_ROWS) > 0 && next == count) {
            text_add(&out, "\n--wide shows more columns\n");
        }
        // Scripts get the titles once.
        if (!is_first && !invocation->wants_json && !style.is_readable && !out.failed)
            memmove(out.data, strchr(out.data, '\n') + 1, strlen(strchr(out.data, '\n')));
        status = output_print(&out);
    } while (status == EXIT_SUCCESS && next < count);
    return status;
}

static int list(const struct invocation *invocation, struct listing *listing)
{
    AUTO_READER struct reader *reader =
        reader_open_all(invocation->words, invocation->word_count, handle, listing);
    if (!reader)
        return EXIT_FAILURE;
    int result = 1;
    while (result > 0 && listing->error == 0)
        result = reader_step(reader);
    if (listing->error < 0) {
        reader_log(reader, "cannot sort its flows in %s: %s; set TMPDIR to use another folder",
                   spool_folder(), error_text(listing->error));
        return EXIT_FAILURE;
    }
    listing->tcp_count = reader->tracker.flow_count;
    listing->udp_count = reader->udp_tracker.flow_count;
    if (result < 0 && listing->tcp_count + listing->udp_count == 0)
        return EXIT_FAILURE;
    int status = print(invocation, listing);
    return result < 0 ? EXIT_FAILURE : status;
}

static int run(const struct invocation *invocation)
{
    if (invocation->word_count == 0)
        return usage_error(invocation, "flows needs a capture file, or - for standard input");
    struct listing listing = {.is_for_table = !invocation->wants_json};
    int status = list(invocation, &listing);
    spool_free(&listing.tcp);
    spool_free(&listing.udp);
    return status;
}

const struct command flows_command = {
    .name = "flows",
    .arguments = "[--wide] FILE...",
    .summary = "list the connections in a capture",
    .description = "Lists the TCP connections in a pcap or pcapng file, numbered as Wireshark's\n"
                   "tcp.stream, and then its UDP flows, numbered from u0. IN is what the client\n"
                   "sent, and OUT what the server sent. FILE may be -. Several files\n"
                   "are read as one capture.",
    .options = (const struct command_option[]){WIDE_OPTION, {0}},
    .max_words = SIZE_MAX,
    .run = run,
};
