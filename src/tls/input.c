// The receiving side of a session. OpenSSL's cost depends on the number of records, so each turn
// may read only so many. The rest stays in the socket, which therefore stays readable.
#include "tls/state.h"

#include <errno.h>
#include <openssl/err.h>

#include "spliced/base/log.h"
#include "spliced/base/socket.h"

#define HEADER_SIZE 5
#define HEADER_LENGTH_AT 3

#define HANDSHAKE_RECORDS_PER_TURN 32
#define HANDSHAKE_BYTES_PER_TURN (64 * KIB)

// This much is read without a peek: one full record, or several hundred of the smallest.
#define FIRST_READ (TLS_RECORD_SIZE + KIB)
#define RECORDS_PER_TURN 256
// Key updates and tickets cost far more than data. A peer may send this many within one second,
// unless data comes between them.
#define MAX_CONTROL_MESSAGES 128

static bool is_between_records(const struct tls_input *input)
{
    return input->header_seen == 0;
}

// Tracks record boundaries through these bytes, and stops before the record that would exceed
// `max_records` in this turn. Returns the number of bytes before that point.
static size_t follow_records(struct tls_input *input, const uint8_t *bytes, size_t length,
                             unsigned max_records)
{
    size_t at = 0;
    while (at < length && (!is_between_records(input) || input->turn_records < max_records)) {
        input->turn_records += is_between_records(input);
        if (input->header_seen < HEADER_SIZE) {
            if (input->header_seen++ >= HEADER_LENGTH_AT)
                input->body_left = input->body_left << 8 | bytes[at];
            at++;
        } else {
            size_t taken = MIN(input->body_left, length - at);
            input->body_left -= taken;
            at += taken;
        }
        if (input->header_seen == HEADER_SIZE && input->body_left == 0)
            input->header_seen = 0;
    }
    return at;
}

void tls_input_begin_turn(struct tls_input *input)
{
    input->handshake_records += input->turn_records;
    input->turn_records = 0;
    input->turn_bytes = 0;
}

int tls_give_back(struct tls_session *session, struct bytes taken)
{
    if (taken.length == 0)
        return 0;
    struct given_back *given = session->given_back = malloc(sizeof(*given) + taken.length);
    if (!given)
        return -ENOMEM;
    *given = (struct given_back){.length = taken.length};
    memcpy(given->bytes, taken.data, taken.length);
    return 0;
}

static ssize_t read_given_back(struct tls_session *session, char *bytes, size_t max)
{
    struct given_back *given = session->given_back;
    size_t length = MIN(max, given->length - given->read);
    memcpy(bytes, given->bytes + given->read, length);
    given->read += length;
    if (given->read == given->length) {
        free(given);
        session->given_back = NULL;
    }
    return (ssize_t)length;
}

// OpenSSL asks for one header or one body at a time, so nothing past the handshake is taken.
static ssize_t read_handshake(struct tls_session *session, char *bytes, size_t max)
{
    struct tls_input *input = &session->input;
    if (is_between_records(input) && (input->turn_records >= HANDSHAKE_RECORDS_PER_TURN ||
                                      input->turn_bytes >= HANDSHAKE_BYTES_PER_TURN))
        return -EAGAIN;
    errno = 0;
    ssize_t length = session->given_back ? read_given_back(session, bytes, max)
                                         : count_or_errno(recv(session->fd, bytes, max, 0));
    if (length > 0)
        input->turn_bytes +=
            follow_records(input, (const uint8_t *)bytes, (size_t)length, UINT_MAX);
    return length;
}

ssize_t tls_input_supply(struct tls_session *session, char *bytes, size_t max)
{
    struct bytes *unread = &session->input.unread;
    if (session->input.state == INPUT_HANDSHAKE)
        return read_handshake(session, bytes, max);
    size_t length = MIN(max, unread->length);
    if (length == 0 || session->input.control_messages > MAX_CONTROL_MESSAGES)
        return -EAGAIN;
    memcpy(bytes, unread->data, length);
    *unread = (struct bytes){unread->data + length, unread->length - length};
    return (ssize_t)length;
}

static void on_message(int is_sent, UNUSED int version, int type, UNUSED const void *bytes,
                       UNUSED size_t length, UNUSED SSL *ssl, void *argument)
{
    struct tls_input *input = argument;
    if (is_sent || type != SSL3_RT_HANDSHAKE || input->control_messages > MAX_CONTROL_MESSAGES)
        return;
    nanoseconds now = clock_now();
    if (input->control_messages == 0 || now - input->first_control_at > SECOND) {
        input->control_messages = 0;
        input->first_control_at = now;
    }
    input->control_messages++;
}

void tls_input_open(struct tls_session *session)
{
    session->input = (struct tls_input){.state = INPUT_OPEN};
    SSL_set_msg_callback(session->ssl, on_message);
    SSL_set_msg_callback_arg(session->ssl, &session->input);
}

static void fail(struct tls_session *session, int error)
{
    session->input.state = INPUT_FAILED;
    session->input.error = error;
}

// Under TLS 1.3 a server's refusal of our certificate comes only now.
static void fail_protocol(struct tls_session *session, const char *reason)
{
    static struct log_limit client_log, server_log;
    if (SSL_is_server(session->ssl))
        log_limited(&client_log, LOG_LEVEL_INFO, "TLS with a client failed: %s", reason);
    else
        log_limited(&server_log, LOG_LEVEL_WARN, "TLS with server %s failed: %s",
                    session->server_name, reason);
    fail(session, -ECONNRESET);
}

