// What each protocol's decoder supplies, and what it is given.
#pragma once

#include "spliced/decode/conversation.h"

// For all the open requests of one connection.
#define MAX_OPEN_REQUEST_BYTES (16 * MIB)

// A request that has been sent and not yet reported. `kind` and `value` are the decoder's own.
struct open_request {
    struct app_request request;
    struct open_request *next;
    bool is_hidden; // it only keeps its answer's place, and is not reported
    int kind;
    uint64_t value;
    size_t size; // as counted in `open_bytes`
};

// One connection's open requests, oldest first, and its summary.
struct exchange {
    struct open_request *first, *last;
    size_t count, open_bytes;
    struct open_request *spare;
    struct conversation_summary summary;
    request_handler *handler;
    void *context;
};

// An empty request to fill in, or NULL when out of memory. Pass it to one of the next two.
struct open_request *exchange_new_request(struct exchange *exchange);

// Adds it to the open requests. Returns false if they now take too much memory. The decoder must
// then call exchange_report_all, and stop pairing until it is sure again.
bool exchange_open(struct exchange *exchange, struct open_request *open, nanoseconds sent_at);

// Reports and frees one that was never opened.
void exchange_report(struct exchange *exchange, struct open_request *open,
                     enum request_result result, nanoseconds answered_at);

// Reports and frees the oldest open request, or all of them.
void exchange_report_first(struct exchange *exchange, enum request_result result,
                           nanoseconds answered_at);
void exchange_report_all(struct exchange *exchange, enum request_result result);

void exchange_free(struct exchange *exchange);

// Appends to one of a request's texts, and cuts it at MAX_REQUEST_TEXT.
void request_text_add(struct text *text, const void *bytes, size_t length);

struct protocol_decoder {
    // Whether these bytes, which start a packet, are surely this protocol's. It must hardly ever
    // take another protocol's bytes, or random ones.
    bool (*recognises)(enum side sender, struct bytes bytes, bool is_stream_start);
    // NULL when out of memory.
    void *(*create)(struct exchange *exchange, bool has_start);
    // Neither is called again once the decoder has set `summary.opaque`.
    void (*add)(void *state, enum side sender, struct bytes bytes, nanoseconds time);
    void (*add_gap)(void *state, enum side sender, uint64_t length);
    // May report what it can. Requests that stay open count as unanswered.
    void (*destroy)(void *state);
};

extern const struct protocol_decoder postgres_decoder, mysql_decoder, redis_decoder, http_decoder;
