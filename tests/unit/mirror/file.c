#include "rig.h"

#include "mirror/output.h"
#include "spliced/mirror/saved.h"

static void run_once(enum mirror_format format, uint64_t id, size_t total)
{
    rig_start(MIRROR_FILE, format);
    rig_whole_flow(id, total);
    assert_int_equal(rig_finish().bytes, total);
}

UNIT_TEST(a_sink_that_is_never_committed_leaves_nothing)
{
    struct failure failure;
    for (rig.conf.kind = MIRROR_PIPE; rig.conf.kind <= MIRROR_FILE; rig.conf.kind++) {
        assert_int_equal(mirror_sink_open(&rig.conf, 1, &rig.sink, &failure), 0);
        rig_close_by(clock_now());
        assert_int_equal(access(rig.path, F_OK), -1);
    }
}

UNIT_TEST(a_restart_repairs_a_file_cut_at_any_offset)
{
    run_once(MIRROR_PCAPNG, 1, 100);
    size_t whole = rig_load("");
    for (size_t size = 100; size <= whole; size += 7) {
        assert_int_equal(truncate(rig.path, 0), 0);
        run_once(MIRROR_PCAPNG, 1, 100);
        assert_int_equal(truncate(rig.path, (off_t)size), 0);
        run_once(MIRROR_PCAPNG, 2, 100);
        assert_in_range(rig_load(""), whole + MAX(size, 400) - 320, whole + size);
        expect_whole_blocks();
        assert_int_equal(count_seen("spliced capture format 1", NULL), 2);
    }
}

UNIT_TEST(a_restart_removes_a_torn_line)
{
    run_once(MIRROR_TEXT, 1, 100);
    assert_int_equal(truncate(rig.path, (off_t)rig_load("") - 3), 0);
    run_once(MIRROR_TEXT, 2, 100);
    rig_load("");
    assert_int_equal(count_seen("Z open ", NULL), 2);
    assert_int_equal(count_seen("Z close ", NULL), 1);
    assert_int_equal(count_seen("\n# spliced text dump", NULL), 1);
}

UNIT_TEST(a_capture_damaged_in_the_middle_is_kept_whole)
{
    run_once(MIRROR_PCAPNG, 1, 1000);
    size_t size = rig_load("");
    AUTO_CLOSE int fd = open(rig.path, O_WRONLY | O_CLOEXEC);
    static const char zeros[600];
    assert_int_equal(pwrite(fd, zeros, sizeof(zeros), 200), sizeof(zeros));
    run_once(MIRROR_PCAPNG, 2, 10);
    assert_int_equal(rig_load(".saved-000001"), size);
    rig_load("");
    expect_whole_blocks();
}

UNIT_TEST(raw_rotates_without_losing_a_byte)
{
    rig.conf.max_size = 100 * KIB;
    run_once(MIRROR_RAW, 1, 250 * KIB);
    static const char *const suffixes[] = {".000001", ".000002", ""};
    size_t offset = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(suffixes); i++) {
        assert_in_range(rig_load(suffixes[i]), 1, rig.conf.max_size);
        assert_int_equal(memcmp(rig.seen.data, rig.stream + offset, rig.seen.length), 0);
        offset += rig.seen.length;
    }
    assert_int_equal(offset, 250 * KIB);
}

// Changes the file under an open flow, which must then join a fresh capture.
static void disturb(void (*change)(void))
{
    rig_start(MIRROR_FILE, MIRROR_TEXT);
    struct mirror_flow *flow = rig_flow(1);
    rig_copy(flow, 0, 5000);
    WAIT_UNTIL(mirror_sink_totals(rig.sink).bytes == 5000);
    change();
    mirror_sink_reopen(rig.sink);
    WAIT_UNTIL(access(rig.path, F_OK) == 0 && rig_load("") > 0 && rig.seen.length < 100);
    rig_copy(flow, 5000, 10);
    rig_end(flow);
    assert_int_equal(rig_finish().bytes, 5010);
    assert_int_equal(count_seen("Z open ", "client_offset="), 5000);
}

static void move_file(void)
{
    char moved[96];
    snprintf(moved, sizeof(moved), "%s.moved", rig.path);
    assert_int_equal(rename(rig.path, moved), 0);
}

static void empty_file(void)
{
    assert_int_equal(truncate(rig.path, 0), 0);
}

