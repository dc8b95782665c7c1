// The open requests of one connection. A reported request is kept with its buffers for the next.
#include "decode/protocol.h"

#define CUT_MARK "..."

#define FOR_EACH_TEXT(action, request)                                                             \
    (action(&(request)->text), action(&(request)->shape), action(&(request)->parameters),          \
     action(&(request)->code), action(&(request)->message))

void request_text_add(struct text *text, const void *bytes, size_t length)
{
    if (text->length > MAX_REQUEST_TEXT)
        return;
    size_t room = MAX_REQUEST_TEXT - text->length;
    text_add_bytes(text, bytes, MIN(length, room));
    if (length > room)
        text_add(text, CUT_MARK);
}

struct open_request *exchange_new_request(struct exchange *exchange)
{
    struct open_request *open = exchange->spare ? exchange->spare : calloc(1, sizeof(*open));
    exchange->spare = NULL;
    if (!open) {
        exchange->summary.ran_out_of_memory = true;
        return NULL;
    }
    FOR_EACH_TEXT(text_clear, &open->request);
    *open = (struct open_request){.request = open->request};
    open->request.sent_at = 0;
    open->request.rows = -1;
    return open;
}

bool exchange_open(struct exchange *exchange, struct open_request *open, nanoseconds sent_at)
{
    struct app_request *request = &open->request;
    request->sent_at = sent_at;
    open->size = sizeof(*open) + request->text.capacity + request->shape.capacity +
                 request->parameters.capacity;
    *(exchange->last ? &exchange->last->next : &exchange->first) = open;
    exchange->last = open;
    exchange->count++;
    exchange->open_bytes += open->size;
    return exchange->open_bytes <= MAX_OPEN_REQUEST_BYTES;
}

static void free_request(struct open_request *open)
{
    if (open)
        FOR_EACH_TEXT(text_free, &open->request);
    free(open);
}

void exchange_report(struct exchange *exchange, struct open_request *open,
                     enum request_result result, nanoseconds answered_at)
{
    struct app_request *request = &open->request;
    request->result = result;
    // A server may answer before a request's last byte, and a capture's clock may go backwards.
    request->answered_at = MAX(answered_at, request->sent_at);
    exchange->summary.ran_out_of_memory |= request->text.failed || request->shape.failed;
    if (!open->is_hidden)
        exchange->handler(exchange->context, exchange->summary.protocol, request);
    free_request(exchange->spare);
    exchange->spare = open;
}

void exchange_report_first(struct exchange *exchange, enum request_result result,
                           nanoseconds answered_at)
{
    struct open_request *open = exchange->first;
    exchange->first = open->next;
    if (!exchange->first)
        exchange->last = NULL;
    exchange->count--;
    exchange->open_bytes -= open->size;
    exchange_report(exchange, open, result, answered_at);
}

void exchange_report_all(struct exchange *exchange, enum request_result result)
{
    while (exchange->first)
        exchange_report_first(exchange, result, 0);
}

void exchange_free(struct exchange *exchange)
{
    exchange_report_all(exchange, REQUEST_UNANSWERED);
    free_request(exchange->spare);
    exchange->spare = NULL;
}
