#include "upstream/dns/channel.h"

#include <errno.h>
#include <sys/stat.h>

#include "spliced/base/loop.h"
#include "spliced/base/map.h"
#include "spliced/base/timer.h"

#define QUERY_TIMEOUT_MS 1000

void dns_channel_arm(struct dns_channel *channel)
{
    struct timeval buffer;
    const struct timeval *next = ares_timeout(channel->ares, NULL, &buffer);
    timer_restart(channel->loop, &channel->timeout,
                  next ? next->tv_sec * SECOND + next->tv_usec * MICROSECOND : DURATION_OFF);
}

static void on_timeout(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_channel *channel = CONTAINER_OF(timer, struct dns_channel, timeout);
    // An answer may be waiting in a socket that epoll had no room for.
    for (ev_io *io = channel->sockets; io < channel->sockets + MAX_DNS_SOCKETS; io++)
        io_watch(loop, io, io->events & (EV_READ | EV_WRITE));
    ares_process_fd(channel->ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    dns_channel_arm(channel);
}

static void on_socket_ready(UNUSED struct ev_loop *loop, ev_io *io, int events)
{
    struct dns_channel *channel = io->data;
    ares_process_fd(channel->ares, events & EV_READ ? io->fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? io->fd : ARES_SOCKET_BAD);
    dns_channel_arm(channel);
}

static ev_io *find_watcher(struct dns_channel *channel, int fd)
{
    for (size_t i = 0; i < MAX_DNS_SOCKETS; i++)
        if (channel->sockets[i].fd == fd)
            return &channel->sockets[i];
    return NULL;
}

static void on_socket_state(void *argument, ares_socket_t fd, int readable, int writable)
{
    struct dns_channel *channel = argument;
    int events = (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0);
    ev_io *io = find_watcher(channel, fd);
    if (!io)
        io = find_watcher(channel, -1);
    if (!io)
        return;
    ev_io_stop(channel->loop, io);
    ev_io_set(io, events ? fd : -1, 0);
    io_watch(channel->loop, io, events);
}

static void close_ares(struct dns_channel *channel)
{
    if (channel->ares)
        ares_destroy(channel->ares);
    if (channel->hosts)
        ares_destroy(channel->hosts);
    channel->ares = channel->hosts = NULL;
    ev_timer_stop(channel->loop, &channel->timeout);
}

static void list_name_servers(const struct conf *conf, struct text *list)
{
    for (size_t i = 0; i < conf->resolver_count; i++)
        text_printf(list, "%s%s", i ? "," : "", endpoint_text(&conf->resolvers[i]).text);
}

static int create_ares(struct dns_channel *channel)
{
    struct ares_options options = {.timeout = QUERY_TIMEOUT_MS,
                                   .tries = 2,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = channel};
    int mask = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    // The c-ares cache would keep an answer for up to an hour, even an empty one.
    options.qcache_max_ttl = 0;
    // If other names are answered quickly, these c-ares versions cut the first timeout to 250 ms
    // and drop late answers. A slow name needs more tries, so that the timeout can grow enough.
    options.tries = 4;
    options.maxtimeout = 2 * QUERY_TIMEOUT_MS;
    mask |= ARES_OPT_QUERY_CACHE | ARES_OPT_MAXTIMEOUTMS;
#endif
    int status = ares_init_options(&channel->ares, &options, mask);
    if (status != ARES_SUCCESS)
        return status;
    char file_only[] = "f";
    return ares_init_options(&channel->hosts, &(struct ares_options){.lookups = file_only},
                             ARES_OPT_LOOKUPS);
}

int dns_channel_open(struct dns_channel *channel)
{
    if (channel->ares)
        return ARES_SUCCESS;
    int result = dns_domains_load(&channel->domains);
    if (result < 0)
        return result == -ENOMEM ? ARES_ENOMEM : ARES_EFILE;
    int status = create_ares(channel);
    AUTO_TEXT struct text list = {0};
    list_name_servers(channel->conf, &list);
    if (status == ARES_SUCCESS && channel->conf->resolver_count)
        status = list.failed ? ARES_ENOMEM : ares_set_servers_ports_csv(channel->ares, list.data);
    if (status != ARES_SUCCESS)
        close_ares(channel);
    return status;
}

void dns_channel_configure(struct dns_channel *channel, const struct conf *conf)
{
    conf_release(channel->conf);
    channel->conf = conf_hold(conf);
}

bool dns_channel_follow_settings(struct dns_channel *channel)
{
    AUTO_TEXT struct text settings = {0};
    list_name_servers(channel->conf, &settings);
    struct stat file = {0};
    stat(RESOLV_CONF, &file);
    uint64_t hash = hash_bytes(&file.st_mtim, sizeof(file.st_mtim), file.st_ino);
    hash = hash_bytes(text_string(&settings), settings.length, hash);
    if (hash == channel->settings_hash)
        return false;
    channel->settings_hash = hash;
    close_ares(channel);
    return true;
}

void dns_channel_init(struct dns_channel *channel, struct ev_loop *loop)
{
    *channel = (struct dns_channel){.loop = loop};
    for (ev_io *io = channel->sockets; io < channel->sockets + MAX_DNS_SOCKETS; io++) {
        ev_io_init(io, on_socket_ready, -1, 0);
        io->data = channel;
    }
    ev_init(&channel->timeout, on_timeout);
}

void dns_channel_free(struct dns_channel *channel)
{
    close_ares(channel);
    dns_domains_free(&channel->domains);
    conf_release(channel->conf);
}
