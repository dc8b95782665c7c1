#include "spliced/proxy/listen/inherited.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "spliced/base/units.h"

#define FIRST_FD 3

static int option_of(int fd, int option)
{
    int value = 0;
    getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

static void examine(struct inherited_socket *socket)
{
    socket->address.length = sizeof(socket->address.local);
    int type = option_of(socket->fd, SO_TYPE);
    socket->is_udp = type == SOCK_DGRAM && option_of(socket->fd, SO_PROTOCOL) == IPPROTO_UDP;
    socket->is_usable =
        (socket->is_udp || (type == SOCK_STREAM && option_of(socket->fd, SO_ACCEPTCONN))) &&
        getsockname(socket->fd, &socket->address.any, &socket->address.length) == 0;
    if (socket->is_usable)
        fcntl(socket->fd, F_SETFL, fcntl(socket->fd, F_GETFL) | O_NONBLOCK);
}

int inherited_add(struct inherited *inherited, int fd, const char *name, size_t name_length)
{
    struct inherited_socket *sockets =
        array_with_room(inherited->sockets, inherited->count, sizeof(*sockets));
    if (!sockets)
        return -ENOMEM;
    inherited->sockets = sockets;
    struct inherited_socket *socket = &sockets[inherited->count++];
    *socket = (struct inherited_socket){
        .fd = fd, .name = name_length ? strndup(name, name_length) : strdup("unknown")};
    examine(socket);
    return socket->name ? 0 : -ENOMEM;
}

int inherited_take(struct inherited *inherited)
{
    *inherited = (struct inherited){0};
    size_t count = (size_t)MIN(environment_number("LISTEN_FDS"), (uint64_t)getdtablesize());
    if (count == 0 || environment_number("LISTEN_PID") != (uint64_t)getpid())
        return 0;
    const char *names = getenv("LISTEN_FDNAMES");
    for (int fd = FIRST_FD; inherited->count < count; fd++) {
        size_t length = names ? strcspn(names, ":") : 0;
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        if (inherited_add(inherited, fd, names, length) < 0)
            return -ENOMEM;
        names = names && names[length] ? names + length + 1 : NULL;
    }
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
    return 0;
}

void inherited_free(struct inherited *inherited)
{
    for (size_t i = 0; i < inherited->count; i++)
        free(inherited->sockets[i].name);
    free(inherited->sockets);
}
