#include "daemon/system/signals.h"

#include <poll.h>
#include <signal.h>

const int handled_signals[HANDLED_SIGNAL_COUNT] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};

void signals_block_for_start(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < HANDLED_SIGNAL_COUNT; i++) {
        // TERM and INT may kill a starting process. For PID 1, the kernel would drop them instead.
        bool stops = handled_signals[i] == SIGTERM || handled_signals[i] == SIGINT;
        if (!stops || getpid() == 1)
            sigaddset(&blocked, handled_signals[i]);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
#ifdef __SANITIZE_THREAD__
    // GCC 12's ThreadSanitizer loses a signal that comes while it prepares a thread's first
    // blocking call. So that call is made here, where no handler can run.
    poll(NULL, 0, 0);
#endif
}

void signals_block(bool blocks)
{
    sigset_t watched;
    sigemptyset(&watched);
    for (size_t i = 0; i < HANDLED_SIGNAL_COUNT; i++)
        sigaddset(&watched, handled_signals[i]);
    if (!blocks)
        sigaddset(&watched, SIGCHLD);
    pthread_sigmask(blocks ? SIG_BLOCK : SIG_UNBLOCK, &watched, NULL);
}
