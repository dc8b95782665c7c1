#include "trigger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct orders {
    // Written by the test.
    _Atomic int64_t is_armed;
    int64_t first, last;  // the calls that fail, counted from 1
    int64_t error;        // or 0 for a short count
    int64_t last_program; // programs that start later are spared
    char kind[16];

    // Written here.
    _Atomic int64_t programs, calls, stalls;
    _Atomic int64_t caller; // of the first call that failed, as addr2line wants it
};

extern const char __executable_start[];

static struct orders *orders;
static int64_t program;

__attribute__((constructor)) static void map_orders(void)
{
    const char *path = getenv("SPLICED_FAULTS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, sizeof(*orders), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    orders = mapped;
    program = ++orders->programs;
}

bool trigger_is_set_for(const char *kind)
{
    return orders && orders->is_armed && program <= orders->last_program &&
           strcmp(orders->kind, kind) == 0;
}

bool trigger_fires(const char *kind, bool is_short_count, const void *caller)
{
    if (!trigger_is_set_for(kind) || is_short_count != (orders->error == 0))
        return false;
    int64_t call = ++orders->calls;
    if (call < orders->first || call > orders->last)
        return false;
    if (call == orders->first)
        orders->caller = (int64_t)((uintptr_t)caller - (uintptr_t)__executable_start - 1);
    if (!is_short_count)
        errno = (int)orders->error;
    return true;
}

void trigger_note_stall(void)
{
    orders->stalls++;
}
