// Replaces this layer in a build without OpenSSL. No conf that needs it loads, so neither a
// session nor a QUIC reader ever exists.
#include "spliced/tls/session.h"

#include <errno.h>

#include "spliced/base/log.h"
#include "spliced/tls/login_crypto.h"
#include "spliced/tls/quic.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

struct tls_server {
    char unused;
};

static int refuse(struct failure *failure)
{
    return failure_set(failure, -ENOTSUP,
                       "this spliced was built without TLS; build it with OpenSSL 3 and "
                       "-Dtls=enabled");
}

void tls_tickets_codec(struct state_codec *codec)
{
}

struct tls_server *tls_server_new(void)
{
    static struct tls_server none;
    return &none;
}

int tls_server_add(struct tls_server *server, const struct tls_settings *settings,
                   struct tls_loader *loader, struct failure *failure)
{
    return refuse(failure);
}

int tls_client_new(const struct tls_settings *settings, struct tls_loader *loader,
                   struct tls_client **client, struct failure *failure)
{
    return refuse(failure);
}

struct tls_client *tls_client_hold(struct tls_client *client)
{
    return client;
}

bool tls_kernel_is_able(void)
{
    return false;
}

bool tls_clients_are_waiting(void)
{
    return false;
}

int quic_prepare(struct failure *failure)
{
    return refuse(failure);
}

int login_crypto_prepare(struct failure *failure)
{
    return failure_set(failure, -ENOTSUP,
                       "this check's password= needs OpenSSL, and this spliced was built without "
                       "it; build it with OpenSSL 3 and -Dtls=enabled");
}

// Loading a conf cannot tell that a socket from systemd will be UDP.
struct quic_reader *quic_reader_new(void)
{
    static struct log_limit limit;
    struct failure failure;
    refuse(&failure);
    log_limited(&limit, LOG_LEVEL_ERROR, "cannot read the names that QUIC clients ask for: %s",
                failure.message);
    return NULL;
}

// clang-format off
void quic_reader_free(struct quic_reader *reader) {}
void tls_loader_free(struct tls_loader *loader) {}
void tls_certificates_free(struct tls_certificates *certificates) {}
void tls_server_free(struct tls_server *server) {}
void tls_client_drop(struct tls_client *client) {}
void tls_session_free(struct tls_session *session) {}

#define NEVER_CALLED { abort(); }
const char *tls_server_lost_name(const struct tls_server *server) NEVER_CALLED
const struct map *tls_server_patterns(const struct tls_server *server) NEVER_CALLED
bool tls_server_verifies(const struct tls_server *server, const char *pattern) NEVER_CALLED
struct tls_session *tls_accept(const struct tls_server *server, int fd) NEVER_CALLED
struct tls_session *tls_connect(struct tls_client *client, const struct tls_peer *peer,
                                int fd) NEVER_CALLED
enum tls_step tls_handshake(struct tls_session *session, struct failure *failure) NEVER_CALLED
nanoseconds tls_take_delay(struct tls_session *session) NEVER_CALLED
const char *tls_server_name(const struct tls_session *session) NEVER_CALLED
struct bytes tls_protocol(const struct tls_session *session) NEVER_CALLED
bool tls_was_resumed(const struct tls_session *session) NEVER_CALLED
int tls_give_back(struct tls_session *session, struct bytes taken) NEVER_CALLED
void tls_describe_client(const struct tls_session *session, struct proxy_tls *client) NEVER_CALLED
bool tls_may_yet_refuse(const struct tls_session *session) NEVER_CALLED
const char *tls_refusal(const struct tls_session *session) NEVER_CALLED
bool tls_is_offloaded(const struct tls_session *session) NEVER_CALLED
void tls_note_direct_write(struct tls_session *session, size_t length) NEVER_CALLED
bool tls_kernel_holds_records(const struct tls_session *session) NEVER_CALLED
ssize_t tls_read(struct tls_session *session, uint8_t *out, size_t max) NEVER_CALLED
bool tls_read_is_over(const struct tls_session *session) NEVER_CALLED
ssize_t tls_write(struct tls_session *session, const void *bytes, size_t length) NEVER_CALLED
int tls_close_output(struct tls_session *session) NEVER_CALLED
bool tls_wants_flush(const struct tls_session *session) NEVER_CALLED
int tls_flush(struct tls_session *session) NEVER_CALLED
enum hello_progress quic_reader_add(struct quic_reader *reader, struct bytes datagram) NEVER_CALLED
const struct hello *quic_reader_hello(const struct quic_reader *reader) NEVER_CALLED
size_t quic_reader_size(const struct quic_reader *reader) NEVER_CALLED
bool login_digest(enum login_digest kind, struct bytes first, struct bytes second,
                  char *out) NEVER_CALLED
bool login_hmac(const char key[SHA256_SIZE], struct bytes message,
                char out[SHA256_SIZE]) NEVER_CALLED
bool login_derive_key(struct bytes password, struct bytes salt, unsigned iterations,
                      char out[SHA256_SIZE]) NEVER_CALLED
bool login_encrypt(struct bytes public_key, struct bytes message, struct text *out) NEVER_CALLED
void login_base64_encode(struct bytes bytes, struct text *out) NEVER_CALLED
bool login_base64_decode(struct bytes base64, struct text *out) NEVER_CALLED
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
