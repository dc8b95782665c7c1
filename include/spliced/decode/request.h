// A request of an application protocol, and what became of it.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/text.h"

// Longer texts are cut, and end in "...".
#define MAX_REQUEST_TEXT (8 * KIB)

enum request_result {
    REQUEST_SUCCEEDED,
    REQUEST_FAILED,     // the server answered with an error
    REQUEST_NO_ANSWER,  // the protocol gives it none, or the server skipped it
    REQUEST_UNANSWERED, // the flow ended first
    REQUEST_UNPAIRED,   // its answer may be in a gap, or cannot be told from another's
};

// The texts are the peers' bytes, so escape them before printing. None ever holds a password.
struct app_request {
    enum request_result result;
    nanoseconds sent_at;     // its last byte
    nanoseconds answered_at; // its answer's last byte; only if it succeeded or failed
    struct text text;        // the statement, the command and its arguments, or method and target
    struct text shape;       // the same without any literal; equal for requests of one kind
    struct text parameters;  // of a prepared statement, as in `$1 = 7, $2 = NULL`; may be empty
    struct text code;    // of an error or a status, with no literal: 42P01, 1146, WRONGTYPE, 404
    struct text message; // of an error; it may quote literals
    int64_t rows;        // returned or changed; -1 if that does not apply
};
