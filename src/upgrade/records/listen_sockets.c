// Listening sockets stay open through the exec, so clients that come meanwhile wait in their
// queues.
#include <errno.h>

#include "spliced/base/socket.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/plan.h"
#include "spliced/upgrade/records/records.h"

// New clients go on arriving while a queue is emptied.
#define MAX_LAST_CLIENTS 65536

static void carry_listen_socket(struct state_codec *codec, struct address *address,
                                ino_t *file_inode, struct socket_access *access)
{
    codec_address(codec, "address", address);
    *file_inode = (ino_t)codec_number(codec, "inode", *file_inode, UINT64_MAX);
    if ((access->has_mode = codec_flag(codec, "has_mode", access->has_mode)))
        access->mode = (mode_t)codec_number(codec, "mode", access->mode, 0777);
    if ((access->has_owner = codec_flag(codec, "has_owner", access->has_owner)))
        codec_unsigned(codec, "owner", &access->owner);
    if ((access->has_group = codec_flag(codec, "has_group", access->has_group)))
        codec_unsigned(codec, "group", &access->group);
}

static void codec_socket(struct state_codec *codec, int *fd)
{
    codec_descriptor(codec, "fd", fd);
    if (*fd < 0)
        codec_refuse(codec, "fd");
}

static void codec_systemd_socket(struct state_codec *codec, const char **name, int *fd)
{
    codec_name(codec, "name", name);
    codec_socket(codec, fd);
}

void save_listen_sockets(struct proxy *proxy, struct state_codec *codec)
{
    for (size_t i = 0; i < proxy->inherited.count; i++) {
        const char *name = proxy->inherited.sockets[i].name;
        codec_begin(codec, "systemd_socket");
        codec_systemd_socket(codec, &name, &proxy->inherited.sockets[i].fd);
        codec_end(codec);
    }
    list_for_each (struct listen_socket, listen_socket, &proxy->listen_sockets.entries,
                   entry.node) {
        if (listen_socket->is_inherited)
            continue;
        codec_begin(codec, "port");
        carry_listen_socket(codec, &listen_socket->address, &listen_socket->file_inode,
                            &listen_socket->access);
        codec_end(codec);
        for (unsigned i = 0; i < listen_socket->socket_count; i++) {
            codec_begin(codec, "port_socket");
            codec_socket(codec, &listen_socket->acceptors[i].readable.fd);
            codec_end(codec);
        }
    }
}

int load_systemd_socket(struct restore *restore, struct state_codec *codec)
{
    const char *name = NULL;
    int fd = -1;
    codec_systemd_socket(codec, &name, &fd);
    if (codec->bad_key || restore->is_dry_run)
        return 0;
    codec->record->is_adopted = true;
    return inherited_add(&restore->proxy->inherited, fd, name, strlen(name));
}

int load_listen_socket(struct restore *restore, struct state_codec *codec)
{
    struct proxy *proxy = restore->proxy;
    struct address address;
    ino_t file_inode = 0;
    struct socket_access access = {0};
    carry_listen_socket(codec, &address, &file_inode, &access);
    if (codec->bad_key)
        return 0;
    size_t count = address.any.sa_family == AF_UNIX ? 1 : restore->workers;
    AUTO_FREE int *fds = calloc(count, sizeof(int));
    if (!fds)
        return -ENOMEM;
    const struct state_record *end = restore->state->records + restore->state->record_count;
    size_t found = 0;
    for (struct state_record *at = codec->record + 1;
         found < count && at < end && !state_record_is(at, "port"); at++) {
        if (!state_record_is(at, "port_socket"))
            continue;
        struct state_codec socket = {.record = at};
        codec_socket(&socket, &fds[found]);
        found += !socket.bad_key;
        at->is_adopted = true;
    }
    if (found < count)
        return -EINVAL;
    return restore->is_dry_run ? 0 : listen_socket_adopt(proxy, &address, file_inode, &access, fds);
}

// What now serves the address that a client of the old port dialled, or NULL.
static struct listener_settings *
find_service(const struct plan *plan, const struct listen_socket *old, const struct endpoint *local)
{
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        if (!binding->listen_socket || !address_overlaps(&binding->address, &old->address))
            continue;
        struct endpoint bound = endpoint_of(&binding->address);
        if (endpoint_is_wildcard(&bound) || memcmp(bound.ip, local->ip, sizeof(bound.ip)) == 0)
            return plan->listener_settings[binding->listener];
    }
    return NULL;
}

// Returns whether more clients may be taken.
static bool accept_from_old_port(struct worker *worker, const struct listen_socket *old)
{
    struct proxy *proxy = worker->proxy;
    struct address peer = {.length = sizeof(peer.local)};
    bool has_place = proxy->connections++ < proxy->max_connections;
    int fd = has_place ? accept4(old->acceptors[worker->index].readable.fd, &peer.any, &peer.length,
                                 SOCK_NONBLOCK | SOCK_CLOEXEC)
                       : -1;
    if (fd < 0) {
        bool was_aborted = has_place && errno == ECONNABORTED;
        acceptors_release_slot(worker);
        return was_aborted;
    }
    struct endpoint client = endpoint_of(&peer);
    struct endpoint local = socket_local_endpoint(fd);
    struct listener_settings *settings = find_service(proxy->plan, old, &local);
    if (!settings) {
        socket_reset_on_close(fd, true);
        close(fd);
        acceptors_release_slot(worker);
        return true;
    }
    socket_set_keepalive(fd, settings->relay.keepalive);
    if (settings->relay.socket_buffer)
        socket_limit_buffers(fd, settings->relay.socket_buffer);
    stream_open(worker, settings, fd, &client, &local);
    return true;
}

static void empty_queue(struct worker *worker, void *old)
{
    for (unsigned i = 0; i < MAX_LAST_CLIENTS && accept_from_old_port(worker, old); i++)
        continue;
}

static bool has_moved(const struct plan *plan, const struct listen_socket *listen_socket)
{
    if (listen_socket->entry.wanted > 0 || listen_socket->is_inherited ||
        !listen_socket_is_tcp(listen_socket))
        return false;
    for (size_t i = 0; i < plan->bindings.count; i++)
        if (address_overlaps(&plan->bindings.items[i].address, &listen_socket->address))
            return true;
    return false;
}

void accept_from_moved_listen_sockets(struct proxy *proxy)
{
    list_for_each (struct listen_socket, listen_socket, &proxy->listen_sockets.entries, entry.node)
        if (has_moved(proxy->plan, listen_socket))
            proxy_call_workers(proxy, empty_queue, listen_socket);
}
