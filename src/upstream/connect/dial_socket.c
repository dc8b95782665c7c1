#include "dial_socket.h"

#include <errno.h>
#include <poll.h>

#define POLL_SLOW_SERVER_EVERY 64

enum transport dial_transport(const struct dial *dial)
{
    return stream_transport(dial->request.server->address.any.sa_family);
}

uint16_t dial_port_for_shift(struct dial *dial)
{
    return dial->request.server->shift.is_set ? dial->dialled_port(dial) : 0;
}

bool dial_has_connected_at_once(const struct dial *dial)
{
    struct server *server = dial->request.server;
    if (server->is_slow_to_connect && server->connected % POLL_SLOW_SERVER_EVERY != 0)
        return false;
    // poll leaves any error in the socket, where the dial's watcher finds it.
    struct pollfd probe = {.fd = dial->fd, .events = POLLOUT};
    bool has_connected = poll(&probe, 1, 0) == 1 && probe.revents == POLLOUT;
    if (server->is_slow_to_connect == has_connected)
        server->is_slow_to_connect = !has_connected;
    return has_connected;
}

bool dial_uses_client_address(const struct dial *dial)
{
    return dial->request.rules.is_transparent && dial->origin->source.family != AF_UNIX &&
           dial_transport(dial) == TRANSPORT_TCP;
}

// Opens `dial->fd`. Returns as socket_connect does.
static int open_and_connect(struct dial *dial, const struct endpoint *source)
{
    struct server *server = dial->request.server;
    int family = server->address.any.sa_family;
    int fd = socket_open(family);
    if (fd < 0)
        return fd;
    dial->fd = fd;
    ev_io_set(&dial->io, fd, 0);
    if (dial->socket_buffer)
        socket_limit_buffers(fd, dial->socket_buffer);
    if (dial_transport(dial) == TRANSPORT_TCP) {
        socket_prepare_relay(fd);
        // A port can be reused only if its last socket had this option too.
        socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        if (source->port == 0)
            source_ports_prepare_search(&server->source_ports, fd, server->connections);
    }
    int error = dial_uses_client_address(dial) ? socket_make_transparent(fd, family) : 0;
    struct address address = server_address_for(server, dial_port_for_shift(dial));
    return error ? error : socket_connect(fd, source, &address);
}

// Like open_and_connect, but for a port of our own choice. Returns 0 if the connect has begun.
static int connect_from_port(struct dial *dial, const struct endpoint *source)
{
    int error = open_and_connect(dial, source);
    if (error != 0 && error != -EINPROGRESS) {
        close_fd(&dial->fd);
        return error;
    }
    if (dial->port == DIAL_PORT_FRESH)
        dial->port = DIAL_PORT_REUSED;
    return 0;
}

int dial_start_connect(struct dial *dial)
{
    struct source_ports *ports = &dial->request.server->source_ports;
    struct endpoint source =
        dial_uses_client_address(dial) ? dial->origin->source : dial->request.source;
    source.port = 0;
    struct endpoint reused = source;
    if ((dial->port == DIAL_PORT_FRESH || source_ports_are_exhausted(ports)) &&
        source_ports_take(ports, &reused) == 0 && connect_from_port(dial, &reused) == 0)
        return -EINPROGRESS;
    if (!source_ports_are_exhausted(ports)) {
        int error = open_and_connect(dial, &source);
        if (error == -EINPROGRESS && source.family == AF_UNSPEC)
            source_ports_note_route(ports, dial->fd);
        if (error != -EADDRINUSE)
            return error;
        close_fd(&dial->fd);
        source_ports_note_exhausted(ports);
    }
    if (source.family == AF_UNSPEC)
        source.family = (uint8_t)dial->request.server->address.any.sa_family;
    while (source_ports_guess(ports, &source.port) == 0) {
        if (connect_from_port(dial, &source) == 0) {
            source_ports_note_good_guess(ports);
            return -EINPROGRESS;
        }
    }
    return -EADDRINUSE;
}
