#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "load.h"
#include "stream.h"

static int start_listening(struct sockaddr_in address, int poller)
{
    socklen_t length = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    // The port may still have connections in TIME_WAIT from its last user.
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, length) < 0 || listen(fd, UINT16_MAX) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) < 0 ||
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) < 0)
        err(1, "cannot listen on %s:%u", inet_ntoa(address.sin_addr), ntohs(address.sin_port));
    printf("%u\n", ntohs(address.sin_port));
    fflush(stdout);
    return fd;
}

static void accept_one(int listener, int poller)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 && (errno == EAGAIN || errno == ECONNABORTED))
        return;
    struct stream *stream = fd < 0 ? NULL : malloc(sizeof(*stream));
    if (!stream)
        err(1, "cannot accept a connection");
    stream_open(stream, fd, poller, SIDE_SERVER, 0);
}

// Whether a connection ended too soon is for the client to judge.
static void serve(const struct plan *plan, struct stream *stream, uint32_t events)
{
    bool alive = events == EPOLLOUT || stream_receive(stream);
    uint64_t response = stream->seed & SEED_SECOND ? plan->second_response : plan->response;
    stream->due = stream->received / plan->request * response;
    if (!alive || !stream_send(stream) || (plan->server_closes && stream->sent == response)) {
        stream_close(stream);
        free(stream);
    }
}

void server_run(const struct plan *plan)
{
    int poller = poller_open();
    int listener = start_listening(plan->address, poller);
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(poller, events, MAX_EVENTS, -1);
        for (int at = 0; at < count; at++) {
            if (events[at].data.ptr)
                serve(plan, events[at].data.ptr, events[at].events);
            else
                accept_one(listener, poller);
        }
    }
}
