#include "spliced/base/thread_pool.h"

#include <errno.h>

#include "spliced/base/thread.h"

#define MOST_THREADS 16
#define IDLE_LIFE (10 * SECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_ended;
    bool is_finishing;
    bool has_unjoined; // each thread that ends joins the one before it
    pthread_t unjoined;
    struct list queue;
    unsigned threads, idle_threads, queued;
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .has_work = PTHREAD_COND_INITIALIZER,
    .has_ended = PTHREAD_COND_INITIALIZER,
    .queue = {&pool.queue, &pool.queue},
};

// Under the lock. NULL if the thread should end.
static struct task *next_task(void)
{
    struct timespec until = to_timespec(clock_wall() + IDLE_LIFE);
    int error = 0;
    pool.idle_threads++;
    while (pool.queued == 0 && error != ETIMEDOUT && !pool.is_finishing)
        error = pthread_cond_timedwait(&pool.has_work, &pool.lock, &until);
    pool.idle_threads--;
    if (pool.queued == 0)
        return NULL;
    struct task *task = CONTAINER_OF(pool.queue.next, struct task, node);
    list_remove(&task->node);
    pool.queued--;
    return task;
}

// Under the lock, which a thread that is there to be joined has let go for good.
static void join_ended(void)
{
    if (pool.has_unjoined)
        pthread_join(pool.unjoined, NULL);
    pool.has_unjoined = false;
}

static void *run(UNUSED void *argument)
{
    pthread_mutex_lock(&pool.lock);
    for (struct task *task; (task = next_task());) {
        task->is_running = true;
        pthread_mutex_unlock(&pool.lock);
        task->work(task);
        pthread_mutex_lock(&pool.lock);
        task->is_running = false;
        if (!task->is_abandoned) {
            mailbox_post(task->mailbox, &task->done);
            continue;
        }
        pthread_mutex_unlock(&pool.lock);
        task->discard(task);
        pthread_mutex_lock(&pool.lock);
    }
    join_ended();
    pool.unjoined = pthread_self();
    pool.has_unjoined = true;
    pool.threads--;
    pthread_cond_signal(&pool.has_ended);
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

int task_submit(struct task *task)
{
    pthread_mutex_lock(&pool.lock);
    int result = 0;
    if (pool.queued >= pool.idle_threads && pool.threads < MOST_THREADS) {
        pthread_t thread;
        result = thread_start(&thread, "disk", run, NULL);
        pool.threads += result == 0;
    }
    if (pool.threads > 0) {
        result = 0;
        list_append(&pool.queue, &task->node);
        pool.queued++;
        pthread_cond_signal(&pool.has_work);
    }
    pthread_mutex_unlock(&pool.lock);
    return result;
}

static bool take_back(struct task *task, bool abandons)
{
    pthread_mutex_lock(&pool.lock);
    bool is_running = task->is_running;
    task->is_abandoned = abandons;
    pool.queued -= list_is_linked(&task->node);
    list_remove(&task->node);
    pthread_mutex_unlock(&pool.lock);
    if (!is_running)
        mailbox_cancel(task->mailbox, &task->done);
    return !is_running;
}

bool task_cancel(struct task *task)
{
    return take_back(task, false);
}

void task_abandon(struct task *task)
{
    if (take_back(task, true))
        task->discard(task);
}

bool thread_pool_finish(nanoseconds deadline)
{
    struct timespec until = to_timespec(clock_wall() + MAX(deadline - clock_now(), 0));
    pthread_mutex_lock(&pool.lock);
    pool.is_finishing = true;
    pthread_cond_broadcast(&pool.has_work);
    while (pool.threads > 0 && pthread_cond_timedwait(&pool.has_ended, &pool.lock, &until) == 0)
        continue;
    pool.is_finishing = false;
    bool is_finished = pool.threads == 0;
    join_ended();
    pthread_mutex_unlock(&pool.lock);
    return is_finished;
}
