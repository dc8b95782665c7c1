#include "ctl/replay/player.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/sendfile.h>

#include "ctl/capture/spool.h"
#include "ctl/replay/session.h"
#include "spliced/base/socket.h"

#define MIN_SENDFILE (16 * KIB)
#define MIN_STALL_TIMEOUT (10 * SECOND) // of connecting or sending, before the flow fails
// Once answers differ, their recorded lengths mean little. A pause this long then ends an answer.
#define END_OF_ANSWER_PAUSE (100 * MILLISECOND)
#define PROGRESS_PERIOD (200 * MILLISECOND)

static void pause_for(nanoseconds duration)
{
    struct timespec length = to_timespec(duration);
    nanosleep(&length, NULL);
}

static nanoseconds due_time(const struct player *player, const struct step *step)
{
    double delay =
        player->speed > 0 ? (double)(step->time - player->recorded_start) / player->speed : 0;
    return player->started_at + (nanoseconds)MIN(MAX(delay, 0), (double)DURATION_OFF);
}

static void wait_until_due(struct player *player, const struct step *step)
{
    for (nanoseconds left; (left = due_time(player, step) - clock_now()) > 0;) {
        pause_for(MIN(left, PROGRESS_PERIOD));
        progress_update(&player->progress, player->position);
    }
}

static nanoseconds stall_deadline(const struct player *player)
{
    return clock_now() + MAX(player->timeout, MIN_STALL_TIMEOUT);
}

static void fail(struct session *session, const char *action, int error)
{
    if (session->error)
        return;
    session->error = error;
    session->failed_to = action;
}

static int start_connecting(const struct player *player, struct session *session,
                            const struct address *address)
{
    close_fd(&session->fd);
    int fd = socket_open(address->any.sa_family);
    if (fd < 0)
        return fd;
    session->fd = fd;
    // Reset on close, so that an interrupted replay never looks like a complete stream.
    if (address->any.sa_family != AF_UNIX)
        socket_prepare_relay(fd);
    nanoseconds deadline = stall_deadline(player);
    int error;
    // No event tells when a unix server's backlog has room.
    while ((error = socket_connect(fd, &(struct endpoint){0}, address)) == -EAGAIN &&
           clock_now() < deadline)
        pause_for(MILLISECOND);
    return error == -EINPROGRESS ? 0 : error;
}

static int finish_connecting(const struct player *player, struct session *session)
{
    int error = session_wait(session, POLLOUT, stall_deadline(player))
                    ? socket_connect_result(session->fd)
                    : -ETIMEDOUT;
    session->is_connected = error == 0 || socket_error_follows_connect(error);
    return session->is_connected ? 0 : error;
}

static void note_connect_error(struct session *session, int error)
{
    if (error == 0)
        return;
    fail(session, "connect", error);
    session->is_at_end = true;
}

static int find_server(struct player *player, struct session *session, struct failure *failure)
{
    int error = 0;
    const struct address *address = player->addresses;
    for (size_t i = 0; i < player->address_count && !session->is_connected; i++) {
        address = &player->addresses[i];
        error = start_connecting(player, session, address);
        error = error ? error : finish_connecting(player, session);
    }
    player->server = address;
    return error ? failure_set(failure, error, "cannot connect to %s: %s",
                               address_text(address).text, error_text(error))
                 : 0;
}

// Puts the step's bytes from `start` on into `player->expected`.
static int read_recorded(struct player *player, const struct step *step, uint64_t start,
                         size_t length, struct failure *failure)
{
    if (step->bytes) {
        memcpy(player->expected, step->bytes + start, length);
        return 0;
    }
    off_t offset = step->file_offset + (off_t)start;
    ssize_t count = pread(player->file_fd, player->expected, length, offset);
    if (count == (ssize_t)length)
        return 0;
    return failure_set(failure, -EIO, "cannot read the capture again: %s",
                       count < 0 ? error_text(errno) : "it has shrunk");
}

