#include "spliced/base/thread_pool.h"

#include <errno.h>

#include "spliced/base/thread.h"

#define MAX_THREADS 64
// A group may start a task while more than this many threads are unused for each of its active
// tasks. A lone group gets 13 threads, and it takes more than a dozen stalled groups to use them
// all.
#define UNUSED_PER_TASK 4
#define IDLE_TIMEOUT (10 * SECOND)

// The tasks with one key.
struct task_group {
    struct list node;
    uint64_t key;
    struct list waiting;
    unsigned active; // ready or running
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_ended;
    bool is_finishing;
    bool has_unjoined; // each thread that ends joins the one before it
    pthread_t unjoined;
    struct list queue;  // of ready tasks
    struct list groups; // round robin: the next one to be served comes first
    unsigned threads, idle_threads, queued, active;
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .has_work = PTHREAD_COND_INITIALIZER,
    .has_ended = PTHREAD_COND_INITIALIZER,
    .queue = {&pool.queue, &pool.queue},
    .groups = {&pool.groups, &pool.groups},
};

static void *run(void *argument);

// This function and the next three need the lock.
static struct task_group *find_group(uint64_t key)
{
    list_for_each (struct task_group, group, &pool.groups, node)
        if (group->key == key)
            return group;
    struct task_group *group = malloc(sizeof(*group));
    if (group) {
        *group = (struct task_group){.key = key};
        list_init(&group->waiting);
        list_append(&pool.groups, &group->node);
    }
    return group;
}

static struct task_group *next_group(void)
{
    unsigned unused = MAX_THREADS - pool.active;
    list_for_each (struct task_group, group, &pool.groups, node)
        if (!list_is_empty(&group->waiting) && group->active * UNUSED_PER_TASK < unused)
            return group;
    return NULL;
}

// Moves the tasks that may run to the ready queue. `coming` is the number of busy threads that are
// about to look for a task. Returns 0, or a negative errno if a thread could not start.
static int dispatch(unsigned coming)
{
    int result = 0;
    for (struct task_group *group; (group = next_group());) {
        list_remove(&group->node);
        list_append(&pool.groups, &group->node);
        struct task *task = CONTAINER_OF(group->waiting.next, struct task, node);
        list_remove(&task->node);
        list_append(&pool.queue, &task->node);
        task->state = TASK_READY;
        group->active++;
        pool.active++;
        if (pool.queued++ >= pool.idle_threads + coming && pool.threads < MAX_THREADS) {
            pthread_t thread;
            result = thread_start(&thread, "disk", run, NULL);
            pool.threads += result == 0;
        }
        pthread_cond_signal(&pool.has_work);
    }
    return result;
}

static void remove_task(struct task *task)
{
    if (task->state == TASK_IDLE)
        return;
    struct task_group *group = task->group;
    list_remove(&task->node);
    pool.queued -= task->state == TASK_READY;
    pool.active -= task->state != TASK_WAITING;
    group->active -= task->state != TASK_WAITING;
    task->state = TASK_IDLE;
    if (group->active == 0 && list_is_empty(&group->waiting)) {
        list_remove(&group->node);
        free(group);
    }
}

// Needs the lock. Returns NULL if the thread should end.
static struct task *next_task(void)
{
    struct timespec until = to_timespec(clock_wall() + IDLE_TIMEOUT);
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

// Needs the lock. The ended thread never takes the lock again, so the join cannot deadlock.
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
        task->state = TASK_RUNNING;
        pthread_mutex_unlock(&pool.lock);
        task->work(task);
        pthread_mutex_lock(&pool.lock);
        remove_task(task);
        dispatch(1);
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
    int result = -ENOMEM;
    if ((task->group = find_group(task->key))) {
        task->state = TASK_WAITING;
        list_append(&task->group->waiting, &task->node);
        result = dispatch(0);
        if (pool.threads > 0)
            result = 0;
        else
            remove_task(task);
    }
    pthread_mutex_unlock(&pool.lock);
    return result;
}

static int withdraw(struct task *task, bool abandons)
{
    pthread_mutex_lock(&pool.lock);
    bool is_running = task->state == TASK_RUNNING;
    task->is_abandoned = abandons;
    if (!is_running) {
        remove_task(task);
        dispatch(0);
    }
    pthread_mutex_unlock(&pool.lock);
    if (!is_running)
        mailbox_cancel(task->mailbox, &task->done);
    return is_running ? -EBUSY : 0;
}

int task_withdraw(struct task *task)
{
    return withdraw(task, false);
}

void task_abandon(struct task *task)
{
    if (withdraw(task, true) == 0)
        task->discard(task);
}

int thread_pool_join(nanoseconds deadline)
{
    struct timespec until = to_timespec(clock_wall() + MAX(deadline - clock_now(), 0));
    pthread_mutex_lock(&pool.lock);
    pool.is_finishing = true;
    pthread_cond_broadcast(&pool.has_work);
    while (pool.threads > 0 && pthread_cond_timedwait(&pool.has_ended, &pool.lock, &until) == 0)
        continue;
    pool.is_finishing = false;
    int result = pool.threads == 0 ? 0 : -ETIMEDOUT;
    join_ended();
    pthread_mutex_unlock(&pool.lock);
    return result;
}
