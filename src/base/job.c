#include "spliced/base/job.h"

#include <assert.h>
#include <errno.h>

#include "spliced/base/thread.h"

static void *run(void *argument)
{
    struct job *job = argument;
    job->work(job);
    mailbox_post(job->mailbox, &job->finished);
    return NULL;
}

static void on_finished(struct message *message)
{
    struct job *job = CONTAINER_OF(message, struct job, finished);
    pthread_join(job->thread, NULL);
    job->is_running = false;
    job->on_done(job);
}

int job_start(struct job *job, struct mailbox *mailbox, void (*work)(struct job *),
              void (*on_done)(struct job *))
{
    assert(!job->is_running);
    *job = (struct job){
        .finished.deliver = on_finished, .mailbox = mailbox, .work = work, .on_done = on_done};
    int result = thread_start(&job->thread, "job", run, job);
    job->is_running = result == 0;
    return result;
}

int job_abandon(struct job *job, nanoseconds timeout)
{
    if (!job->is_running)
        return 0;
    if (thread_join_by(job->thread, clock_now() + timeout) < 0)
        return -ETIMEDOUT;
    mailbox_cancel(job->mailbox, &job->finished);
    job->is_running = false;
    return 0;
}