UNIT_TEST(a_moved_file_is_opened_again)
{
    disturb(move_file);
}

UNIT_TEST(an_emptied_file_starts_again)
{
    disturb(empty_file);
}

UNIT_TEST(a_new_format_starts_a_new_file)
{
    rig_start(MIRROR_FILE, MIRROR_PCAPNG);
    struct mirror_flow *flow = rig_flow(1);
    rig_copy(flow, 0, 10);
    WAIT_UNTIL(mirror_sink_totals(rig.sink).bytes == 10);
    rig.conf.format = MIRROR_HEX;
    mirror_sink_commit(rig.sink, &rig.conf);
    rig_end(flow);
    rig_finish();
    rig_load("");
    assert_int_equal(count_seen("# spliced hex dump", NULL), 1);
    rig_load(".saved-000001");
    expect_whole_blocks();
}

UNIT_TEST(a_writer_that_is_late_for_a_pause_but_loses_nothing_keeps_its_flows)
{
    rig_start(MIRROR_FILE, MIRROR_TEXT);
    struct mirror_flow *flow = rig_flow(1);
    rig_copy(flow, 0, 10);
    WAIT_UNTIL(mirror_sink_totals(rig.sink).bytes == 10);
    rig_copy(flow, 10, 10);
    mirror_sink_ask_to_pause(rig.sink, clock_now());
    WAIT_UNTIL(mirror_sink_join_paused(rig.sink) == 0);
    mirror_sink_resume(rig.sink);
    rig_copy(flow, 20, 10);
    rig_end(flow);
    assert_int_equal(rig_finish().bytes, 30);
    rig_load("");
    assert_int_equal(count_seen("Z open id=1 ", NULL), 1);
}

// Runs without a writer thread, which could empty the backlog before the deadline.
UNIT_TEST(a_backlog_is_dropped_at_the_deadline_though_the_file_takes_it)
{
    static struct output output;
    struct failure failure;
    rig.conf.format = MIRROR_RAW;
    assert_int_equal(output_open(&output, &rig.conf, -1, NULL, &failure), 0);
    output_configure(&output, &rig.conf);
    output_prepare(&output);
    output.deadline = clock_now();
    for (size_t i = 0; i < 3 * OUTPUT_ENTRIES; i++) {
        text_add(&output.pending, "x");
        output_end_entry(&output, 1);
    }
    assert_int_equal(rig_load(""), OUTPUT_ENTRIES);
    assert_int_equal(counter_read(&output.dropped_bytes), 2 * OUTPUT_ENTRIES);
    output_close(&output);
}

UNIT_TEST(a_closed_file_keeps_no_space_beyond_its_end)
{
    static struct output output;
    static const char bytes[256 * KIB] = {1};
    struct failure failure;
    rig.conf.format = MIRROR_RAW;
    assert_int_equal(output_open(&output, &rig.conf, -1, NULL, &failure), 0);
    output_configure(&output, &rig.conf);
    output_prepare(&output);
    text_add_bytes(&output.pending, bytes, sizeof(bytes));
    output_end_entry(&output, sizeof(bytes));
    output_flush(&output);
    assert_int_equal(rig_load(""), sizeof(bytes));
    output_close(&output);
    struct stat status;
    assert_int_equal(stat(rig.path, &status), 0);
    assert_int_equal(status.st_size, sizeof(bytes));
    assert_true(status.st_blocks * 512 < 2 * status.st_size);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_sink_that_is_never_committed_leaves_nothing),
        RIG_TEST(a_restart_repairs_a_file_cut_at_any_offset),
        RIG_TEST(a_restart_removes_a_torn_line),
        RIG_TEST(a_capture_damaged_in_the_middle_is_kept_whole),
        RIG_TEST(raw_rotates_without_losing_a_byte),
        RIG_TEST(a_moved_file_is_opened_again),
        RIG_TEST(an_emptied_file_starts_again),
        RIG_TEST(a_new_format_starts_a_new_file),
        RIG_TEST(a_writer_that_is_late_for_a_pause_but_loses_nothing_keeps_its_flows),
        RIG_TEST(a_backlog_is_dropped_at_the_deadline_though_the_file_takes_it),
        RIG_TEST(a_closed_file_keeps_no_space_beyond_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
