// The fields of a connection's line in the access log, as text or JSON.
#pragma once

#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/observe/access_log.h"
#include "spliced/wire/diagnosis.h"

// Does nothing while the log is off.
void access_record_write(struct access_log *log, struct connection *connection,
                         enum close_reason reason, const struct diagnosis *diagnosis);
