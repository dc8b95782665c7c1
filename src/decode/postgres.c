// Passes the bytes of a PostgreSQL connection through the framers, and on as requests and answers.
#include "decode/postgres.h"

#define TLS_HANDSHAKE 22

static bool recognises(enum side sender, struct bytes bytes, bool is_stream_start)
{
    if (sender == SIDE_CLIENT && pg_is_startup(bytes))
        return true;
    return !is_stream_start && pg_find_boundary(sender, bytes) < bytes.length;
}

void pg_drop_open_requests(struct postgres *postgres)
{
    exchange_report_all(postgres->exchange, REQUEST_UNPAIRED);
    postgres->phase = PG_NORMAL;
    postgres->data_rows = 0;
}

static void lose_boundary(struct postgres *postgres, enum side sender)
{
    struct pg_framer *framer = &postgres->framers[sender];
    postgres->exchange->summary.skipped[sender] += framer->header_length;
    framer->header_length = 0;
    framer->state = PG_FRAMER_LOST;
    pg_drop_open_requests(postgres);
    pg_pairing_note_gap(&postgres->pairing);
    // The missing bytes may have given any name another statement.
    if (sender == SIDE_CLIENT) {
        pg_statements_clear(&postgres->statements);
        pg_statements_clear(&postgres->portals);
    }
}

static void *create(struct exchange *exchange, bool has_start)
{
    struct postgres *postgres = malloc(sizeof(*postgres));
    if (postgres)
        *postgres = (struct postgres){
            .exchange = exchange,
            .has_start = has_start,
            .framers = {{.sender = SIDE_CLIENT, .state = PG_FRAMER_STARTUP_HEADER},
                        {.sender = SIDE_SERVER, .state = PG_FRAMER_HEADER}}};
    return postgres;
}

static void start(struct postgres *postgres, enum side sender, struct bytes bytes)
{
    postgres->phase = PG_NORMAL;
    if (sender == SIDE_CLIENT && (pg_is_startup(bytes) || (postgres->has_start && !*bytes.data))) {
        postgres->has_start = true;
        return;
    }
    postgres->has_start = false;
    lose_boundary(postgres, SIDE_CLIENT);
    lose_boundary(postgres, SIDE_SERVER);
}

// Returns what follows the server's single byte. After an S, a capture from inside a proxy that
// ends TLS goes on in plain text.
static struct bytes negotiate(struct postgres *postgres, enum side sender, struct bytes bytes)
{
    char first = *bytes.data;
    bool is_reply = sender == SIDE_SERVER && postgres->phase == PG_ASKED_FOR_ENCRYPTION;
    if (first == (is_reply ? 'G' : TLS_HANDSHAKE))
        postgres->exchange->summary.opaque = OPAQUE_ENCRYPTED;
    postgres->phase = is_reply && first == 'S' ? PG_AGREED_ON_TLS : PG_NORMAL;
    size_t taken = is_reply && (first == 'S' || first == 'N');
    return (struct bytes){bytes.data + taken, bytes.length - taken};
}

static void add_messages(struct postgres *postgres, enum side sender, struct bytes bytes)
{
    struct pg_framer *framer = &postgres->framers[sender];
    struct conversation_summary *summary = &postgres->exchange->summary;
    while (summary->opaque == OPAQUE_NO) {
        struct pg_message message;
        enum pg_frame_result result = pg_framer_next(framer, &bytes, &message);
        summary->ran_out_of_memory |= framer->kept.failed;
        if (result == PG_FRAME_NEEDS_MORE)
            return;
        if (result == PG_FRAME_INVALID ||
            (sender == SIDE_CLIENT && !pg_add_request(postgres, &message))) {
            summary->skipped[sender] +=
                bytes.length + (result == PG_FRAME_MESSAGE ? message.body.length : 0);
            lose_boundary(postgres, sender);
            return;
        }
        if (sender == SIDE_SERVER && !pg_add_answer(postgres, &message)) {
            pg_drop_open_requests(postgres);
            pg_pairing_note_misfit(&postgres->pairing);
        }
    }
}

static void add(void *state, enum side sender, struct bytes bytes, nanoseconds time)
{
    struct postgres *postgres = state;
    postgres->time = time;
    if (postgres->phase == PG_NOTHING_SEEN)
        start(postgres, sender, bytes);
    if (postgres->phase == PG_ASKED_FOR_ENCRYPTION || postgres->phase == PG_AGREED_ON_TLS)
        bytes = negotiate(postgres, sender, bytes);
    if (postgres->framers[sender].state == PG_FRAMER_LOST) {
        size_t skipped = pg_find_boundary(sender, bytes);
        postgres->exchange->summary.skipped[sender] += skipped;
        if (skipped == bytes.length)
            return;
        bytes = (struct bytes){bytes.data + skipped, bytes.length - skipped};
        postgres->framers[sender].state = PG_FRAMER_HEADER;
        // Either side's skipped bytes may have changed what is owed.
        if (sender == SIDE_SERVER)
            postgres->pairing.owed = MIN(postgres->pairing.owed, 1);
        else
            pg_pairing_note_gap(&postgres->pairing);
    }
    add_messages(postgres, sender, bytes);
}

static void add_gap(void *state, enum side sender, uint64_t length)
{
    struct postgres *postgres = state;
    if (postgres->phase == PG_NOTHING_SEEN)
        postgres->has_start = false;
    else if (pg_framer_add_gap(&postgres->framers[sender], length))
        add_messages(postgres, sender, (struct bytes){"", 0});
    else
        lose_boundary(postgres, sender);
}

static void destroy(void *state)
{
    struct postgres *postgres = state;
    if (postgres->pairing.state != PG_PAIRING_SURE)
        pg_drop_open_requests(postgres);
    text_free(&postgres->framers[SIDE_CLIENT].kept);
    text_free(&postgres->framers[SIDE_SERVER].kept);
    pg_statements_clear(&postgres->statements);
    pg_statements_clear(&postgres->portals);
    free(postgres);
}

const struct protocol_decoder postgres_decoder = {recognises, create, add, add_gap, destroy};
