#include "mirror/output.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#include "spliced/mirror/saved.h"
#include "spliced/wire/capture/dump.h"
#include "spliced/wire/capture/pcapng.h"

// A batch ends with the entry that passes this size, so its buffer stays near 1 MiB.
#define BATCH_SIZE (896 * KIB)
#define TRANSIT_SIZE (256 * KIB)
#define RETRY_PERIOD (200 * MILLISECOND)

static const struct capture_format *const formats[] = {[MIRROR_PCAPNG] = &capture_pcapng,
                                                       [MIRROR_TEXT] = &capture_text,
                                                       [MIRROR_HEX] = &capture_hex,
                                                       [MIRROR_RAW] = &capture_raw};

static int inherit(struct output *output, const struct saved_sink *saved, struct failure *failure)
{
    struct destination *destination = &output->destination;
    if (saved->fd >= 0)
        destination->fd = fcntl(saved->fd, F_DUPFD_CLOEXEC, 0);
    if (saved->watch_fd >= 0)
        destination->watch_fd = fcntl(saved->watch_fd, F_DUPFD_CLOEXEC, 0);
    int error = destination_open(destination, &saved->conf, -1, failure);
    // If the destination fails, the writer keeps trying, as it did before the upgrade.
    if (error < 0 && !destination->kind)
        return error;
    destination->format = formats[saved->conf.format];
    destination->size = saved->size;
    output->is_attached = saved->is_attached && destination->fd >= 0 &&
                          (saved->fd >= 0 || !destination->kind->splice);
    output->is_blank = saved->is_blank;
    output->epoch = saved->epoch;
    text_add_bytes(&output->unwritten, saved->unwritten.data, saved->unwritten.length);
    output->unwritten_payload = saved->unwritten_payload;
    counter_add(&output->bytes, saved->totals.bytes);
    counter_add(&output->dropped_bytes, saved->totals.dropped_bytes);
    return 0;
}

int output_open(struct output *output, const struct sink_conf *conf, int stream_fd,
                const struct saved_sink *saved, struct failure *failure)
{
    output->destination = DESTINATION_NONE;
    output->transit = PIPE_ENDS_NONE;
    output->deadline = DURATION_OFF;
    output->null_fd = pipe_open_null();
    output->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error = output->wake_fd < 0 ? -errno : pipe_ends_open(&output->transit);
    if (error < 0)
        return failure_set(failure, error, "cannot set up the mirror %s: %s", conf->path,
                           error_text(error));
    if (saved)
        return inherit(output, saved, failure);
    return destination_open(&output->destination, conf, stream_fd, failure);
}

void output_close(struct output *output)
{
    destination_close(&output->destination);
    pipe_ends_close(&output->transit);
    close_fd(&output->null_fd);
    close_fd(&output->wake_fd);
    text_free(&output->pending);
    text_free(&output->unwritten);
}

void output_wake(struct output *output)
{
    eventfd_write(output->wake_fd, 1);
}

static void wait_for(struct output *output, short events, nanoseconds longest)
{
    bool is_live = output->destination.format && !output->is_abandoned;
    bool is_watched = output->is_attached && !output->destination.kind->rotate;
    struct pollfd watched[] = {
        {.fd = output->wake_fd, .events = POLLIN},
        {.fd = is_live ? output->destination.watch_fd : -1, .events = POLLIN},
        {.fd = is_watched ? output->destination.fd : -1, .events = events},
    };
    struct timespec timeout = to_timespec(MAX(longest, 0));
    eventfd_t count;
    if (ppoll(watched, ARRAY_LENGTH(watched), &timeout, NULL) > 0 && watched[0].revents)
        eventfd_read(output->wake_fd, &count);
}

void output_sleep(struct output *output, nanoseconds longest)
{
    wait_for(output, 0, longest);
}

const char *output_error_text(int error)
{
    switch (error) {
    case 0:
    case -EAGAIN:
        return "its reader or disk is too slow; a larger buffer= absorbs longer bursts";
    case -ENXIO:
    case -EPIPE:
        return "nobody is reading it";
    case -EBUSY:
        return "another mirror is writing it";
    default:
        return error_text(error);
    }
}

static void note_error(struct output *output, int error)
{
    output->error = error;
    if (error != -EAGAIN && error != -ENXIO && error != -EPIPE)
        log_limited(&output->error_limit, LOG_LEVEL_WARN,
                    "mirror %s: cannot write, and will keep trying: %s", output->destination.path,
                    output_error_text(error));
}

static bool is_intact(struct output *output)
{
    struct destination *destination = &output->destination;
    if (atomic_exchange(&output->should_reopen, false) && destination_has_moved(destination))
        return false;
    return destination->kind->is_intact(destination);
}

