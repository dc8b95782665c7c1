// The TLS settings of one upstream under one conf, for its traffic and for each of its checks.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/tls/context.h"

struct upstream_tls {
    struct tls_client *traffic; // or NULL
    uint64_t files_hash;        // changes when one of its files is replaced
    size_t check_count;
    struct tls_client *checks[]; // NULL for a check that never uses TLS
};

// Leaves `*tls` NULL if the upstream does not use TLS. A failure includes its location in the conf.
int upstream_tls_load(const struct upstream_conf *conf, struct tls_loader *loader,
                      struct upstream_tls **tls, struct failure *failure);
void upstream_tls_free(struct upstream_tls *tls); // takes NULL