// Reads the server's bytes while waiting, because the server may not read until it has written.
static int wait_reading(struct player *player, struct session *session, short events,
                        nanoseconds deadline, struct failure *failure)
{
    if (!(session_wait(session, (short)(events | (session->is_at_end ? 0 : POLLIN)), deadline) &
          POLLIN))
        return 0;
    int result = session_read_ahead(session, player->actual, PLAYER_BUFFER_SIZE,
                                    player->compares && session->verdict == VERDICT_SAME);
    if (result < 0)
        return failure_set(
            failure, result,
            "cannot keep an early answer in %s: %s; set TMPDIR to use another folder",
            spool_folder(), error_text(result));
    return 0;
}

static int send_recorded(struct player *player, const struct step *step, struct failure *failure)
{
    struct session *session = step->session;
    bool uses_sendfile = !step->bytes && step->length >= MIN_SENDFILE;
    const char *bytes = step->bytes ? step->bytes : player->expected;
    int result = uses_sendfile || step->bytes
                     ? 0
                     : read_recorded(player, step, 0, (size_t)step->length, failure);
    nanoseconds deadline = stall_deadline(player);
    for (size_t done = 0; done < step->length && !session->error && result == 0;) {
        off_t offset = step->file_offset + (off_t)done;
        size_t left = (size_t)(step->length - done);
        ssize_t sent = uses_sendfile ? sendfile(session->fd, player->file_fd, &offset, left)
                                     : send(session->fd, bytes + done, left, MSG_NOSIGNAL);
        if (sent > 0) {
            done += (size_t)sent;
            session->sent += (size_t)sent;
            deadline = stall_deadline(player);
        } else if (sent == 0) {
            result = read_recorded(player, step, done, 1, failure);
        } else if (!error_is_transient(-errno)) {
            fail(session, "send", -errno);
        } else if (clock_now() >= deadline) {
            fail(session, "send", -ETIMEDOUT);
        } else {
            result = wait_reading(player, session, POLLOUT, deadline, failure);
        }
    }
    return result;
}

// The server gets its recorded response time, whatever --speed is. That time counts from the flow's
// own request, or from another flow's last step, which may be what the server answers.
static nanoseconds answer_deadline(const struct player *player, const struct step *step)
{
    const struct session *session = step->session;
    if (session->verdict != VERDICT_SAME && session->last_read_at > session->asked_at)
        return MAX(session->last_read_at, player->asked_at) +
               MIN(END_OF_ANSWER_PAUSE, player->timeout);
    nanoseconds expected_at = player->asked_at + (step->time - player->recorded_asked_at);
    if (session->last_read_at <= session->asked_at)
        expected_at =
            MAX(expected_at, session->asked_at + (step->time - session->recorded_asked_at));
    return MAX(expected_at, session->last_read_at) + player->timeout;
}

// Returns 0 at the answer's end or at the deadline.
static size_t read_answer(struct player *player, struct session *session, size_t max,
                          nanoseconds deadline)
{
    size_t length;
    while ((length = session_read(session, player->actual, max)) == 0 && !session->is_at_end) {
        nanoseconds began_at = clock_now();
        if (!session_wait(session, POLLIN, deadline)) {
            // Delay the later steps too, so that they keep their spacing.
            player->started_at += clock_now() - began_at;
            break;
        }
    }
    return length;
}

static int await_answer(struct player *player, const struct step *step, struct failure *failure)
{
    struct session *session = step->session;
    const char *expected = step->bytes || step->file_offset >= 0 ? player->expected : NULL;
    uint64_t done = MIN(session->discarded, step->length);
    session->discarded -= done;
    session->has_answer_step = true;
    while (done < step->length) {
        size_t max = (size_t)MIN(step->length - done, PLAYER_BUFFER_SIZE);
        size_t length = read_answer(player, session, max, answer_deadline(player, step));
        if (expected && read_recorded(player, step, done, length ? length : max, failure) < 0)
            return -EIO;
        if (length == 0) {
            session->has_timed_out |= session->verdict == VERDICT_SAME && !session->is_at_end;
            session_note_missing(session, expected, max);
            break;
        }
        session_compare(session, expected, player->actual, length);
        done += length;
    }
    return 0;
}

