#include "daemon/system/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "spliced/base/child.h"
#include "spliced/base/file.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

static unsigned cpus_of_quota(uint64_t quota, uint64_t period)
{
    if (quota == 0 || period == 0 || quota / period >= UINT_MAX)
        return UINT_MAX;
    return (unsigned)((quota + period - 1) / period);
}

// cpu.max holds "QUOTA PERIOD" or "max PERIOD".
static unsigned cpus_of_cgroup(const char *group)
{
    char path[PATH_MAX];
    char content[64];
    snprintf(path, sizeof(path), CGROUP_ROOT "%s/cpu.max", group);
    file_read_start(path, content, sizeof(content));
    char *rest;
    uint64_t quota = strtoull(content, &rest, 10);
    return cpus_of_quota(quota, strtoull(rest, NULL, 10));
}

static unsigned cpus_of_cgroups(void)
{
    // cgroup v1, as a container sees it.
    unsigned cpus = cpus_of_quota(file_read_number(CGROUP_ROOT "/cpu/cpu.cfs_quota_us", 0),
                                  file_read_number(CGROUP_ROOT "/cpu/cpu.cfs_period_us", 0));
    char groups[2048];
    file_read_start("/proc/self/cgroup", groups, sizeof(groups));
    char *group = strstr(groups, "0::/");
    if (!group)
        return cpus;
    group += strlen("0::");
    // The quota of every ancestor applies too.
    for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
        *end = '\0';
        cpus = MIN(cpus, cpus_of_cgroup(group));
    }
    return cpus;
}

unsigned machine_usable_cpus(void)
{
    cpu_set_t allowed;
    long cpus = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                    ? CPU_COUNT(&allowed)
                    : sysconf(_SC_NPROCESSORS_ONLN);
    return MIN((unsigned)MAX(cpus, 1), cpus_of_cgroups());
}

void machine_raise_descriptor_limit(void)
{
    child_remember_descriptor_limit();
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}
