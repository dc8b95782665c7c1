// What the files of the tls layer share.
#pragma once

#include <openssl/ssl.h>

#include "spliced/tls/session.h"
#include "tls/offload.h"
#include "tls/pacing.h"

#define TLS_MAX_RECORDS (TLS_MAX_PER_CALL / TLS_RECORD_SIZE)

// Records that the socket has not taken yet.
struct tls_backlog {
    struct text bytes;
    size_t sent;
    // The records from tls_write whose plaintext has not been counted as written yet.
    size_t first_record, record_count;
    struct {
        uint32_t end, plain_length;
    } records[TLS_MAX_RECORDS];
};

struct tls_input {
    enum {
        INPUT_HANDSHAKE,
        INPUT_OPEN,
        INPUT_ENDED,
        INPUT_FAILED,
    } state;
    int error; // a negative errno, once INPUT_FAILED
    bool has_had_data;
    size_t header_seen, body_left; // of the record that is arriving
    unsigned turn_records, handshake_records, control_messages;
    size_t turn_bytes;
    nanoseconds first_control_at;
    struct bytes unread; // during a call: what OpenSSL is to read
};

// Bytes from tls_give_back, which OpenSSL reads before the socket's.
struct given_back {
    size_t length, read;
    char bytes[];
};

struct tls_session {
    SSL *ssl;
    int fd;
    enum tls_step awaited; // the result of the handshake's last step
    struct pacing pacing;
    bool is_offloaded, allows_bare_fin, has_sent_only_tickets;
    struct offload offload;
    struct tls_input input;
    struct given_back *given_back; // or NULL
    enum {
        OUTPUT_OPEN,
        OUTPUT_OWES_NOTIFY,
        OUTPUT_OWES_FIN,
        OUTPUT_CLOSED,
    } output;
    struct tls_backlog *backlog;

    // During a call: where OpenSSL writes.
    uint8_t *outgoing;
    size_t outgoing_length;

    char *server_name;
    char *block_name; // from tls_settings
    struct tls_client *client;
    char *resume_key;
    uint8_t refusal_alert; // or 0
};

static inline enum side tls_peer_side(const struct tls_session *session)
{
    return SSL_is_server(session->ssl) ? SIDE_CLIENT : SIDE_SERVER;
}

// Takes over `ssl`, which may be NULL.
struct tls_session *tls_session_new(SSL *ssl, int fd);

// Resumption skips verification and issues a new ticket. Without this check, a peer could resume
// forever after its certificate has expired.
bool tls_peer_has_expired(SSL_SESSION *resumable);

// Call the first before the handshake. Call the second after it, to switch OpenSSL from the socket
// to our buffers. Both return 0 or -ENOMEM.
int tls_records_attach(struct tls_session *session);
int tls_records_begin(struct tls_session *session);
void tls_records_end(struct tls_session *session);

// This thread's buffer for records. tls_records_begin allocates it, and a session stays on that
// thread, so later calls cannot fail.
uint8_t *tls_scratch(void);

// Call the first before each step of the handshake, and the second after the last step.
void tls_input_begin_turn(struct tls_input *input);
void tls_input_open(struct tls_session *session);

// Supplies bytes to OpenSSL. Returns a count, 0 at the end, or a negative errno.
ssize_t tls_input_supply(struct tls_session *session, char *bytes, size_t max);

int tls_context_new(bool is_server, const struct tls_settings *settings, struct tls_loader *loader,
                    SSL_CTX **context, struct failure *failure);

int tls_load_identity(SSL_CTX *context, const struct tls_settings *settings,
                      struct tls_loader *loader, struct failure *failure);

// A NULL path means the system's CAs.
int tls_load_authorities(SSL_CTX *context, const char *path, struct tls_loader *loader,
                         struct failure *failure);

// Lists a certificate as in use, and warns about its dates. Returns 0 or -ENOMEM.
int tls_loader_note(struct tls_loader *loader, const char *path, const X509 *certificate);

// Clears this thread's OpenSSL error queue, and returns the text of its first error.
const char *tls_take_error(void);

// Sets up a client context for tls_refusal.
void tls_refusals_watch(SSL_CTX *context);

// Lets clients resume across reloads, with keys that last an hour.
void tls_tickets_install(SSL_CTX *context);
