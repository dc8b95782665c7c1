// The name that a client asks for selects a `tls` line, and so decides whether the client must show
// a certificate. This check finds targets that a client can reach by asking for another name.
#pragma once

#include "spliced/conf/conf.h"
#include "spliced/tls/context.h"

// Adds a warning for each target that some names reach with a client certificate, and others
// without. Returns 0 or -ENOMEM.
int client_cert_bypass_check(const struct listen_conf *conf, const struct tls_server *server,
                             struct text *report);
