// All the certificates and keys that a conf names, loaded. Loading reads files, and so may block.
#pragma once

#include "spliced/upstream/upstream_tls.h"

// Any thread may hold a reference. It holds its conf.
struct loaded_conf {
    _Atomic unsigned references;
    const struct conf *conf;
    struct tls_server **listeners;   // as the conf's; NULL where there is no TLS
    struct upstream_tls **upstreams; // likewise
    struct tls_certificates certificates;
};

// Adds errors and warnings to `report`, as conf_load does. Returns NULL after an error.
struct loaded_conf *loaded_conf_load(const struct conf *conf, struct text *report);

// For traffic, not just for checks.
bool loaded_conf_has_tls(const struct loaded_conf *loaded_conf);

struct loaded_conf *loaded_conf_hold(struct loaded_conf *loaded_conf);
void loaded_conf_drop(struct loaded_conf *loaded_conf); // takes NULL
