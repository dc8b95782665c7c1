// `starttls postgres` in a listener: the steps of the preread, from a client's first byte until it
// can be routed or turns out to be a cancel request.
#pragma once

#include "spliced/base/basics.h"

struct preread;
struct relay;

enum starttls_stage {
    STARTTLS_UNUSED,
    STARTTLS_NEGOTIATING,     // in plain text
    STARTTLS_HANDSHAKING,     // we terminate TLS
    STARTTLS_READING_STARTUP, // the first decrypted message, which may be a cancel request
    STARTTLS_READING_HELLO,   // TLS passes through, or may
    STARTTLS_DONE,
    STARTTLS_CANCELLING, // the preread's input is a cancel request
};

struct starttls {
    enum starttls_stage stage;
    bool has_asked_for_tls, has_asked_for_gss;
};

// A step like those of preread.h. It is complete at STARTTLS_DONE or STARTTLS_CANCELLING. If the
// listener terminates TLS, it attaches the session to the relay.
bool starttls_step(struct preread *preread, struct relay *relay);

// Whether the client's handshake passes through, and the server must be asked for TLS first.
bool starttls_must_ask_server(const struct preread *preread);
