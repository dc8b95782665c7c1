// One TLS connection on a non-blocking socket, which the caller owns and watches.
//
// After the handshake, records are gathered so that many take one system call, and a read leaves
// no plain text behind: the socket's readiness alone tells when to call again.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/text.h"
#include "spliced/tls/context.h"
#include "spliced/wire/server_name.h"

#define TLS_RECORD_SIZE (16 * KIB)
#define TLS_MAX_PER_CALL (256 * KIB)

struct tls_session;

// Whom a client session is for.
struct tls_peer {
    const char *name;       // a host name or an IP: what the certificate must be for
    const char *resume_key; // tells servers apart; NULL never resumes
    struct bytes alpn;      // the one protocol to offer; if empty, those of the settings
};

// These return NULL when out of memory. The server must live until the handshake has ended.
struct tls_session *tls_accept(const struct tls_server *server, int fd);
struct tls_session *tls_connect(struct tls_client *client, const struct tls_peer *peer, int fd);
void tls_session_free(struct tls_session *session); // takes NULL

enum tls_step {
    TLS_DONE,
    TLS_WANTS_READ,
    TLS_WANTS_WRITE,
    TLS_PEER_LEFT, // closed or reset
    TLS_FAILED,
    TLS_NO_MEMORY,
};

// Says why, if it returns one of the last three. It may leave a ready socket for a later call, so
// that the thread's other work goes on.
enum tls_step tls_handshake(struct tls_session *session, struct failure *failure);

// How long the handshake has waited for us since the last call, which is not the peer's fault.
nanoseconds tls_take_delay(struct tls_session *session);

// Whether this thread is behind with its clients' handshakes.
bool tls_clients_are_waiting(void);

// What the client asked for, on the accepting side; and what was agreed, which may be empty.
const char *tls_server_name(const struct tls_session *session);
struct bytes tls_protocol(const struct tls_session *session);
bool tls_was_resumed(const struct tls_session *session);

// On the connecting side. Under TLS 1.3, a server that asked for our certificate may refuse it
// after the handshake. Once tls_read has failed for that, the second gives the server's reason;
// else NULL.
bool tls_may_yet_refuse(const struct tls_session *session);
const char *tls_refusal(const struct tls_session *session);

// Whether the kernel encrypts, so that plain bytes may be sent, spliced or sendfiled to the socket.
bool tls_is_offloaded(const struct tls_session *session);

// The caller must tell of the bytes that it so passes to the socket itself.
void tls_note_direct_write(struct tls_session *session, size_t length);

// Whether the kernel has records that TCP has yet to take, and that a close would cut off.
bool tls_kernel_holds_records(const struct tls_session *session);

// Returns a count, 0 after close_notify, or a negative errno. An end without close_notify is
// -ECONNRESET unless the settings allow it. `out` needs room for `max` + TLS_RECORD_SIZE bytes.
ssize_t tls_read(struct tls_session *session, uint8_t *out, size_t max);

// Whether the next tls_read reports the end or an error, with no event to announce it.
bool tls_read_is_over(const struct tls_session *session);

// Returns a count or a negative errno. Bytes that were not counted must be offered again,
// unchanged.
ssize_t tls_write(struct tls_session *session, const void *bytes, size_t length);

// Sends close_notify and then FIN. These two return 0 or a negative errno.
int tls_close_output(struct tls_session *session);

// Whether output of the session's own waits for the socket, to be sent by tls_flush.
bool tls_wants_flush(const struct tls_session *session);
int tls_flush(struct tls_session *session);
