// A conf with the certificates and keys that it names. Loading reads files, so it may block.
#pragma once

#include "spliced/upstream/upstream_tls.h"

// Any thread may hold a reference. A loaded conf holds a reference to its conf.
struct loaded_conf {
    _Atomic unsigned references;
    const struct conf *conf;
    struct tls_server **listeners;   // in the conf's order; NULL where there is no TLS
    struct upstream_tls **upstreams; // likewise
    struct tls_certificates certificates;
};

// Adds errors and warnings to `report`, as conf_load does. Returns NULL after an error.
struct loaded_conf *loaded_conf_load(const struct conf *conf, struct text *report);

// Whether any traffic uses TLS. Health checks do not count.
bool loaded_conf_has_tls(const struct loaded_conf *loaded_conf);

struct loaded_conf *loaded_conf_hold(struct loaded_conf *loaded_conf);
void loaded_conf_drop(struct loaded_conf *loaded_conf); // takes NULL
