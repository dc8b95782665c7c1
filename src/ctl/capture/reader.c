#include "ctl/capture/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "ctl/capture/file_order.h"
#include "ctl/ui/output.h"

#define CUT_SHORT "the last block is cut short; bytes left out"
#define SHRANK "it shrank while it was read"
// Small enough to stay in the processor's cache between the read and its use.
#define FIRST_CAPACITY (256 * KIB)

void reader_log(struct reader *reader, const char *format, ...)
{
    AUTO_TEXT struct text message = {0};
    output_add_safe(&message, reader->name, strlen(reader->name));
    text_add(&message, ": ");
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&message, format, arguments);
    va_end(arguments);
    progress_clear(&reader->progress);
    fflush(stdout);
    output_error(text_string(&message));
}

void reader_end_flows(struct reader *reader)
{
    decoder_finish(&reader->decoder);
    tracker_finish(&reader->tracker);
    udp_tracker_finish(&reader->udp_tracker);
}

static int fail(struct reader *reader, int error, const char *message)
{
    reader_end_flows(reader);
    reader_log(reader, "%s", message);
    return error;
}

static int open_file(struct reader *reader, const char *path)
{
    reader->name = strcmp(path, "-") == 0 ? "standard input" : path;
    struct failure failure;
    int error = input_open(&reader->input, path, &failure);
    if (error < 0)
        return fail(reader, error, failure.message);
    progress_start(&reader->progress, reader->input.size);
    return 0;
}

static int sort_files(struct reader *reader, const char *const *paths, size_t count)
{
    reader->name = paths[0];
    if (!(reader->paths = (const char **)calloc(count, sizeof(*paths))))
        return fail(reader, -ENOMEM, "out of memory");
    memcpy((void *)reader->paths, (const void *)paths, count * sizeof(*paths));
    struct failure failure;
    ssize_t kept = capture_files_sort(reader->paths, count, &failure);
    reader->name = reader->paths[0];
    if (kept < 0)
        return fail(reader, (int)kept, failure.message);
    reader->path_count = (size_t)kept;
    reader->next_path = 1;
    return 0;
}

static int start_trackers(struct reader *reader, flow_handler *handler, void *context)
{
    if (tracker_init(&reader->tracker, TRACKER_LIMITS, handler, context) < 0)
        return -ENOMEM;
    udp_tracker_init(&reader->udp_tracker, reader->tracker.limits.open, handler, context);
    decoder_init(&reader->decoder, &reader->tracker, &reader->udp_tracker);
    return 0;
}

static int prepare(struct reader *reader, const char *const *paths, size_t count,
                   flow_handler *handler, void *context)
{
    reader->input.fd = -1;
    int error = count > 1 ? sort_files(reader, paths, count) : 0;
    if (error < 0 || (error = open_file(reader, count > 1 ? reader->paths[0] : paths[0])) < 0)
        return error;
    reader->has_offsets =
        count == 1 && reader->input.is_file && reader->input.format == INPUT_PLAIN;
    reader->offset = reader->has_offsets ? reader->input.position : 0;
    reader->capacity = FIRST_CAPACITY;
    reader->buffer = malloc(reader->capacity);
    if (!reader->buffer || start_trackers(reader, handler, context) < 0)
        return fail(reader, -ENOMEM, "out of memory");
    if (count > 1)
        reader_join_sections(reader);
    return 0;
}

void reader_join_sections(struct reader *reader)
{
    reader->tracker.joins_sections = reader->udp_tracker.joins_sections = true;
}

struct reader *reader_open(const char *path, flow_handler *handler, void *context)
{
    return reader_open_all(&path, 1, handler, context);
}

struct reader *reader_open_all(const char *const *paths, size_t count, flow_handler *handler,
                               void *context)
{
    struct reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        output_out_of_memory();
    else if (prepare(reader, paths, count, handler, context) < 0)
        reader_close(&reader);
    return reader;
}

struct reader *reader_new(const char *name, flow_handler *handler, void *context)
{
    struct reader *reader = calloc(1, sizeof(*reader));
    if (reader) {
        reader->name = name;
        reader->input.fd = -1;
    }
    if (!reader || start_trackers(reader, handler, context) < 0) {
        reader_close(&reader);
        output_out_of_memory();
    }
    return reader;
}

void reader_close(struct reader **reader)
{
    if (!*reader)
        return;
    reader_end_flows(*reader);
    progress_clear(&(*reader)->progress);
    input_close(&(*reader)->input);
    free((*reader)->buffer);
    free((void *)(*reader)->paths);
    free(*reader);
    *reader = NULL;
}

uint64_t reader_position(const struct reader *reader)
{
    return reader->has_offsets ? reader->offset : reader->input.position;
}

static int add_packet(struct reader *reader, const struct packet *packet, const char *block)
{
    int64_t file_offset = (int64_t)reader->offset + (packet->frame.data - block);
    return decoder_add(&reader->decoder, packet, reader->has_offsets ? file_offset : -1);
}

static ssize_t take_block(struct reader *reader, struct bytes input)
{
    struct packet packet;
    struct failure failure;
    ssize_t length = block_parse(&reader->parser, input, &packet, &failure);
    if (length < 0) {
        // A mapped file that was cut short reads as zeros.
        struct stat status;
        if (reader->has_offsets && fstat(reader->input.fd, &status) == 0 &&
            (uint64_t)status.st_size < reader->input.size)
            return fail(reader, -EIO, SHRANK);
        if (reader->parser.format != BLOCKS_UNKNOWN)
            failure_prefix(&failure, -EINVAL, "stopped at byte %" PRIu64,
                           reader->offset - reader->file_start);
        return fail(reader, -EINVAL, failure.message);
    }
    if (packet.frame.data && add_packet(reader, &packet, input.data) < 0)
        return fail(reader, -ENOMEM, "out of memory");
    uint64_t before = reader->offset;
    reader->offset += (size_t)length;
    if (reader->offset / FIRST_CAPACITY != before / FIRST_CAPACITY)
        progress_update(&reader->progress, reader_position(reader));
    return length;
}

