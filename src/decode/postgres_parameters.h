// Shows the values in a Bind message.
#pragma once

#include "decode/postgres_framer.h"

// `fields` starts at the format codes. `types` holds four bytes for each parameter's type, as on
// the wire, and may be short.
void pg_describe_parameters(struct pg_fields fields, struct bytes types, struct text *text);