static void note_fin(struct tls_session *session)
{
    static struct log_limit hint_logs[2];
    enum side peer = tls_peer_side(session);
    bool is_whole = is_between_records(&session->input);
    if (is_whole && session->allows_bare_fin) {
        session->input.state = INPUT_ENDED;
        return;
    }
    if (is_whole && session->block_name)
        log_limited(&hint_logs[peer], LOG_LEVEL_INFO,
                    "%s %s: a %s closed without a TLS close_notify, which counts as a reset; if "
                    "that is its habit, add close-notify=optional to the \"tls\" line",
                    peer == SIDE_CLIENT ? "listen" : "upstream", session->block_name,
                    side_word(peer));
    fail(session, -ECONNRESET);
}

// A client that closes without reading our tickets sends a reset, and drops its unsent bytes.
static void note_socket_error(struct tls_session *session, int error)
{
    static struct log_limit hint_log;
    if (error == -ECONNRESET && session->has_sent_only_tickets && session->input.has_had_data)
        log_limited(&hint_log, LOG_LEVEL_INFO,
                    "listen %s: a TLS 1.3 client that only wrote has reset, and its last bytes may "
                    "be lost; if it never reads, add tickets=off to the \"tls\" line",
                    session->block_name);
    fail(session, error);
}

static void note_read_stop(struct tls_session *session)
{
    int kind = SSL_get_error(session->ssl, 0);
    if (kind == SSL_ERROR_ZERO_RETURN)
        session->input.state = INPUT_ENDED;
    else if (kind == SSL_ERROR_SSL)
        fail_protocol(session, tls_take_error());
    else if (session->input.control_messages > MAX_CONTROL_MESSAGES)
        fail_protocol(session, "it sent too many key updates, tickets or other such messages");
    else if (kind != SSL_ERROR_WANT_READ && kind != SSL_ERROR_WANT_WRITE)
        fail(session, -ECONNRESET);
    if (kind != SSL_ERROR_WANT_READ)
        ERR_clear_error();
}

// Each SSL_read has room for a whole record, so OpenSSL never keeps part of one back.
static size_t decrypt(struct tls_session *session, struct bytes records, uint8_t *out, size_t room)
{
    struct tls_input *input = &session->input;
    size_t total = 0;
    for (input->unread = records; input->unread.length > 0;) {
        size_t length;
        if (!SSL_read_ex(session->ssl, out + total, room - total, &length)) {
            note_read_stop(session);
            break;
        }
        total += length;
    }
    input->unread.length = 0;
    if (total > 0) {
        input->has_had_data = true;
        input->control_messages = 0;
    }
    return total;
}

// Peeks at the remaining input, and consumes as many records as the turn allows. Returns their
// length. The socket reports an error only once, so the error is stored in `error`.
static size_t receive_more(struct tls_session *session, uint8_t *buffer, size_t max, int *error)
{
    ssize_t seen = recv(session->fd, buffer, max, MSG_PEEK);
    if (seen < 0 && !error_is_transient(-errno))
        *error = -errno;
    size_t length = follow_records(&session->input, buffer, (size_t)MAX(seen, 0), RECORDS_PER_TURN);
    for (size_t done = 0; done < length && !*error;) {
        // With this flag, TCP does not copy them again.
        ssize_t taken = recv(session->fd, buffer + done, length - done, MSG_TRUNC);
        if (taken == 0 || (taken < 0 && errno != EINTR))
            *error = taken ? -errno : -ECONNRESET;
        done += (size_t)MAX(taken, 0);
    }
    return length;
}

static size_t read_records(struct tls_session *session, uint8_t *out, size_t max)
{
    struct tls_input *input = &session->input;
    uint8_t *buffer = tls_scratch();
    ssize_t first = recv(session->fd, buffer, MIN(max, FIRST_READ), 0);
    if (first == 0)
        note_fin(session);
    else if (first < 0 && !error_is_transient(-errno))
        note_socket_error(session, -errno);
    if (first <= 0)
        return 0;
    input->turn_records = 0;
    size_t length = follow_records(input, buffer, (size_t)first, UINT_MAX);
    int error = 0;
    if (length == FIRST_READ && max > length && input->turn_records < RECORDS_PER_TURN)
        length += receive_more(session, buffer + length, max - length, &error);
    size_t plain =
        decrypt(session, (struct bytes){(const char *)buffer, length}, out, max + TLS_RECORD_SIZE);
    if (error && input->state == INPUT_OPEN)
        note_socket_error(session, error);
    return plain;
}

ssize_t tls_read(struct tls_session *session, uint8_t *out, size_t max)
{
    const struct tls_input *input = &session->input;
    size_t length =
        input->state == INPUT_OPEN ? read_records(session, out, MIN(max, TLS_MAX_PER_CALL)) : 0;
    if (length > 0 || input->state == INPUT_ENDED)
        return (ssize_t)length;
    return input->state == INPUT_FAILED ? input->error : -EAGAIN;
}

bool tls_read_is_over(const struct tls_session *session)
{
    return session->input.state == INPUT_ENDED || session->input.state == INPUT_FAILED;
}