ssize_t reader_take(struct reader *reader, struct bytes input)
{
    reader->start = reader->end = 0;
    return take_block(reader, input);
}

static void warn(struct reader *reader, uint64_t count, const char *what)
{
    if (count > 0 && !reader->is_quiet)
        reader_log(reader, "warning: %s: %" PRIu64, what, count);
}

static void warn_of_losses(struct reader *reader)
{
    const struct decoder *decoder = &reader->decoder;
    AUTO_TEXT struct text skipped = {0};
    skipped_describe(&decoder->skipped, &skipped);
    if (skipped.length > 0 && !reader->is_quiet)
        reader_log(reader, "warning: packets skipped, as no TCP or UDP was found in them: %s",
                   text_string(&skipped));
    if (decoder->unknown_links > 0 && !reader->is_quiet)
        reader_log(reader,
                   "warning: packets left out for their unknown link type, such as %u: %" PRIu64,
                   decoder->unknown_link, decoder->unknown_links);
    warn(reader, decoder->broken, "packets left out for broken headers");
    warn(reader, decoder->fragments.incomplete, "IP packets that lack some of their fragments");
    warn(reader, decoder->fragments.conflicting,
         "IP packets whose fragments overlap with different bytes");
    warn(reader, reader->tracker.late_bytes,
         "some flows go on over a second after a reset; bytes left out");
    warn(reader, reader->tracker.forgotten_count,
         "too many flows are open at once, so numbers may differ from Wireshark's; ended early");
    warn(reader, reader->udp_tracker.forgotten_count,
         "too many UDP flows to follow at once, so some may be split; ended early");
    warn(reader, reader->tracker.shared.holes_skipped,
         "too much waited for missing segments; holes taken as gaps");
}

int reader_stop(struct reader *reader)
{
    // Read a gzip file to its end: only its checksum shows whether the bytes so far were right.
    struct failure failure;
    ssize_t count = reader->input.format == INPUT_GZIP;
    while (count > 0) {
        count = input_read(&reader->input, reader->buffer, reader->capacity, &failure);
        progress_update(&reader->progress, reader_position(reader));
    }
    warn_of_losses(reader);
    if (count < 0)
        reader_log(reader, "%s", failure.message);
    return (int)count;
}

// Returns 1, or a negative errno.
static int open_next_file(struct reader *reader)
{
    warn(reader, reader->end - reader->start, CUT_SHORT);
    progress_clear(&reader->progress);
    input_close(&reader->input);
    reader->parser = (struct block_parser){0};
    reader->start = reader->end = 0;
    reader->file_start = reader->offset;
    int error = open_file(reader, reader->paths[reader->next_path++]);
    return error < 0 ? error : 1;
}

// At the end of a file.
static int finish(struct reader *reader)
{
    size_t left = reader->end - reader->start;
    // Among others, an empty file is one that its mirror or tcpdump has only just made.
    bool may_be_empty = reader->path_count > 1 && left == 0;
    if (reader->parser.format == BLOCKS_UNKNOWN && !may_be_empty)
        return fail(reader, -EINVAL,
                    left ? "it is too short to be a pcap or pcapng capture" : "it is empty");
    if (reader->next_path < reader->path_count)
        return open_next_file(reader);
    reader_end_flows(reader);
    progress_clear(&reader->progress);
    if (reader->decoder.unknown_links > 0 && reader->tracker.segment_count == 0) {
        reader_log(reader,
                   "its link type is %u; only Ethernet, Linux cooked, NFLOG, raw IP and loopback "
                   "are read",
                   reader->decoder.unknown_link);
        return -EINVAL;
    }
    if (reader->has_offsets && reader->offset + left < reader->input.size) {
        reader_log(reader, SHRANK);
        return -EIO;
    }
    warn(reader, left, CUT_SHORT);
    warn_of_losses(reader);
    return 0;
}

// Returns how many bytes came, or a negative errno.
static ssize_t refill(struct reader *reader, struct failure *failure)
{
    reader->end -= reader->start;
    if (reader->start > 0)
        memmove(reader->buffer, reader->buffer + reader->start, reader->end);
    reader->start = 0;
    if (reader->end == reader->capacity) {
        char *larger = realloc(reader->buffer, reader->capacity * 2);
        if (!larger)
            return failure_set(failure, -ENOMEM, "out of memory");
        reader->buffer = larger;
        reader->capacity *= 2;
    }
    // Reading a pipe may block, so print the results so far first.
    if (!reader->input.is_file)
        fflush(stdout);
    // reader_take advances `offset` without reading the input.
    if (reader->has_offsets)
        reader->input.position = reader->offset + reader->end;
    ssize_t count = input_read(&reader->input, reader->buffer + reader->end,
                               reader->capacity - reader->end, failure);
    if (count < 0)
        return count;
    reader->end += (size_t)count;
    return count;
}

int reader_step(struct reader *reader)
{
    for (;;) {
        struct bytes input = {reader->buffer + reader->start, reader->end - reader->start};
        ssize_t length = take_block(reader, input);
        if (length < 0)
            return (int)length;
        reader->start += (size_t)length;
        if (length > 0)
            return 1;
        struct failure failure;
        int count = (int)refill(reader, &failure);
        if (count <= 0)
            return count < 0 ? fail(reader, count, failure.message) : finish(reader);
    }
}
