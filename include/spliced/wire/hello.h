// Detects the protocol from a client's first bytes. For TLS it also extracts SNI and ALPN.
#pragma once

#include "spliced/base/text.h"

#define HELLO_LONGEST (64 * KIB)
#define HELLO_MESSAGE_HEAD 4

enum protocol {
    PROTOCOL_TLS,
    PROTOCOL_SSH,
    PROTOCOL_HTTP,
    PROTOCOL_OTHER,
};

enum hello_progress {
    HELLO_KNOWN,
    HELLO_UNDECIDED, // too few bytes to tell the protocol
    HELLO_PARTIAL,   // the ClientHello is incomplete
    HELLO_TOO_LONG,
    HELLO_NO_MEMORY,
};

// Starts zeroed.
struct hello {
    enum protocol protocol;
    struct bytes server_name; // as sent; empty if there is none
    struct bytes alpn_list;   // in wire format: a length byte before each name

    size_t scanned, record_left;
    struct text message; // the records' contents so far; `server_name` and `alpn_list` point here
};

// `input` is everything that the client has sent. Each call resumes where the last one stopped.
enum hello_progress hello_read(struct hello *hello, struct bytes input);
void hello_free(struct hello *hello);

// For QUIC, which has no records: the caller fills `message`, and this reads its first `available`
// bytes. `longest` limits what follows the message's head.
enum hello_progress hello_read_message(struct hello *hello, size_t available, size_t longest);

// The host name in the body of a server_name extension; empty if there is none.
struct bytes hello_parse_server_name(struct bytes extension);

// Removes and returns the first protocol of a list. Returns empty bytes at the end.
struct bytes alpn_list_next(struct bytes *list);
bool alpn_list_has(struct bytes list, struct bytes protocol);
