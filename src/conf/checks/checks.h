// What no single directive can tell. Each check skips the values that had errors of their own.
#pragma once

#include "conf/syntax/table.h"

// Where the listener's target of that number was written.
const struct conf_given *target_given(const struct listen_conf *listener, size_t index);

// Finds duplicate names, makes the implicit upstreams and points each target at its upstream.
void check_names(struct loader *loader);

// Finds binds that overlap, and listeners whose traffic would come back to them. Needs the targets.
void check_addresses(struct loader *loader);

// Finds shadows that would be in the way of real traffic. Needs the targets.
void check_shadows(struct loader *loader);

// Finds files that could not be written, and mirrors that disagree about one sink.
void check_paths(struct loader *loader);

// Finds what cannot go with `relay kernel`. Needs the targets.
void check_kernel_relays(struct loader *loader);
