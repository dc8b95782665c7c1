// Cuts one direction of a PostgreSQL connection into messages, and finds a boundary after a gap.
#pragma once

#include "spliced/base/text.h"

// The type of the client's first messages, which have none on the wire.
#define PG_STARTUP '\0'

#define PG_CANCEL_REQUEST 80877102
#define PG_SSL_REQUEST 80877103
#define PG_GSSENC_REQUEST 80877104

enum pg_framer_state {
    PG_FRAMER_LOST,
    PG_FRAMER_STARTUP_HEADER,
    PG_FRAMER_HEADER,
    PG_FRAMER_BODY,
};

struct pg_framer {
    enum side sender;
    enum pg_framer_state state;
    char header[5], type;
    size_t header_length;
    size_t length, remaining; // of the body
    size_t to_keep;           // of what remains
    struct text kept;
};

struct pg_message {
    char type;
    struct bytes body; // empty for rows, COPY data and passwords
    bool is_cut;
};

enum pg_frame_result {
    PG_FRAME_NEEDS_MORE,
    PG_FRAME_MESSAGE, // valid until the next call
    PG_FRAME_INVALID,
};

// Takes bytes from `input`, up to the end of one message. The framer must not be lost.
enum pg_frame_result pg_framer_next(struct pg_framer *framer, struct bytes *input,
                                    struct pg_message *message);

// Returns false if the gap reaches beyond the current message.
bool pg_framer_add_gap(struct pg_framer *framer, uint64_t length);

bool pg_is_startup(struct bytes packet);

// The offset of the first sure message boundary, or the packet's length if there is none.
size_t pg_find_boundary(enum side sender, struct bytes packet);

// Reads the fields of a body. Past its end, they are zero or empty, and `is_short` is set.
struct pg_fields {
    struct bytes rest;
    bool is_short;
};

struct bytes pg_take_bytes(struct pg_fields *fields, size_t length);
uint32_t pg_take_number(struct pg_fields *fields, size_t size); // of at most 4 bytes
const char *pg_take_string(struct pg_fields *fields);
