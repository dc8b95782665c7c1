// A sink in a folder of its own, fed as a worker would feed it, and read back.
#pragma once

#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/mirror/mirror.h"
#include "spliced/mirror/pipes.h"

#define TIMEOUT (20 * SECOND)
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

#define WAIT_UNTIL(condition)                                                                      \
    for (nanoseconds deadline = clock_now() + TIMEOUT; !(condition); usleep(500))                  \
    assert_true(clock_now() < deadline)

static struct {
    char folder[32], path[64];
    struct sink_conf conf;
    struct mirror_selection selection;
    struct mirror_sink *sink;
    struct mirror_feeder *feeder;
    struct pipe_ends relay;
    int reader;
    struct text seen;
    uint8_t stream[4 * MIB]; // what every sender sends
} rig;

static inline int rig_set_up(void **state UNUSED)
{
    strcpy(rig.folder, "/tmp/spliced-XXXXXX");
    assert_non_null(mkdtemp(rig.folder));
    snprintf(rig.path, sizeof(rig.path), "%s/capture", rig.folder);
    rig.conf = (struct sink_conf){.kind = MIRROR_FILE, .path = rig.path, .buffer = 16 * MIB};
    rig.selection = (struct mirror_selection){.sample = SAMPLE_ALL};
    rig.reader = -1;
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof(rig.stream); i++)
        rig.stream[i] = (uint8_t)rand_r(&seed);
    log_set_level(LOG_LEVEL_ERROR);
    assert_int_equal(pipe_ends_open(&rig.relay), 0);
    return mirror_feeder_open(0, ev_default_loop(0), &rig.feeder);
}

static inline void rig_start(enum mirror_kind kind, enum mirror_format format)
{
    struct failure failure;
    rig.conf.kind = kind;
    rig.conf.format = format;
    assert_int_equal(mirror_sink_open(&rig.conf, 2, &rig.sink, &failure), 0);
    mirror_sink_commit(rig.sink, &rig.conf);
}

static inline void rig_close_by(nanoseconds deadline)
{
    mirror_sink_close(rig.sink, deadline);
    rig.sink = NULL;
}

static inline int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                               struct FTW *position UNUSED)
{
    return remove(path);
}

