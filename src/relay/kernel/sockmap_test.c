// Sockmap bugs vary by point release, so no version number is trusted. This tries, on loopback,
// each behaviour that the relay relies on.
#include "spliced/relay/kernel/sockmap.h"

#include <errno.h>
#include <poll.h>

#include "spliced/base/socket.h"

#define TIMEOUT_MS 2000

// By side.
struct rig {
    int peers[2], ours[2];
    struct sockmap_pair pair;
};

static bool becomes_ready(int fd, short event, int timeout)
{
    struct pollfd probe = {.fd = fd, .events = event};
    return poll(&probe, 1, timeout) == 1;
}

static int connect_all(struct rig *rig)
{
    struct address address = address_wildcard(AF_INET, 0);
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    AUTO_CLOSE int listener = socket_open(AF_INET);
    if (listener < 0 || bind(listener, &address.any, address.length) < 0 ||
        listen(listener, 2) < 0 || getsockname(listener, &address.any, &address.length) < 0)
        return -EIO;
    for (size_t side = 0; side < 2; side++) {
        rig->peers[side] = socket_open(AF_INET);
        socket_prepare_relay(rig->peers[side]);
        socket_connect(rig->peers[side], &(struct endpoint){.family = AF_UNSPEC}, &address);
        if (!becomes_ready(listener, POLLIN, TIMEOUT_MS) ||
            !becomes_ready(rig->peers[side], POLLOUT, TIMEOUT_MS))
            return -ETIMEDOUT;
        rig->ours[side] = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        socket_prepare_relay(rig->ours[side]);
    }
    return rig->ours[SIDE_CLIENT] >= 0 && rig->ours[SIDE_SERVER] >= 0 ? 0 : -EIO;
}

static bool can_send(int fd, const char *word)
{
    return send(fd, word, strlen(word), MSG_NOSIGNAL) == (ssize_t)strlen(word);
}

// An empty word stands for the end of the stream.
static bool receives(int fd, const char *word)
{
    char received[16];
    return becomes_ready(fd, POLLIN, TIMEOUT_MS) &&
           recv(fd, received, sizeof(received), 0) == (ssize_t)strlen(word) &&
           memcmp(received, word, strlen(word)) == 0;
}

// Returns NULL, or the step that went wrong.
static const char *try_all(struct rig *rig)
{
    int client = rig->peers[SIDE_CLIENT];
    int server = rig->peers[SIDE_SERVER];
    int ours = rig->ours[SIDE_CLIENT];
    struct sockmap_direction *upward = &rig->pair.directions[SIDE_CLIENT];
    if (!can_send(client, "early") || !becomes_ready(ours, POLLIN, TIMEOUT_MS))
        return "sending on loopback";
    if (sockmap_insert(&rig->pair, rig->ours) < 0 || !rig->pair.is_mapped[SIDE_SERVER])
        return "putting sockets into the map";
    if (!receives(server, "early"))
        return "redirecting bytes that came before the map";
    if (!can_send(server, "answer") || !receives(client, "answer") ||
        upward->redirected != strlen("early"))
        return "redirecting an answer";
    if (becomes_ready(ours, POLLIN, 0))
        return "staying quiet after a redirect";
    upward->resume_at = SOCKMAP_HELD;
    if (!can_send(client, "held") || !receives(ours, "held") || becomes_ready(ours, POLLIN, 0))
        return "passing bytes to user space";
    upward->resume_at = upward->passed;
    if (!can_send(client, "again") || !receives(server, "again"))
        return "going back to redirects";
    upward->resume_at = SOCKMAP_HELD;
    if (shutdown(ours, SHUT_WR) < 0 || !receives(client, "") || !can_send(client, "last") ||
        shutdown(client, SHUT_WR) < 0 || !becomes_ready(ours, POLLRDHUP, TIMEOUT_MS) ||
        !receives(ours, "last") || !receives(ours, ""))
        return "keeping the last bytes of a closed connection";
    return NULL;
}

int sockmap_test(struct sockmap *map, struct failure *failure)
{
    struct rig rig = {.peers = {-1, -1}, .ours = {-1, -1}};
    const char *step = "connecting on loopback";
    bool is_reserved = connect_all(&rig) == 0 && sockmap_reserve(map, &rig.pair) == 0;
    if (is_reserved)
        step = try_all(&rig);
    for (size_t side = 0; side < 2; side++) {
        close_fd(&rig.peers[side]);
        close_fd(&rig.ours[side]);
    }
    if (is_reserved)
        sockmap_release(&rig.pair);
    return step ? failure_set(failure, -EIO, "the self-test failed at %s", step) : 0;
}
