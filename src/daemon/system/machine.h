// What the machine allows this process.
#pragma once

// The number of CPUs that the affinity mask and the cgroup's quota allow.
unsigned machine_usable_cpus(void);

void machine_raise_descriptor_limit(void);
