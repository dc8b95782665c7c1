// The BIO through which OpenSSL reads and writes memory, and the sending side of a session.
#include "tls/state.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>

#include "spliced/base/socket.h"

// Room for the records' overhead, even if the client has asked for the smallest fragments.
#define SCRATCH_SIZE (TLS_MAX_PER_CALL + TLS_MAX_PER_CALL / 8)
// A peer that keeps causing replies and never reads them is disconnected.
#define MAX_BACKLOG (2 * SCRATCH_SIZE)
// BIO_CTRL_SET_KTLS_SEND, which bio.h lists but does not define. Its number is 0 for a receiving
// key.
#define CONTROL_SET_KERNEL_KEY 72

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_key;
static BIO_METHOD *memory_method;

static void free_backlog(struct tls_session *session)
{
    if (session->backlog)
        text_free(&session->backlog->bytes);
    free(session->backlog);
    session->backlog = NULL;
}

static int add_to_backlog(struct tls_session *session, const void *bytes, size_t length)
{
    if (!session->backlog && !(session->backlog = calloc(1, sizeof(*session->backlog))))
        return -ENOMEM;
    text_add_bytes(&session->backlog->bytes, bytes, length);
    const struct text *all = &session->backlog->bytes;
    return all->failed || all->length > MAX_BACKLOG ? -ENOMEM : 0;
}

static int on_bio_write(BIO *bio, const char *bytes, size_t length, size_t *written)
{
    struct tls_session *session = BIO_get_data(bio);
    *written = length;
    // The kernel cannot change its key, so drop the record that announces OpenSSL's new key.
    if (session->is_offloaded)
        return 1;
    if (!session->outgoing)
        return add_to_backlog(session, bytes, length) == 0;
    if (length > SCRATCH_SIZE - session->outgoing_length)
        return 0;
    memcpy(session->outgoing + session->outgoing_length, bytes, length);
    session->outgoing_length += length;
    return 1;
}

static int on_bio_read(BIO *bio, char *bytes, size_t max, size_t *length)
{
    ssize_t supplied = tls_input_supply(BIO_get_data(bio), bytes, max);
    BIO_clear_retry_flags(bio);
    if (supplied < 0 && error_is_transient((int)supplied))
        BIO_set_retry_read(bio);
    *length = (size_t)MAX(supplied, 0);
    return supplied > 0;
}

static long on_bio_control(BIO *bio, int command, long number, UNUSED void *pointer)
{
    // Once the kernel sends, OpenSSL 3.5 fails the session unless its next sending key is taken
    // too. So accept that key and ignore it, as on_bio_write ignores the record that announces it.
    if (command == CONTROL_SET_KERNEL_KEY)
        return number != 0 && ((const struct tls_session *)BIO_get_data(bio))->is_offloaded;
    return command == BIO_CTRL_FLUSH;
}

static void set_up(void)
{
    if (pthread_key_create(&scratch_key, free) != 0)
        return;
    memory_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "spliced");
    if (!memory_method)
        return;
    BIO_meth_set_write_ex(memory_method, on_bio_write);
    BIO_meth_set_read_ex(memory_method, on_bio_read);
    BIO_meth_set_ctrl(memory_method, on_bio_control);
}

uint8_t *tls_scratch(void)
{
    uint8_t *buffer = pthread_getspecific(scratch_key);
    if (buffer || !(buffer = malloc(SCRATCH_SIZE)) || pthread_setspecific(scratch_key, buffer) == 0)
        return buffer;
    free(buffer);
    return NULL;
}

static int use_memory(struct tls_session *session, void (*set_bio)(SSL *, BIO *))
{
    BIO *bio = BIO_new(memory_method);
    if (!bio)
        return -ENOMEM;
    BIO_set_data(bio, session);
    BIO_set_init(bio, 1);
    set_bio(session->ssl, bio);
    return 0;
}

// OpenSSL hands a key to the kernel only through a socket's BIO, and only the writing side gets
// one. A kernel that decrypted would fail on the peer's next key update.
int tls_records_attach(struct tls_session *session)
{
    pthread_once(&once, set_up);
    if (!memory_method || !SSL_set_wfd(session->ssl, session->fd))
        return -ENOMEM;
    return use_memory(session, SSL_set0_rbio);
}

int tls_records_begin(struct tls_session *session)
{
    tls_input_open(session);
    session->is_offloaded = BIO_get_ktls_send(SSL_get_wbio(session->ssl));
    if (session->is_offloaded)
        offload_begin(&session->offload, session->fd);
    bool writes_to_socket = session->is_offloaded && SSL_version(session->ssl) < TLS1_3_VERSION;
    if (!tls_scratch())
        return -ENOMEM;
    return writes_to_socket ? 0 : use_memory(session, SSL_set0_wbio);
}

void tls_records_end(struct tls_session *session)
{
    free_backlog(session);
}

static int send_backlog(struct tls_session *session)
{
    struct tls_backlog *backlog = session->backlog;
    if (backlog->sent == backlog->bytes.length)
        return 0;
    ssize_t sent = send(session->fd, backlog->bytes.data + backlog->sent,
                        backlog->bytes.length - backlog->sent, MSG_NOSIGNAL);
    backlog->sent += (size_t)MAX(sent, 0);
    return sent < 0 && !error_is_transient(-errno) ? -errno : 0;
}

