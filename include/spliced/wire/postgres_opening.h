// The first message of a PostgreSQL connection, as far as `starttls postgres` must know it.
#pragma once

#include "spliced/base/text.h"

#define POSTGRES_ALPN_LIST ((struct bytes){"\012postgresql", 11})
#define POSTGRES_SSL_REQUEST ((struct bytes){"\0\0\0\x08\x04\xd2\x16\x2f", 8})

enum postgres_opening {
    OPENING_INCOMPLETE,
    OPENING_SSL_REQUEST,
    OPENING_GSS_REQUEST,
    OPENING_CANCEL_REQUEST,
    OPENING_MALFORMED, // one of those three, with a wrong length or with bytes after it
    OPENING_OTHER,     // a StartupMessage, or anything else that is for the server to judge
};

// `input` is all that the client has sent since it was last answered.
enum postgres_opening postgres_opening_read(struct bytes input);

// Appends an ErrorResponse that ends a login.
void postgres_add_refusal(struct text *out, const char *message);
