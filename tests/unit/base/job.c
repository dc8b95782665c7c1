#include "unit.h"

#include "spliced/base/job.h"

#include <errno.h>

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static unsigned done_count;

static void pass_gate(UNUSED struct job *job)
{
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
}

static void count_done(UNUSED struct job *job)
{
    done_count++;
}

UNIT_TEST(a_job_reports_on_the_loop_unless_abandoned)
{
    struct ev_loop *loop = ev_loop_new(0);
    struct mailbox mailbox;
    mailbox_init(&mailbox, loop);
    struct job job = {0};
    assert_int_equal(job_start(&job, &mailbox, pass_gate, count_done), 0);
    while (job.is_running)
        ev_run(loop, EVRUN_ONCE);
    assert_int_equal(done_count, 1);

    pthread_mutex_lock(&gate);
    assert_int_equal(job_start(&job, &mailbox, pass_gate, count_done), 0);
    assert_int_equal(job_abandon(&job, MILLISECOND), -ETIMEDOUT);
    pthread_mutex_unlock(&gate);
    assert_int_equal(job_abandon(&job, 60 * SECOND), 0);
    ev_run(loop, EVRUN_NOWAIT);
    assert_int_equal(done_count, 1);
    ev_loop_destroy(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_reports_on_the_loop_unless_abandoned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
