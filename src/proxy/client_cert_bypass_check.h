// A client chooses its `tls` line by the name that it asks for, and with it whether to be verified.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/tls/context.h"

// Adds a warning for each target that some names reach with a client certificate, and others
// without. Returns 0 or -ENOMEM.
int client_cert_bypass_check(const struct listen_conf *conf, const struct tls_server *server,
                             struct text *report);
