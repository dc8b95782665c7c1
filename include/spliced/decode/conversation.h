// Turns the bytes of one connection into requests. This layer is pure: no I/O and no clock.
//
// A capture may join in mid-stream, and may have gaps. A decoder then skips to the next sure
// boundary. It never invents a request, and never pairs one with another's answer.
#pragma once

#include "spliced/decode/request.h"

enum app_protocol {
    APP_POSTGRES,
    APP_MYSQL,
    APP_REDIS,
    APP_HTTP,
    APP_UNKNOWN, // as an argument: recognise it from the bytes
};

const char *app_protocol_word(enum app_protocol protocol);

// Why the rest of a connection cannot be decoded.
enum opaque_reason {
    OPAQUE_NO,
    OPAQUE_ENCRYPTED,
    OPAQUE_COMPRESSED,
    OPAQUE_SWITCHED, // to another protocol, such as WebSocket, HTTP/2 or replication
    OPAQUE_UNKNOWN,
};

struct conversation_summary {
    enum app_protocol protocol;
    enum opaque_reason opaque;
    uint64_t skipped[2]; // bytes that were captured but not understood, by sender
    bool ran_out_of_memory;
};

// Requests come in the order in which they end. The request is valid during the call.
typedef void request_handler(void *context, enum app_protocol protocol,
                             const struct app_request *request);

struct conversation;

// `has_start` says that both streams are seen from their first byte. NULL when out of memory.
struct conversation *conversation_new(enum app_protocol protocol, bool has_start,
                                      request_handler *handler, void *context);

// Call these in the order of the capture. `bytes` may end anywhere.
void conversation_add(struct conversation *conversation, enum side sender, struct bytes bytes,
                      nanoseconds time);
void conversation_add_gap(struct conversation *conversation, enum side sender, uint64_t length);

// Whether a decoder knows these bytes, from the middle of a stream, as this sender's.
bool conversation_recognises(enum side sender, struct bytes bytes);

// Reports the requests that are still open, and frees the conversation.
struct conversation_summary conversation_end(struct conversation *conversation);

struct conversation_summary conversation_summary(const struct conversation *conversation);