// Reads bytes beyond the recorded answer, up to the answer's end or the deadline.
static void read_surplus(struct player *player, struct session *session, nanoseconds deadline,
                         bool counts)
{
    // Bounds the time spent on a server that never stops sending.
    nanoseconds limit = MAX(deadline, clock_now() + END_OF_ANSWER_PAUSE);
    size_t length;
    do {
        length = read_answer(player, session, PLAYER_BUFFER_SIZE, deadline);
        if (length > 0 && counts)
            session_note_surplus(session, player->actual, length);
    } while (length > 0 && clock_now() < limit);
    session->discarded = 0;
}

static void await_end(struct player *player, const struct step *step)
{
    if (step->session->has_awaited_end)
        return;
    step->session->has_awaited_end = true;
    read_surplus(player, step->session, answer_deadline(player, step), !step->lacks_answers);
}

static bool is_broken(const struct session *session)
{
    struct tcp_info info = {0};
    getsockopt(session->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_state == TCP_CLOSE;
}

// Waits until the server has acknowledged our bytes, which a reset would discard. A FIN counts as
// one unacknowledged byte.
static int await_delivery(struct player *player, struct session *session, struct failure *failure)
{
    nanoseconds deadline = stall_deadline(player);
    int result = 0;
    while (result == 0 && !session->error && socket_unsent(session->fd) > session->has_sent_fin) {
        if (is_broken(session))
            fail(session, "send", -ECONNRESET);
        else if (clock_now() >= deadline)
            fail(session, "send", -ETIMEDOUT);
        pause_for(MILLISECOND);
        result = wait_reading(player, session, 0, 0, failure);
    }
    return result;
}

static int hang_up(struct player *player, const struct step *step, struct failure *failure)
{
    struct session *session = step->session;
    bool is_servers_reset = step->kind == STEP_SERVER_RESET;
    if (step->kind == STEP_CLOSE || is_servers_reset)
        await_end(player, step);
    int result = 0;
    if (session->is_connected && player->server->any.sa_family != AF_UNIX) {
        result = await_delivery(player, session, failure);
        socket_reset_on_close(session->fd,
                              session->error || step->kind == STEP_RESET || is_servers_reset);
    }
    if (is_servers_reset && (session->error == -EPIPE || session->error == -ECONNRESET))
        session->error = 0;
    return result;
}

static int act(struct player *player, const struct step *step, struct failure *failure)
{
    struct session *session = step->session;
    if (step->kind == STEP_CONNECT && !player->server)
        return find_server(player, session, failure);
    if (step->kind == STEP_CONNECT) {
        note_connect_error(session, start_connecting(player, session, player->server));
        return 0;
    }
    if (session->verdict != VERDICT_SAME && session->has_answer_step) {
        // The rest of a longer answer must not be mistaken for the next one.
        read_surplus(player, session, 0, true);
        session->is_excerpt_open = false;
    }
    session->has_answer_step = false;
    if (step->kind == STEP_SEND)
        return send_recorded(player, step, failure);
    if (!session->error)
        session->has_sent_fin = shutdown(session->fd, SHUT_WR) == 0;
    return 0;
}

int player_take(struct player *player, const struct step *step, struct failure *failure)
{
    struct session *session = step->session;
    if (!player->has_started) {
        player->has_started = true;
        player->started_at = clock_now();
        player->recorded_start = step->time;
    }
    player->position = MAX(player->position, step->position);
    progress_update(&player->progress, player->position);
    // Connects run in parallel. A flow waits for its own only when it needs the socket.
    if (step->kind != STEP_CONNECT && !session->is_connected && !session->error)
        note_connect_error(session, finish_connecting(player, session));
    if (step->kind == STEP_ANSWER)
        return await_answer(player, step, failure);
    if (step->kind == STEP_ANSWER_END) {
        await_end(player, step);
        return 0;
    }
    wait_until_due(player, step);
    if (step->kind >= STEP_CLOSE)
        return hang_up(player, step, failure);
    int result = act(player, step, failure);
    player->asked_at = session->asked_at = clock_now();
    player->recorded_asked_at = session->recorded_asked_at = step->time;
    return result;
}