// Plain bytes count as written once the socket has taken their whole record.
static size_t count_sent_records(struct tls_session *session)
{
    struct tls_backlog *backlog = session->backlog;
    size_t plain = 0;
    while (backlog->first_record < backlog->record_count &&
           backlog->records[backlog->first_record].end <= backlog->sent)
        plain += backlog->records[backlog->first_record++].plain_length;
    if (backlog->sent == backlog->bytes.length)
        free_backlog(session);
    return plain;
}

static ssize_t encrypt_and_send(struct tls_session *session, const uint8_t *bytes, size_t length)
{
    struct tls_backlog batch = {0};
    bool is_whole = true;
    session->outgoing = tls_scratch();
    session->outgoing_length = 0;
    for (size_t done = 0, piece = 0; done < length && is_whole; done += piece) {
        is_whole =
            SSL_write_ex(session->ssl, bytes + done, MIN(length - done, TLS_RECORD_SIZE), &piece);
        batch.records[batch.record_count].end = (uint32_t)session->outgoing_length;
        batch.records[batch.record_count++].plain_length = (uint32_t)piece;
    }
    session->outgoing = NULL;
    if (!is_whole) {
        ERR_clear_error();
        return session->input.state == INPUT_FAILED ? session->input.error : -ENOMEM;
    }
    ssize_t sent = send(session->fd, tls_scratch(), session->outgoing_length, MSG_NOSIGNAL);
    if (sent == (ssize_t)session->outgoing_length)
        return (ssize_t)length;
    if (sent < 0 && !error_is_transient(-errno))
        return -errno;
    if (add_to_backlog(session, tls_scratch(), session->outgoing_length) < 0)
        return -ENOMEM;
    batch.bytes = session->backlog->bytes;
    batch.sent = (size_t)MAX(sent, 0);
    *session->backlog = batch;
    size_t plain = count_sent_records(session);
    return plain ? (ssize_t)plain : -EAGAIN;
}

void tls_note_direct_write(struct tls_session *session, size_t length)
{
    session->offload.plain += length;
    session->has_sent_only_tickets = false;
}

bool tls_kernel_holds_records(const struct tls_session *session)
{
    return session->is_offloaded && offload_holds_records(&session->offload, session->fd);
}

ssize_t tls_write(struct tls_session *session, const void *bytes, size_t length)
{
    session->has_sent_only_tickets = false;
    if (session->is_offloaded) {
        ssize_t sent = count_or_errno(send(session->fd, bytes, length, MSG_NOSIGNAL));
        tls_note_direct_write(session, (size_t)MAX(sent, 0));
        return sent;
    }
    if (session->backlog) {
        int error = send_backlog(session);
        size_t plain = error ? 0 : count_sent_records(session);
        if (plain)
            return (ssize_t)plain;
        if (session->backlog)
            return error ? error : -EAGAIN;
    }
    return encrypt_and_send(session, bytes, MIN(length, TLS_MAX_PER_CALL));
}

static int send_notify_by_kernel(struct tls_session *session)
{
    int error = offload_send_notify(&session->offload, session->fd);
    if (error)
        return error_is_transient(error) ? 0 : error;
    // Otherwise OpenSSL would treat the session as broken, and not let it be resumed.
    SSL_set_shutdown(session->ssl, SSL_get_shutdown(session->ssl) | SSL_SENT_SHUTDOWN);
    session->output = OUTPUT_OWES_FIN;
    return 0;
}

static int send_notify(struct tls_session *session)
{
    errno = 0;
    int result = SSL_shutdown(session->ssl);
    int error = -errno;
    int kind = result < 0 ? SSL_get_error(session->ssl, result) : SSL_ERROR_NONE;
    ERR_clear_error();
    if (kind == SSL_ERROR_NONE)
        session->output = OUTPUT_OWES_FIN;
    if (kind == SSL_ERROR_NONE || kind == SSL_ERROR_WANT_WRITE)
        return 0;
    return (kind == SSL_ERROR_SYSCALL && error) || error == -ENOMEM ? error : -ECONNRESET;
}

static int flush(struct tls_session *session)
{
    if (session->output == OUTPUT_OWES_NOTIFY) {
        int error = session->is_offloaded ? send_notify_by_kernel(session) : send_notify(session);
        if (error)
            return error;
    }
    int error = session->backlog ? send_backlog(session) : 0;
    if (error)
        return error;
    if (session->backlog)
        count_sent_records(session);
    if (session->output != OUTPUT_OWES_FIN || session->backlog)
        return 0;
    if (tls_kernel_holds_records(session)) {
        // From now on the socket is writable only when TCP has sent all that it has.
        socket_set(session->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
        return 0;
    }
    session->output = OUTPUT_CLOSED;
    if (shutdown(session->fd, SHUT_WR) == 0)
        return 0;
    return error_is_our_shortage(-errno) ? -errno : -ECONNRESET;
}

int tls_flush(struct tls_session *session)
{
    bool was_closing = session->output != OUTPUT_OPEN;
    int error = flush(session);
    if (error) {
        session->output = OUTPUT_CLOSED;
        free_backlog(session);
    }
    // A peer that has ended its stream need not wait for our close_notify.
    bool has_read_end = session->input.state == INPUT_ENDED;
    return was_closing && has_read_end && !error_is_our_shortage(error) ? 0 : error;
}

int tls_close_output(struct tls_session *session)
{
    session->output = OUTPUT_OWES_NOTIFY;
    return tls_flush(session);
}

bool tls_wants_flush(const struct tls_session *session)
{
    return session->backlog || session->output == OUTPUT_OWES_NOTIFY ||
           session->output == OUTPUT_OWES_FIN;
}
