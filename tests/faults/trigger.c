#include "trigger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct fault_plan {
    // Written by the test.
    _Atomic int64_t is_armed;
    int64_t first, last;  // the calls that fail, counted from 1
    int64_t error;        // or 0 for a short count
    int64_t last_program; // programs that start later get no fault
    char kind[16];

    // Written here.
    _Atomic int64_t programs, calls, stalls;
    _Atomic int64_t caller; // of the first call that failed, as addr2line wants it
};

extern const char __executable_start[];

static struct fault_plan *plan;
static int64_t program;

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("SPLICED_FAULTS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    plan = mapped;
    program = ++plan->programs;
}

bool trigger_is_set_for(const char *kind)
{
    return plan && plan->is_armed && program <= plan->last_program && strcmp(plan->kind, kind) == 0;
}

bool trigger_fires(const char *kind, bool is_short_count, const void *caller)
{
    if (!trigger_is_set_for(kind) || is_short_count != (plan->error == 0))
        return false;
    int64_t call = ++plan->calls;
    if (call < plan->first || call > plan->last)
        return false;
    if (call == plan->first)
        plan->caller = (int64_t)((uintptr_t)caller - (uintptr_t)__executable_start - 1);
    if (!is_short_count)
        errno = (int)plan->error;
    return true;
}

void trigger_note_stall(void)
{
    plan->stalls++;
}
