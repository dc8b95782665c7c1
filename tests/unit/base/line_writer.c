#include "spliced/base/line_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "unit.h"

#define TIMEOUT (60 * SECOND)

static struct line_writer *open_writer(int fd)
{
    struct line_writer *writer = NULL;
    assert_int_equal(line_writer_open(fd, "lines", &writer), 0);
    return writer;
}

static int copy_of(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void assert_holds(int fd, const char *expected)
{
    char contents[64] = {0};
    assert_int_equal(pread(fd, contents, sizeof(contents) - 1, 0), strlen(expected));
    assert_string_equal(contents, expected);
}

UNIT_TEST(a_switch_divides_the_lines_where_it_was_made)
{
    AUTO_CLOSE int before = memfd_create("before", MFD_CLOEXEC);
    AUTO_CLOSE int after = memfd_create("after", MFD_CLOEXEC);
    struct line_writer *writer = open_writer(copy_of(before));
    assert_int_equal(line_writer_append(writer, "one\n", 4), 0);
    assert_int_equal(line_writer_append(writer, "two\n", 4), 0);
    line_writer_switch(writer, copy_of(after));
    assert_int_equal(line_writer_append(writer, "three\n", 6), 0);
    line_writer_close(writer, TIMEOUT);
    assert_holds(before, "one\ntwo\n");
    assert_holds(after, "three\n");
}

UNIT_TEST(a_stalled_reader_costs_lines_and_never_blocks)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    struct line_writer *writer = open_writer(ends[1]);
    char line[KIB];
    memset(line, 'x', sizeof(line));
    line[sizeof(line) - 1] = '\n';
    uint64_t refused = 0;
    for (int i = 0; i < 8192; i++)
        refused += line_writer_append(writer, line, sizeof(line)) == -ENOBUFS;
    assert_in_range(refused, 4096, 8191);
    assert_int_equal(line_writer_dropped(writer), refused);
    line_writer_close(writer, MILLISECOND);

    // Once the reader resumes, every accepted line arrives and the pipe is closed.
    size_t total = 0;
    for (ssize_t got; (got = read(ends[0], line, sizeof(line))) > 0;)
        total += (size_t)got;
    assert_int_equal(total, (8192 - refused) * sizeof(line));
    close(ends[0]);
}

UNIT_TEST(lines_lost_to_a_full_disk_are_counted)
{
    struct line_writer *writer = open_writer(open("/dev/full", O_WRONLY | O_CLOEXEC));
    assert_int_equal(line_writer_append(writer, "one\n", 4), 0);
    assert_int_equal(line_writer_append(writer, "two\n", 4), 0);
    nanoseconds deadline = clock_now() + TIMEOUT;
    while (line_writer_dropped(writer) < 2 && clock_now() < deadline)
        usleep(1000);
    assert_int_equal(line_writer_dropped(writer), 2);
    line_writer_close(writer, TIMEOUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_switch_divides_the_lines_where_it_was_made),
        cmocka_unit_test(a_stalled_reader_costs_lines_and_never_blocks),
        cmocka_unit_test(lines_lost_to_a_full_disk_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
