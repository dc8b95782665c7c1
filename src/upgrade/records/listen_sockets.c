// Saves and loads the listen sockets. They stay open through the exec, so clients that connect
// meanwhile wait in the backlog. Each `port` record is followed by its `port_socket` records.
#include <errno.h>

#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/upgrade/records/records.h"

static void codec_listen_socket(struct state_codec *codec, struct address *address,
                                ino_t *file_inode, struct socket_access *access, bool *is_shared)
{
    codec_address(codec, "address", address);
    *is_shared = codec_flag(codec, "shared", *is_shared);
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
        if (listen_socket->is_inherited || listen_socket->transport == TRANSPORT_UDP)
            continue;
        // A unix socket is always shared.
        bool is_shared = listen_socket->is_shared && listen_socket_is_tcp(listen_socket);
        codec_begin(codec, "port");
        codec_listen_socket(codec, &listen_socket->address, &listen_socket->file_inode,
                            &listen_socket->access, &is_shared);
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
    bool is_shared = false;
    codec_listen_socket(codec, &address, &file_inode, &access, &is_shared);
    if (codec->bad_key)
        return 0;
    enum transport transport = stream_transport(address.any.sa_family);
    is_shared |= transport == TRANSPORT_UNIX;
    size_t count = is_shared ? 1 : restore->workers;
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
    return restore->is_dry_run ? 0
                               : listen_socket_adopt(proxy, transport, &address, file_inode,
                                                     &access, is_shared, fds);
}