static bool is_out_of_time(struct output *output)
{
    output->is_abandoned |= clock_now() >= output->deadline;
    return output->is_abandoned;
}

// Waits for a moment after `error`. Returns whether to try again.
static bool wait_to_retry(struct output *output, int error)
{
    note_error(output, error);
    // While finishing, wait only for a slow reader. A full disk is unlikely to recover in time.
    output->is_abandoned |= error != -EAGAIN && output->is_finishing;
    if (is_out_of_time(output))
        return false;
    output->on_stall(output);
    wait_for(output, error == -EAGAIN ? POLLOUT : 0,
             MIN(RETRY_PERIOD, output->deadline - clock_now()));
    return true;
}

// Like wait_to_retry, after a failed write. Detaches if the capture cannot continue.
static bool wait_to_write(struct output *output, ssize_t result)
{
    int error = result < 0 ? (int)result : -EIO;
    if (output->destination.is_stale || !wait_to_retry(output, error) || !is_intact(output))
        output->is_attached = false;
    if (output->destination.is_stale)
        output->error = -EPIPE;
    return output->is_attached;
}

static void add_entry(struct output *output, size_t payload)
{
    output->entries[output->entry_count].end = output->pending.length;
    output->entries[output->entry_count++].payload = payload;
}

static size_t end_of_entries(const struct output *output, size_t count)
{
    return count ? output->entries[count - 1].end : 0;
}

// A stalled reader may still read its pipe after we have exited. So grow the pipe and write the
// rest of the last entry. Returns whether the entry is now complete; the rest goes to `unwritten`.
static bool complete_entry(struct output *output, size_t done, size_t end)
{
    struct destination *destination = &output->destination;
    if (destination->is_stale)
        return false;
    ssize_t written = pipe_grow(destination->fd, MIB) > 0;
    for (; done < end && written > 0; done += (size_t)MAX(written, 0))
        written = destination->kind->write(destination, output->pending.data + done, end - done);
    text_add_bytes(&output->unwritten, output->pending.data + done, end - done);
    return done == end;
}

void output_flush(struct output *output)
{
    struct destination *destination = &output->destination;
    size_t total = end_of_entries(output, output->entry_count);
    size_t done = 0;
    size_t entry = 0;
    while (done < total && output->is_attached) {
        ssize_t written =
            destination->kind->write(destination, output->pending.data + done, total - done);
        if (written > 0) {
            output->error = 0;
            done += (size_t)written;
            for (; entry < output->entry_count && output->entries[entry].end <= done; entry++)
                counter_add(&output->bytes, output->entries[entry].payload);
            continue;
        }
        size_t boundary = end_of_entries(output, entry);
        if (destination->kind->truncate_by) {
            destination->kind->truncate_by(destination, done - boundary);
            done = boundary;
        }
        // The rest of an earlier entry counts as begun, together with the header that follows it.
        bool has_begun = done > boundary || (output->is_writing_remainder && entry == 0);
        if (wait_to_write(output, written) || !has_begun)
            continue;
        if (complete_entry(output, done, output->entries[entry].end))
            counter_add(&output->bytes, output->entries[entry++].payload);
        else if (output->unwritten.length)
            output->unwritten_payload = output->entries[entry++].payload;
    }
    for (; entry < output->entry_count; entry++)
        counter_add(&output->dropped_bytes, output->entries[entry].payload);
    output->entry_count = 0;
    text_clear(&output->pending);
}

// Flushes when more is waiting, and detaches at the deadline so that the rest is dropped. The last
// flush skips this check: a writer that is only late loses nothing, and its capture continues.
static void flush_until_deadline(struct output *output)
{
    output_flush(output);
    if (is_out_of_time(output))
        output->is_attached = false;
}

void output_configure(struct output *output, const struct sink_conf *conf)
{
    struct destination *destination = &output->destination;
    if (destination->format != formats[conf->format])
        output->is_attached = false;
    destination->format = formats[conf->format];
    destination->max_size = destination->kind->rotate ? conf->max_size : 0;
    destination->keep = conf->keep;
}

void output_drop_unwritten(struct output *output)
{
    counter_add(&output->dropped_bytes, output->unwritten_payload);
    output->unwritten_payload = 0;
    text_free(&output->unwritten);
}

