// The state of a PostgreSQL connection, shared by the code for its requests and its answers.
#pragma once

#include "decode/postgres_framer.h"
#include "decode/postgres_pairing.h"
#include "decode/postgres_statements.h"
#include "decode/protocol.h"

// An open request's `kind`. Only a Query, a FunctionCall and an Execute are shown if they succeed.
enum pg_request_kind {
    PG_LOG_IN,
    PG_QUERY,
    PG_FUNCTION_CALL,
    PG_PARSE,
    PG_BIND,
    PG_DESCRIBE,
    PG_EXECUTE,
    PG_CLOSE,
    PG_SYNC,
    PG_COPY_END,
    PG_IGNORED,
};

// An open request's `value` is the serial of its statement or 0, and these flags.
#define PG_HIDES_MESSAGE ((uint64_t)1 << 63)
#define PG_HAS_TAG ((uint64_t)1 << 62)
#define PG_SERIAL(value) ((value) & (PG_HAS_TAG - 1))

enum pg_phase {
    PG_NOTHING_SEEN,
    PG_ASKED_FOR_ENCRYPTION,
    PG_AGREED_ON_TLS,
    PG_NORMAL,
    PG_COPYING_IN,   // the server ignores Sync
    PG_SKIPPING,     // after an error, the server ignores all but Sync
    PG_AWAITS_READY, // after an error in a Query, which has been reported
};

struct postgres {
    struct exchange *exchange;
    struct pg_framer framers[2];
    struct pg_pairing pairing;
    struct pg_statements statements, portals;
    enum pg_phase phase;
    uint64_t last_serial;
    int64_t data_rows; // since the last command ended
    bool has_start;
    nanoseconds time; // of the latest bytes
};

// Returns false if the message is malformed.
bool pg_add_request(struct postgres *postgres, const struct pg_message *message);

// Returns false if the message does not fit the oldest open request.
bool pg_add_answer(struct postgres *postgres, const struct pg_message *message);

// Reports the open requests as unpaired. Tell `pairing` why.
void pg_drop_open_requests(struct postgres *postgres);

// For a Parse that did not take effect.
static inline void pg_forget_statement(struct postgres *postgres, const struct open_request *parse)
{
    struct pg_statements *table = &postgres->statements;
    pg_statements_remove(table, pg_statements_find_serial(table, PG_SERIAL(parse->value)));
}

// Whether its answer ends in a ReadyForQuery.
static inline bool pg_gets_ready(const struct open_request *open)
{
    return open->kind == PG_SYNC || open->kind == PG_QUERY || open->kind == PG_FUNCTION_CALL ||
           open->kind == PG_LOG_IN;
}
