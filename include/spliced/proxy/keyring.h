// All the certificates and keys that a conf names, loaded. Loading reads files, and so may block.
#pragma once

#include "spliced/upstream/upstream_tls.h"

// Any thread may hold a reference. It holds its conf.
struct keyring {
    _Atomic unsigned references;
    const struct conf *conf;
    struct tls_server **listeners;   // as the conf's; NULL where there is no TLS
    struct upstream_tls **upstreams; // likewise
    struct tls_certificates certificates;
};

// Adds errors and warnings to `report`, as conf_load does. Returns NULL after an error.
struct keyring *keyring_load(const struct conf *conf, struct text *report);

// For traffic, not just for checks.
bool keyring_has_tls(const struct keyring *keyring);

struct keyring *keyring_hold(struct keyring *keyring);
void keyring_drop(struct keyring *keyring); // takes NULL
