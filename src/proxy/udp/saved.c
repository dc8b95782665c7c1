#include "spliced/proxy/udp/saved.h"

static const char *mode_word(unsigned mode)
{
    return (const char *const[]){"session", "request", "one-way"}[mode];
}

static const char *header_use_word(unsigned use)
{
    return (const char *const[]){"each", "next", "sent"}[use];
}

void codec_datagram_conf(struct state_codec *codec, struct datagram_conf *conf)
{
    codec->group = "datagrams";
    conf->mode = (enum datagram_mode)codec_word(codec, "mode", conf->mode, mode_word,
                                                DATAGRAMS_ONE_WAY + 1, DATAGRAMS_SESSION);
    codec_timeout(codec, "timeout", &conf->timeout);
    codec_unsigned(codec, "responses", &conf->responses);
    codec_timeout(codec, "coalesce", &conf->coalesce);
    codec->group = NULL;
}

void codec_datagram_path(struct state_codec *codec, struct datagram_path *path)
{
    codec->group = "path";
    codec_endpoint(codec, "peer", &path->peer);
    codec_endpoint(codec, "local", &path->local);
    path->scope = (uint32_t)codec_number(codec, "scope", path->scope, UINT32_MAX);
    if (path->peer.family != AF_INET && path->peer.family != AF_INET6)
        codec_refuse(codec, "peer");
    codec->group = NULL;
}

void saved_session_codec(struct state_codec *codec, struct saved_session *saved)
{
    codec_name(codec, "bind", &saved->bind);
    codec_datagram_path(codec, &saved->path);
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER; side++) {
        codec->group = side_word(side);
        codec_count(codec, "offset", &saved->directions[side].bytes);
        codec_count(codec, "datagrams", &saved->directions[side].datagrams);
        codec_time(codec, "moved_at", &saved->directions[side].moved_at);
    }
    codec->group = NULL;
    codec_descriptor(codec, "fd", &saved->fd);
    codec_unsigned(codec, "kernel_drops", &saved->kernel_drops);
    saved->expects_header = codec_flag(codec, "expects_header", saved->expects_header);
    saved->has_heard_server = codec_flag(codec, "heard_server", saved->has_heard_server);
    codec_bytes(codec, "sent_header", &saved->sent_header);
    if (saved->sent_header.length > UINT16_MAX + 16)
        codec_refuse(codec, "sent_header");
    saved->header_use =
        (enum header_use)codec_word(codec, "header_use", saved->header_use, header_use_word,
                                    HEADER_WAS_SENT + 1, HEADER_ON_EACH);
    saved->may_resend = codec_flag(codec, "may_resend", saved->may_resend);
    codec_bytes(codec, "first_datagram", &saved->first_datagram);
    codec_unsigned(codec, "attempts", &saved->attempts);
}
