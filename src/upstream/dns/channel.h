// A c-ares channel, driven by a libev loop.
#pragma once

#include <ares.h>
#include <ev.h>

#include "spliced/conf/conf.h"
#include "upstream/dns/domains.h"

// c-ares opens a UDP and perhaps a TCP socket for each name server that it tries.
#define MAX_DNS_SOCKETS 64

struct dns_channel {
    struct ev_loop *loop;
    ares_channel ares;  // NULL until a name needs it
    ares_channel hosts; // reads only /etc/hosts
    struct dns_domains domains;
    unsigned query_count; // in flight
    unsigned retry_count; // total retries after malformed answers
    // These are never allocated, because c-ares would keep using a socket that got no watcher.
    ev_io sockets[MAX_DNS_SOCKETS]; // with a descriptor of -1 if unused
    ev_timer timeout;
    const struct conf *conf; // held, for its name servers
    uint64_t settings_hash;
};

void dns_channel_init(struct dns_channel *channel, struct ev_loop *loop);
void dns_channel_free(struct dns_channel *channel);

void dns_channel_configure(struct dns_channel *channel, const struct conf *conf);

// Returns whether the conf's name servers or /etc/resolv.conf have changed since the last call. If
// so, queries in flight end with ARES_EDESTRUCTION. Do not call this from a query's callback.
bool dns_channel_follow_settings(struct dns_channel *channel);

// Call before a query, to set up `ares`, `hosts` and `domains`. Returns a c-ares status.
int dns_channel_open(struct dns_channel *channel);
// Call after starting a query, to set the timer.
void dns_channel_arm(struct dns_channel *channel);
