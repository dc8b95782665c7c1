#include "spliced/base/pipe_budget.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdatomic.h>

#include "spliced/base/account.h"
#include "spliced/base/file.h"

// The kernel's TCP memory limits do not cover bytes in pipes, so we limit them even without a
// quota.
#define MAX_TOTAL ((uint64_t)1024 * MIB)
#define MAX_FOR_RELAY ((uint64_t)512 * MIB)

static _Atomic uint64_t total, mirrors_hold;

void pipe_budget_refresh(void)
{
    bool is_exempt = account_has_global_capability(CAP_SYS_RESOURCE) ||
                     account_has_global_capability(CAP_SYS_ADMIN);
    uint64_t quotas[] = {file_read_number("/proc/sys/fs/pipe-user-pages-soft", 16384),
                         file_read_number("/proc/sys/fs/pipe-user-pages-hard", 0)};
    uint64_t page = (uint64_t)getpagesize();
    uint64_t pages = MAX_TOTAL / page;
    for (size_t i = 0; i < ARRAY_LENGTH(quotas) && !is_exempt; i++)
        if (quotas[i])
            pages = MIN(pages, quotas[i]);
    total = pages * page;
}

// Mirrors are opened before the first conf is committed.
static uint64_t get_total(void)
{
    if (total == 0)
        pipe_budget_refresh();
    return total;
}

uint64_t pipe_budget_relay_max(void)
{
    return MIN(get_total() / 4 * 3, MAX_FOR_RELAY);
}

uint64_t pipe_budget_relay_now(void)
{
    uint64_t all = get_total();
    uint64_t held = mirrors_hold;
    return MIN(all - MIN(held, all), pipe_budget_relay_max());
}

uint64_t pipe_budget_largest(uint64_t wanted)
{
    return account_has_global_capability(CAP_SYS_RESOURCE)
               ? wanted
               : MIN(wanted, file_read_number("/proc/sys/fs/pipe-max-size", MIB));
}

// Two threads may resize one pipe at once. The sum stays right, and the next call corrects
// `counted`.
static size_t note_capacity(_Atomic size_t *counted, size_t capacity)
{
    mirrors_hold += capacity;
    mirrors_hold -= atomic_exchange(counted, capacity);
    return capacity;
}

size_t pipe_budget_grow(int fd, _Atomic size_t *counted, size_t wanted, enum pipe_use use)
{
    int found = fcntl(fd, F_GETPIPE_SZ);
    size_t capacity = note_capacity(counted, (size_t)MAX(found, 0));
    uint64_t share = get_total() / (use == PIPE_SCRATCH ? 2 : 4);
    // The kernel rounds up to a power of two.
    size_t size = capacity;
    while (size && size < wanted && size < MAX_TOTAL)
        size *= 2;
    for (; size > capacity; size /= 2) {
        uint64_t more = size - capacity;
        bool is_allowed = atomic_fetch_add(&mirrors_hold, more) + more <= share;
        int grown = is_allowed ? fcntl(fd, F_SETPIPE_SZ, (int)size) : -1;
        if (grown > 0)
            capacity = note_capacity(counted, (size_t)grown);
        mirrors_hold -= more;
    }
    return capacity;
}

int pipe_budget_shrink_to(int fd, _Atomic size_t *counted, size_t size)
{
    if (*counted <= size)
        return 0;
    int capacity = fcntl(fd, F_SETPIPE_SZ, (int)size);
    if (capacity < 0)
        return -errno;
    note_capacity(counted, (size_t)capacity);
    return 0;
}

void pipe_budget_release(_Atomic size_t *counted)
{
    note_capacity(counted, 0);
}
