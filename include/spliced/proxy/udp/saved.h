// What a `session` record has besides the fields of every connection.
#pragma once

#include "spliced/conf/datagram_conf.h"
#include "spliced/relay/datagram/socket.h"
#include "spliced/wire/state/codec.h"

struct session_direction {
    uint64_t bytes, datagrams;
    nanoseconds moved_at;
};

// Which datagrams get a session's PROXY header.
enum header_use {
    HEADER_ON_EACH,
    HEADER_ON_NEXT,
    HEADER_WAS_SENT,
};

struct saved_session {
    const char *bind; // the name of its listen socket
    struct datagram_path path;
    struct session_direction directions[2]; // by sender
    int fd;
    unsigned kernel_drops;
    bool expects_header, has_heard_server;
    struct bytes sent_header;
    enum header_use header_use;
    bool may_resend;
    struct bytes first_datagram;
    unsigned attempts;
};

void codec_datagram_conf(struct state_codec *codec, struct datagram_conf *conf);
void codec_datagram_path(struct state_codec *codec, struct datagram_path *path);
void saved_session_codec(struct state_codec *codec, struct saved_session *saved);

struct connection;
struct listener_settings;
struct proxy;
struct saved_connection;

// The two steps of restoring a session. The first takes no descriptor, and returns NULL when out of
// memory or if the listen socket is gone.
struct connection *session_new_saved(struct proxy *proxy, struct listener_settings *settings,
                                     const struct saved_connection *saved);

// Takes the descriptor, even if it fails; the caller must then close the connection. One that has
// no server yet goes on at once, and may have ended when this returns 0.
int session_restore(struct connection *connection, struct saved_connection *saved);
