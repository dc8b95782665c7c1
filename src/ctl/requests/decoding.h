// Decodes the flows of a capture in bounded memory, and reports the requests that are selected.
#pragma once

#include "ctl/requests/omissions.h"
#include "ctl/requests/selection.h"
#include "spliced/base/list.h"

// For the whole process. Above it, the idler half of the flows lose their decoders' state.
#define MAX_RESIDENT_BYTES (512 * MIB)

struct decoded_request {
    const struct app_request *request;
    const struct flow *flow;
    enum app_protocol protocol;
    enum request_result result; // use this one, not the request's
    nanoseconds duration;       // up to its answer, or its flow's end; else negative
    const struct endpoint *client_end;
    const char *client, *client_ip;
    const char *server; // its name, which may be any bytes, or else its address
};

static inline bool is_answered(enum request_result result)
{
    return result == REQUEST_SUCCEEDED || result == REQUEST_FAILED;
}

typedef void decoded_request_handler(void *context, const struct decoded_request *decoded);

struct decoding {
    const struct selection *selection;
    decoded_request_handler *handler;
    void *context;
    struct omissions omissions;
    nanoseconds now;    // the capture's latest time
    struct list active; // flows that have a decoder, with the longest idle first
    size_t unchecked_bytes;
};

void decoding_init(struct decoding *decoding, const struct selection *selection,
                   decoded_request_handler *handler, void *context);

// A flow_handler, whose context is a struct decoding.
void decoding_handle(void *context, const struct flow_event *event);
