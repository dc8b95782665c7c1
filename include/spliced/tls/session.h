// One TLS connection on a non-blocking socket, which the caller owns and watches.
//
// After the handshake, one system call moves many records. A read leaves no decrypted bytes inside
// the session, so the socket's readiness tells when to read again.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/base/text.h"
#include "spliced/tls/context.h"
#include "spliced/wire/proxy_header.h"
#include "spliced/wire/server_name.h"

#define TLS_RECORD_SIZE (16 * KIB)
#define TLS_MAX_PER_CALL (256 * KIB)

struct tls_session;

// The server that a client session connects to.
struct tls_peer {
    const char *name;       // a host name or an IP: what the certificate must be for
    const char *resume_key; // tells servers apart; NULL never resumes
    struct bytes alpn;      // the one protocol to offer; if empty, those of the settings
};

// These return NULL when out of memory. The server must live until the handshake has ended.
struct tls_session *tls_accept(const struct tls_server *server, int fd);
struct tls_session *tls_connect(struct tls_client *client, const struct tls_peer *peer, int fd);
void tls_session_free(struct tls_session *session); // takes NULL

// Before the handshake: copies bytes that the caller has read from the socket, which begin at
// the stream's start. Returns 0 or -ENOMEM.
int tls_give_back(struct tls_session *session, struct bytes taken);

enum tls_step {
    TLS_DONE,
    TLS_WANTS_READ,
    TLS_WANTS_WRITE,
    TLS_PEER_LEFT, // closed or reset
    TLS_FAILED,
    TLS_NO_MEMORY,
};

// Sets `failure` if it returns one of the last three. It may ask to wait although the socket is
// ready, so that the thread's other work can run.
enum tls_step tls_handshake(struct tls_session *session, struct failure *failure);

// How long we have delayed the handshake since the last call. A timeout should not count this.
nanoseconds tls_take_delay(struct tls_session *session);

// Whether this thread is behind with its clients' handshakes.
bool tls_clients_are_waiting(void);

// The name that the client asked for (SNI), and the agreed protocol (ALPN). Either may be empty.
const char *tls_server_name(const struct tls_session *session);
struct bytes tls_protocol(const struct tls_session *session);
bool tls_was_resumed(const struct tls_session *session);

// For an accepted session, after the handshake.
void tls_describe_client(const struct tls_session *session, struct proxy_tls *client);

// For client sessions. Under TLS 1.3, a server that asked for our certificate may refuse it after
// the handshake. Once tls_read has failed for that reason, tls_refusal returns the server's alert
// in words. Otherwise it returns NULL.
bool tls_may_yet_refuse(const struct tls_session *session);
const char *tls_refusal(const struct tls_session *session);

// Whether the kernel encrypts, so that send, splice and sendfile may write plaintext to the socket.
bool tls_is_offloaded(const struct tls_session *session);

// The caller must report all bytes that it writes to the socket in that way.
void tls_note_direct_write(struct tls_session *session, size_t length);

// Whether the kernel has records that TCP has not taken yet. A close would lose them.
bool tls_kernel_holds_records(const struct tls_session *session);

// Returns a count, 0 after close_notify, or a negative errno. An end without close_notify is
// -ECONNRESET unless the settings allow it. `out` needs room for `max` + TLS_RECORD_SIZE bytes.
ssize_t tls_read(struct tls_session *session, uint8_t *out, size_t max);

// Whether the next tls_read returns the end or an error. No socket event announces that.
bool tls_read_is_over(const struct tls_session *session);

// Returns a count or a negative errno. Bytes that were not counted must be offered again,
// unchanged.
ssize_t tls_write(struct tls_session *session, const void *bytes, size_t length);

// Sends close_notify and then FIN. These two return 0 or a negative errno.
int tls_close_output(struct tls_session *session);

// Whether the session has output to send. If so, call tls_flush when the socket is writable.
bool tls_wants_flush(const struct tls_session *session);
int tls_flush(struct tls_session *session);
