#include "unit.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spliced/base/basics.h"
#include "spliced/base/loop.h"

static struct ev_loop *loop;
static ev_io io; // always readable
static unsigned refusals_left, epoll_calls, errors, reads;

// libev finds this before the C library's.
int epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    epoll_calls++;
    if (refusals_left == 0)
        return (int)syscall(SYS_epoll_ctl, epoll_fd, operation, fd, event);
    refusals_left--;
    errno = ENOSPC;
    return -1;
}

static void count(UNUSED struct ev_loop *ignored, UNUSED ev_io *watcher, int events)
{
    if (events & EV_ERROR)
        errors++;
    else
        reads++;
}

static void run_once(void)
{
    ev_run(loop, EVRUN_NOWAIT);
}

static int set_up(UNUSED void **state)
{
    refusals_left = 0;
    loop = loop_new();
    epoll_calls = errors = reads = 0;
    int fd = eventfd(1, 0);
    ev_io_init(&io, count, fd, 0);
    io_watch(loop, &io, EV_READ);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    ev_loop_destroy(loop);
    return close(io.fd);
}

UNIT_TEST(a_refused_socket_gets_events_after_a_restart_in_the_same_iteration)
{
    refusals_left = 1;
    run_once();
    assert_int_equal(errors, 1);
    io_watch(loop, &io, EV_READ);
    run_once();
    assert_int_equal(reads, 1);
}

static int early_events;

static void watch_early(UNUSED struct ev_loop *ignored, UNUSED ev_check *check, UNUSED int events)
{
    io_watch(loop, &io, early_events);
}

// As when the other socket of a connection has an event first.
static void run_once_with_an_early_change(int events)
{
    early_events = events;
    ev_check early;
    ev_check_init(&early, watch_early);
    ev_set_priority(&early, EV_MAXPRI);
    ev_check_start(loop, &early);
    run_once();
    ev_check_stop(loop, &early);
}

UNIT_TEST(a_refused_socket_gets_events_after_a_restart_that_precedes_the_error)
{
    refusals_left = 1;
    run_once_with_an_early_change(EV_READ);
    run_once();
    assert_int_equal(errors, 0);
    assert_int_equal(reads, 1);
}

UNIT_TEST(a_lasting_refusal_is_reported_despite_an_early_restart)
{
    refusals_left = 2;
    run_once_with_an_early_change(EV_READ);
    run_once();
    assert_int_equal(errors, 1);
    assert_int_equal(reads, 0);
}

// Otherwise a listener that was paused would take the error as a reason to start again.
UNIT_TEST(a_stop_discards_the_error_of_a_refused_socket)
{
    refusals_left = 1;
    run_once_with_an_early_change(0);
    assert_int_equal(errors, 0);
    io_watch(loop, &io, EV_READ);
    run_once();
    assert_int_equal(reads, 1);
}

UNIT_TEST(changes_that_cancel_out_make_no_system_call)
{
    run_once();
    io_watch(loop, &io, 0);
    io_watch(loop, &io, EV_WRITE);
    io_watch(loop, &io, EV_READ);
    run_once();
    assert_int_equal(epoll_calls, 1);
    assert_int_equal(reads, 2);
}

#define WITH_LOOP(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LOOP(a_refused_socket_gets_events_after_a_restart_in_the_same_iteration),
        WITH_LOOP(a_refused_socket_gets_events_after_a_restart_that_precedes_the_error),
        WITH_LOOP(a_lasting_refusal_is_reported_despite_an_early_restart),
        WITH_LOOP(a_stop_discards_the_error_of_a_refused_socket),
        WITH_LOOP(changes_that_cancel_out_make_no_system_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
