// Checks that involve several directives. Each skips values that already have an error. Run
// check_names first, because it links targets to their upstreams.
#pragma once

#include "conf/syntax/table.h"

// The note that says where the listener's target with this number was written.
const struct conf_given *target_given(const struct listen_conf *listener, size_t index);

// Finds duplicate names, makes the implicit upstreams and points each target at its upstream.
void check_names(struct loader *loader);

// Finds binds that overlap, and listeners whose traffic would loop back to them.
void check_addresses(struct loader *loader);

// Finds `:*` servers that would lack a port, and ranges among the kernel's local ports.
void check_ports(struct loader *loader);

// Finds directives and targets that do not suit the transports of a listener's binds.
void check_transports(struct loader *loader);

// Finds `passthrough` routes into an upstream that has a `tls` line.
void check_passthrough(struct loader *loader);

// Also sets each listener's `declines_tls`.
void check_starttls(struct loader *loader);

// Finds shadows that would interfere with real traffic.
void check_shadows(struct loader *loader);

// Finds files that cannot be written, and mirrors that share a sink but differ in its settings.
void check_paths(struct loader *loader);

// Finds directives that conflict with `relay kernel`.
void check_kernel_relays(struct loader *loader);
