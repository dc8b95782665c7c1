#include "spliced/base/thread.h"

#include <errno.h>
#include <signal.h>

#include "spliced/base/basics.h"

#define SHORTAGE_TIMEOUT (10 * SECOND)
#define MAX_PAUSE (200 * MILLISECOND)

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    // A fault must still reach the handler that reports it.
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        pthread_setname_np(*thread, name);
    return -error;
}

int thread_start_retrying(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    nanoseconds waited = 0;
    int result;
    do
        result = thread_start(thread, name, run, argument);
    while (result == -EAGAIN && thread_wait_out_shortage(&waited));
    return result;
}

bool thread_wait_out_shortage(nanoseconds *waited)
{
    if (*waited >= SHORTAGE_TIMEOUT)
        return false;
    nanoseconds pause = MIN(*waited + MILLISECOND, MAX_PAUSE);
    nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL);
    *waited += pause;
    return true;
}

int thread_join_by(pthread_t thread, nanoseconds deadline)
{
    struct timespec until = to_timespec(clock_wall() + MAX(deadline - clock_now(), 0));
    return -pthread_timedjoin_np(thread, NULL, &until);
}