static inline int rig_tear_down(void **state UNUSED)
{
    rig_close_by(clock_now());
    mirror_feeder_close(rig.feeder);
    pipe_ends_close(&rig.relay);
    close_fd(&rig.reader);
    text_free(&rig.seen);
    return nftw(rig.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

// Reads what the reader has now. Returns how much it has seen in all.
static inline size_t rig_read(void)
{
    char bytes[64 * KIB];
    for (ssize_t got; rig.reader >= 0 && (got = read(rig.reader, bytes, sizeof(bytes))) > 0;)
        text_add_bytes(&rig.seen, bytes, (size_t)got);
    return rig.seen.length;
}

// Becomes the reader of the sink's path with this suffix.
static inline void rig_open_reader(const char *suffix)
{
    char path[96];
    snprintf(path, sizeof(path), "%s%s", rig.path, suffix);
    close_fd(&rig.reader);
    text_clear(&rig.seen);
    rig.reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    assert_true(rig.reader >= 0);
}

static inline size_t rig_load(const char *suffix)
{
    rig_open_reader(suffix);
    return rig_read();
}

// A FIFO whose reader has come, and reads only when the test does.
static inline void rig_start_with_reader(enum mirror_format format)
{
    assert_int_equal(mkfifo(rig.path, 0600), 0);
    rig_open_reader("");
    rig_start(MIRROR_PIPE, format);
}

// Reads along until the writer has ended.
static inline struct mirror_totals rig_finish(void)
{
    mirror_sink_finish(rig.sink);
    WAIT_UNTIL((rig_read(), mirror_sink_is_finished(rig.sink)));
    rig_read();
    struct mirror_totals totals = mirror_sink_totals(rig.sink);
    rig_close_by(clock_now() + TIMEOUT);
    return totals;
}

static inline struct mirror_flow *rig_flow(uint64_t id)
{
    struct mirror_identity identity = {.id = id,
                                       .listener = "front",
                                       .server = "back",
                                       .client.family = AF_UNIX,
                                       .local.family = AF_UNIX};
    struct mirror_flow *flow = mirror_flow_open(rig.sink, rig.feeder, &rig.selection, &identity);
    assert_non_null(flow);
    return flow;
}

static inline void rig_copy(struct mirror_flow *flow, size_t offset, size_t length)
{
    mirror_flow_copied(flow, SIDE_CLIENT, offset, rig.stream + offset, length, clock_wall());
}

// Also checks that the relay's pipe still holds the bytes.
static inline void rig_splice(struct mirror_flow *flow, size_t offset, size_t length)
{
    static uint8_t back[MIB];
    assert_int_equal(write(rig.relay.write_fd, rig.stream + offset, length), length);
    mirror_flow_spliced(flow, SIDE_CLIENT, offset, rig.relay.read_fd, rig.relay.capacity, length);
    assert_int_equal(read(rig.relay.read_fd, back, sizeof(back)), length);
    assert_int_equal(memcmp(back, rig.stream + offset, length), 0);
}

// Sends the stream's first `total` bytes in pieces of many sizes, some copied and some spliced.
static inline void rig_send(struct mirror_flow *flow, size_t total)
{
    unsigned seed = 2;
    for (size_t offset = 0, length; offset < total; offset += length) {
        length = 1 + (size_t)rand_r(&seed) % (rand_r(&seed) % 4 ? 300 : 8 * KIB);
        length = MIN(length, total - offset);
        (rand_r(&seed) % 2 ? rig_copy : rig_splice)(flow, offset, length);
    }
}

static inline void rig_end(struct mirror_flow *flow)
{
    mirror_flow_finished(flow, SIDE_CLIENT);
    mirror_flow_finished(flow, SIDE_SERVER);
    mirror_flow_close(flow, "done", CAPTURE_RESET_NONE);
}

static inline void rig_whole_flow(uint64_t id, size_t total)
{
    struct mirror_flow *flow = rig_flow(id);
    rig_send(flow, total);
    rig_end(flow);
}

static inline void expect_stream(size_t length)
{
    assert_int_equal(rig.seen.length, length);
    assert_int_equal(memcmp(rig.seen.data, rig.stream, length), 0);
}

// Counts a phrase in the capture. With a `key`, sums the number after that key in each match.
static inline uint64_t count_seen(const char *phrase, const char *key)
{
    uint64_t total = 0;
    const char *end = text_string(&rig.seen) + rig.seen.length;
    // Under sanitizers, each strstr would scan the whole text.
    for (const char *at = text_string(&rig.seen); at + strlen(phrase) <= end; at++) {
        if (*at != *phrase || memcmp(at, phrase, strlen(phrase)) != 0)
            continue;
        char line[256] = {0};
        memcpy(line, at, MIN(sizeof(line) - 1, (size_t)(end - at)));
        total += key ? strtoull(strstr(line, key) + strlen(key), NULL, 10) : 1;
    }
    return total;
}

// Fails unless what was seen is a pcapng header and whole blocks.
static inline void expect_whole_blocks(void)
{
    assert_true(rig.seen.length > 4);
    assert_memory_equal(rig.seen.data, "\n\r\r\n", 4);
    uint32_t length;
    for (size_t at = 0; at < rig.seen.length; at += length) {
        assert_true(at + 8 <= rig.seen.length);
        memcpy(&length, rig.seen.data + at + 4, sizeof(length));
        assert_in_range(length, 12, rig.seen.length - at);
        assert_memory_equal(rig.seen.data + at + length - 4, &length, sizeof(length));
    }
}