static void attach(struct output *output)
{
    struct destination *destination = &output->destination;
    bool is_file = destination->kind->rotate != NULL;
    if (output->reader_state == READER_ABSENT)
        output->reader_state = READER_UNSURE;
    bool has_remainder = output->unwritten.length && destination->fd >= 0 &&
                         !destination_has_moved(destination) &&
                         destination->kind->is_intact(destination);
    int error;
    do
        error = destination->kind->attach(destination);
    while (error < 0 && is_file && wait_to_retry(output, error));
    if (error == 0 && has_remainder)
        text_add_bytes(&output->pending, output->unwritten.data, output->unwritten.length);
    if (error == 0)
        destination->format->add_header(&output->pending);
    if (output->pending.failed)
        error = -ENOMEM;
    size_t remainder_payload = error == 0 && has_remainder ? (size_t)output->unwritten_payload : 0;
    output->unwritten_payload -= remainder_payload;
    output_drop_unwritten(output);
    output->reader_state = error < 0 ? READER_ABSENT : READER_PRESENT;
    if (error < 0) {
        note_error(output, error);
        text_clear(&output->pending);
        return;
    }
    if (!is_file && destination->kind->splice)
        log_info("mirror %s: a reader has joined", destination->path);
    output->error = 0;
    output->is_attached = true;
    output->is_blank = destination->size == 0;
    output->epoch++;
    add_entry(output, remainder_payload);
    output->is_writing_remainder = has_remainder;
    output_flush(output);
    output->is_writing_remainder = false;
}

void output_prepare(struct output *output)
{
    if (output->is_attached && !is_intact(output))
        output->is_attached = false;
    if (!output->is_attached && !output->is_abandoned)
        attach(output);
}

size_t output_max_payload(const struct output *output)
{
    // A dump is up to five times as long as its payload.
    uint64_t max_size = output->destination.max_size;
    return max_size ? (size_t)MIN(MAX(max_size / 8, 64), CAPTURE_DATA_LONGEST)
                    : CAPTURE_DATA_LONGEST;
}

static void rotate(struct output *output)
{
    struct destination *destination = &output->destination;
    flush_until_deadline(output);
    while (output->is_attached) {
        int error = destination->kind->rotate(destination);
        if (error == 0 || !wait_to_write(output, error))
            break;
    }
    output->is_attached = false;
    output_prepare(output);
}

bool output_has_room(const struct output *output, size_t length)
{
    const struct destination *destination = &output->destination;
    return !destination->max_size ||
           destination->size + output->pending.length + length <= destination->max_size;
}

int output_end_entry(struct output *output, size_t payload)
{
    size_t start = end_of_entries(output, output->entry_count);
    if (output->pending.failed) {
        counter_add(&output->dropped_bytes, payload);
        output_flush(output);
        // The reader missed this entry, so every flow must be introduced again.
        output->epoch++;
        return 0;
    }
    if (output->pending.length == start)
        return 0;
    if (!output->is_blank && !output_has_room(output, 0)) {
        rotate(output);
        return -EAGAIN;
    }
    output->is_blank = false;
    add_entry(output, payload);
    if (output->entry_count == OUTPUT_ENTRIES || output->pending.length >= BATCH_SIZE)
        flush_until_deadline(output);
    return 0;
}

// Empties the transit pipe into the destination.
static void deliver(struct output *output, size_t length)
{
    struct destination *destination = &output->destination;
    while (length > 0 && output->is_attached) {
        ssize_t moved = destination->kind->splice(destination, output->transit.read_fd, length);
        if (moved > 0) {
            output->error = 0;
            counter_add(&output->bytes, (size_t)moved);
            length -= (size_t)moved;
        } else if (moved == -EINVAL) {
            // This file system cannot splice.
            char bytes[16 * KIB];
            size_t piece = MIN(length, sizeof(bytes));
            pipe_take(output->transit.read_fd, bytes, piece);
            text_add_bytes(&output->pending, bytes, piece);
            if (output->pending.failed)
                counter_add(&output->dropped_bytes, piece);
            else
                add_entry(output, piece);
            output_flush(output);
            length -= piece;
        } else {
            wait_to_write(output, moved);
        }
    }
    if (length > 0)
        pipe_discard(output->transit.read_fd, output->null_fd, length);
    counter_add(&output->dropped_bytes, length);
}

size_t output_splice(struct output *output, int pipe_fd, size_t length)
{
    const struct destination *destination = &output->destination;
    if (!destination->kind->splice)
        return length;
    flush_until_deadline(output);
    if (output->transit.capacity < TRANSIT_SIZE)
        pipe_ends_grow(&output->transit, TRANSIT_SIZE, PIPE_BUFFER);
    while (length > 0 && output->is_attached) {
        uint64_t limit = destination->max_size ? destination->max_size : UINT64_MAX;
        if (destination->size >= limit) {
            rotate(output);
            continue;
        }
        // A splice to a file holds its source's lock while the disk works, and a worker may be
        // waiting for that lock. So the bytes move to a private pipe first.
        size_t moved = pipe_move(pipe_fd, output->transit.write_fd,
                                 (size_t)MIN(length, limit - destination->size));
        if (moved == 0)
            break;
        output->is_blank = false;
        deliver(output, moved);
        length -= moved;
    }
    return length;
}
