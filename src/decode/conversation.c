// Finds out which protocol a connection speaks, and passes its bytes to that decoder. Bytes that
// come before a decoder is sure are skipped.
#include "decode/protocol.h"

// After this many packets that no decoder knows, a connection counts as unknown. A capture may join
// in the middle of a large answer, so later packets are still tried.
#define PACKETS_UNTIL_UNKNOWN 4

static const struct {
    const char *word;
    const struct protocol_decoder *decoder;
} protocols[] = {
    [APP_POSTGRES] = {"postgres", &postgres_decoder},
    [APP_MYSQL] = {"mysql", &mysql_decoder},
    [APP_REDIS] = {"redis", &redis_decoder},
    [APP_HTTP] = {"http", &http_decoder},
    [APP_UNKNOWN] = {"unknown", NULL},
};

struct conversation {
    struct exchange exchange;
    const struct protocol_decoder *decoder; // NULL until the protocol is known
    void *state;
    bool has_start;
    bool has_sent[2];
    unsigned unknown_packets, tls_packets;
};

const char *app_protocol_word(enum app_protocol protocol)
{
    return protocols[protocol].word;
}

static void start_decoder(struct conversation *conversation, enum app_protocol protocol)
{
    const struct protocol_decoder *decoder = protocols[protocol].decoder;
    struct conversation_summary *summary = &conversation->exchange.summary;
    summary->protocol = protocol;
    conversation->state = decoder->create(&conversation->exchange, conversation->has_start);
    conversation->decoder = conversation->state ? decoder : NULL;
    summary->ran_out_of_memory |= !conversation->state;
}

struct conversation *conversation_new(enum app_protocol protocol, bool has_start,
                                      request_handler *handler, void *context)
{
    struct conversation *conversation = malloc(sizeof(*conversation));
    if (conversation)
        *conversation = (struct conversation){
            .exchange = {.summary.protocol = protocol, .handler = handler, .context = context},
            .has_start = has_start};
    return conversation;
}

static bool starts_tls_record(struct bytes bytes)
{
    const uint8_t *at = (const uint8_t *)bytes.data;
    return bytes.length >= 5 && at[0] >= 20 && at[0] <= 23 && at[1] == 3 && at[2] >= 1 &&
           at[2] <= 3 && at[3] <= 0x48;
}

static enum app_protocol protocol_of(enum side sender, struct bytes bytes, bool is_stream_start)
{
    for (enum app_protocol protocol = 0; protocol < APP_UNKNOWN; protocol++) {
        const struct protocol_decoder *decoder = protocols[protocol].decoder;
        if (decoder && decoder->recognises(sender, bytes, is_stream_start))
            return protocol;
    }
    return APP_UNKNOWN;
}

bool conversation_recognises(enum side sender, struct bytes bytes)
{
    return protocol_of(sender, bytes, false) != APP_UNKNOWN;
}

static void recognise(struct conversation *conversation, enum side sender, struct bytes bytes)
{
    enum app_protocol asked = conversation->exchange.summary.protocol;
    bool is_stream_start = conversation->has_start && !conversation->has_sent[sender];
    if (starts_tls_record(bytes)) {
        conversation->tls_packets++;
        if (is_stream_start)
            conversation->exchange.summary.opaque = OPAQUE_ENCRYPTED;
        return;
    }
    if (asked != APP_UNKNOWN) {
        start_decoder(conversation, asked);
        return;
    }
    enum app_protocol found = protocol_of(sender, bytes, is_stream_start);
    if (found != APP_UNKNOWN)
        start_decoder(conversation, found);
    else
        conversation->unknown_packets++;
}

void conversation_add(struct conversation *conversation, enum side sender, struct bytes bytes,
                      nanoseconds time)
{
    struct conversation_summary *summary = &conversation->exchange.summary;
    if (summary->opaque != OPAQUE_NO || bytes.length == 0)
        return;
    if (!conversation->decoder)
        recognise(conversation, sender, bytes);
    conversation->has_sent[sender] = true;
    if (conversation->decoder) {
        conversation->decoder->add(conversation->state, sender, bytes, time);
    } else if (summary->opaque == OPAQUE_NO) {
        summary->skipped[sender] += bytes.length;
        conversation->has_start = false;
    }
    if (summary->opaque != OPAQUE_NO)
        exchange_report_all(&conversation->exchange, REQUEST_UNPAIRED);
}

void conversation_add_gap(struct conversation *conversation, enum side sender, uint64_t length)
{
    if (!conversation->decoder)
        conversation->has_start = false;
    else if (conversation->exchange.summary.opaque == OPAQUE_NO)
        conversation->decoder->add_gap(conversation->state, sender, length);
}

struct conversation_summary conversation_summary(const struct conversation *conversation)
{
    struct conversation_summary summary = conversation->exchange.summary;
    if (conversation->decoder || summary.opaque != OPAQUE_NO)
        return summary;
    if (conversation->tls_packets)
        summary.opaque = OPAQUE_ENCRYPTED;
    else if (conversation->unknown_packets >= PACKETS_UNTIL_UNKNOWN)
        summary.opaque = OPAQUE_UNKNOWN;
    return summary;
}

struct conversation_summary conversation_end(struct conversation *conversation)
{
    if (conversation->decoder)
        conversation->decoder->destroy(conversation->state);
    exchange_free(&conversation->exchange);
    struct conversation_summary summary = conversation_summary(conversation);
    if (summary.opaque == OPAQUE_NO && !conversation->decoder && conversation->unknown_packets)
        summary.opaque = OPAQUE_UNKNOWN;
    free(conversation);
    return summary;
}
