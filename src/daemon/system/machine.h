// What the machine allows this process.
#pragma once

// The CPUs that affinity and the cgroup's quota leave us.
unsigned machine_usable_cpus(void);

void machine_raise_descriptor_limit(void);
