// Saves and loads the UDP listen sockets. They have kinds of their own, since a release without UDP
// would take a `port` for TCP. Each `udp_port` is followed by its `udp_socket` records, and each of
// those by the datagrams that it holds.
#include <errno.h>

#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/udp/saved.h"
#include "spliced/proxy/udp/udp.h"
#include "spliced/upgrade/records/records.h"

struct saved_port {
    struct address address;
    bool is_shared, is_inherited;
    uint64_t socket_buffer;
};

struct saved_socket {
    int fd;
    unsigned worker, kernel_drops;
    const char *listener;
};

static void codec_port(struct state_codec *codec, struct saved_port *port)
{
    codec_address(codec, "address", &port->address);
    if (port->address.any.sa_family == AF_UNIX)
        codec_refuse(codec, "address");
    port->is_shared = codec_flag(codec, "shared", port->is_shared);
    port->is_inherited = codec_flag(codec, "inherited", port->is_inherited);
    codec_count(codec, "socket_buffer", &port->socket_buffer);
}

static void codec_socket(struct state_codec *codec, struct saved_socket *socket)
{
    codec_descriptor(codec, "fd", &socket->fd);
    if (socket->fd < 0)
        codec_refuse(codec, "fd");
    codec_unsigned(codec, "worker", &socket->worker);
    codec_unsigned(codec, "kernel_drops", &socket->kernel_drops);
    codec_string(codec, "listener", &socket->listener);
}

static void codec_datagram(struct state_codec *codec, struct datagram_path *path,
                           struct bytes *data)
{
    codec_datagram_path(codec, path);
    codec_bytes(codec, "data", data);
}

static void save_receiver(struct receiver *receiver, struct state_codec *codec)
{
    codec_begin(codec, "udp_socket");
    codec_socket(codec,
                 &(struct saved_socket){receiver->socket.io.fd, receiver->worker->index,
                                        receiver->socket.kernel_drops,
                                        receiver->listener ? receiver->listener->entry.key : NULL});
    codec_end(codec);
    list_for_each (struct held_datagram, held, &receiver->held, node) {
        codec_begin(codec, "datagram");
        codec_datagram(codec, &held->path, &(struct bytes){held->data, held->length});
        codec_end(codec);
    }
}

void save_udp_sockets(struct proxy *proxy, struct state_codec *codec)
{
    list_for_each (struct listen_socket, listen_socket, &proxy->listen_sockets.entries,
                   entry.node) {
        if (listen_socket->transport != TRANSPORT_UDP)
            continue;
        codec_begin(codec, "udp_port");
        codec_port(codec,
                   &(struct saved_port){listen_socket->address, listen_socket->is_shared,
                                        listen_socket->is_inherited, listen_socket->socket_buffer});
        codec_end(codec);
        for (unsigned i = 0; i < listen_socket->receiver_count; i++)
            save_receiver(&listen_socket->receivers[i], codec);
    }
}

// Reads the `udp_socket` records that follow a port. Returns how many are good.
static size_t read_sockets(struct restore *restore, struct state_record *port,
                           struct saved_socket *sockets, size_t count)
{
    const struct state_record *end = restore->state->records + restore->state->record_count;
    size_t found = 0;
    for (struct state_record *at = port + 1;
         found < count && at < end && !state_record_is(at, "udp_port"); at++) {
        if (!state_record_is(at, "udp_socket"))
            continue;
        struct state_codec codec = {.record = at};
        codec_socket(&codec, &sockets[found]);
        found += !codec.bad_key && sockets[found].worker < restore->workers;
        at->is_adopted = true;
    }
    return found;
}

int load_udp_port(struct restore *restore, struct state_codec *codec)
{
    struct proxy *proxy = restore->proxy;
    struct saved_port port = {0};
    restore->udp_port = NULL;
    restore->receiver = NULL;
    codec_port(codec, &port);
    if (codec->bad_key)
        return 0;
    size_t count = port.is_shared ? 1 : restore->workers;
    AUTO_FREE struct saved_socket *sockets = calloc(count, sizeof(*sockets));
    AUTO_FREE int *fds = calloc(count, sizeof(*fds));
    if (!sockets || !fds)
        return -ENOMEM;
    if (read_sockets(restore, codec->record, sockets, count) < count)
        return -EINVAL;
    if (restore->is_dry_run)
        return 0;
    for (size_t i = 0; i < count; i++)
        fds[i] = sockets[i].fd;
    struct udp_adoption adoption = {&port.address, port.is_shared, port.is_inherited,
                                    sockets[0].worker, fds};
    struct listen_socket *listen_socket =
        udp_prepare_workers(proxy) == 0 ? listen_socket_adopt_udp(proxy, &adoption) : NULL;
    if (!listen_socket)
        return -ENOMEM;
    listen_socket->socket_buffer = port.socket_buffer;
    for (size_t i = 0; i < count; i++) {
        struct listener *listener =
            sockets[i].listener ? listener_get(proxy, sockets[i].listener) : NULL;
        if (sockets[i].listener && !listener)
            return -ENOMEM;
        if (listener)
            receiver_set_listener(&listen_socket->receivers[i], listener);
        listen_socket->receivers[i].socket.kernel_drops = sockets[i].kernel_drops;
    }
    restore->udp_port = listen_socket;
    return 0;
}

// Its port has loaded it already. This only notes whose datagrams follow.
int load_udp_socket(struct restore *restore, UNUSED struct state_codec *codec)
{
    const struct listen_socket *port = restore->udp_port;
    if (!port)
        return 0;
    restore->receiver = restore->receiver ? restore->receiver + 1 : port->receivers;
    return restore->receiver < port->receivers + port->receiver_count ? 0 : -EINVAL;
}

int load_datagram(struct restore *restore, struct state_codec *codec)
{
    struct datagram_path path = {0};
    struct bytes data = {0};
    codec_datagram(codec, &path, &data);
    if (data.length > UINT16_MAX)
        codec_refuse(codec, "data");
    if (!codec->bad_key && restore->receiver && restore->receiver->listener)
        receiver_hold(restore->receiver, &path, data);
    return 0;
}
