// Starting and joining threads.
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "spliced/base/clock.h"

// Starts a named thread with signals blocked, so that they reach the main thread alone.
// Returns 0 or a negative errno.
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

// The same, but retries during a shortage. For a thread that open connections depend on.
int thread_start_retrying(pthread_t *thread, const char *name, void *(*run)(void *),
                          void *argument);

// Sleeps before a retry of something essential, longer each time. `waited` starts at 0. Returns
// whether to retry, which is false once 10 s have passed.
bool thread_wait_out_shortage(nanoseconds *waited);

// Waits for the thread until a monotonic deadline. Returns 0 or -ETIMEDOUT.
int thread_join_by(pthread_t thread, nanoseconds deadline);
