// Where connections go: `upstream` blocks, their servers, and the targets that name them.
#pragma once

#include "spliced/base/address.h"
#include "spliced/conf/check_conf.h"

#define MAX_WEIGHT 65535

enum server_family {
    FAMILY_ANY,
    FAMILY_IPV4,
    FAMILY_IPV6,
};

// A `server` line.
struct server_conf {
    struct conf_location location;
    struct conf_given *given;
    struct address_spec address;
    const char *name; // name=, or else the address as text
    bool has_name;
    unsigned weight;
    bool is_backup, is_disabled;
    unsigned max_connections; // 0: no limit
    uint16_t check_port;      // 0: the port that the check uses
    enum server_family family;
};

// The hash methods must stay last.
enum balance {
    BALANCE_ROUND_ROBIN,
    BALANCE_LEAST_CONNECTIONS,
    BALANCE_RANDOM,
    BALANCE_FIRST,
    BALANCE_SINGLE,
    BALANCE_HASH_CLIENT,
    BALANCE_HASH_SNI,
};

// The method as it is written in a conf.
const char *balance_words(enum balance balance);

// What happens to a server's connections when it goes down.
enum on_down {
    ON_DOWN_KEEP,
    ON_DOWN_CLOSE,
};

// What happens to the connections of backup servers when a primary server comes up.
enum on_up {
    ON_UP_KEEP,
    ON_UP_CLOSE_BACKUPS,
};

enum backups_use {
    BACKUPS_FIRST,
    BACKUPS_ALL,
};

// The state of the regular servers in which backups get clients.
enum backups_when {
    BACKUPS_WHEN_DOWN,
    BACKUPS_WHEN_FULL, // or down
};

// A `backups` line.
struct backups_conf {
    struct conf_location location;
    struct conf_given *given;
    enum backups_use use;
    enum backups_when when;
};

// Whether a TLS peer must send close_notify before it closes.
enum close_notify {
    CLOSE_NOTIFY_REQUIRED,
    CLOSE_NOTIFY_OPTIONAL,
};

// The protocol in which TLS is asked for, before the handshake.
enum starttls_protocol {
    STARTTLS_OFF,
    STARTTLS_POSTGRES,
};

// The `tls` line of an upstream. Any string may be NULL.
struct upstream_tls_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *authorities, *name;
    const char *certificate, *key;
    bool verifies;
    enum close_notify close_notify;
    struct bytes alpn_list; // in wire format; offered if the client negotiated no protocol
};

// An `upstream` block.
struct upstream_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *name;
    bool is_implicit; // created for a target that is an address, and named after it
    struct server_conf *servers;
    size_t server_count;
    enum balance balance;
    nanoseconds slow_start;       // 0 or DURATION_OFF: none
    struct backups_conf *backups; // or NULL
    size_t backups_count;
    nanoseconds connect_timeout, queue_timeout;
    unsigned retries;
    struct check_conf *checks;
    size_t check_count;
    enum on_down on_down;
    enum on_up on_up;
    struct endpoint *sources; // a single AF_UNSPEC stands for `source client`
    size_t source_count;
    enum proxy_version send_proxy;
    unsigned proxy_tlvs;           // enum proxy_tlvs
    bool sends_proxy_once;         // over UDP, only on a session's first datagram
    struct upstream_tls_conf *tls; // or NULL
    size_t tls_count;
    enum starttls_protocol starttls;
};

static inline bool upstream_is_transparent(const struct upstream_conf *upstream)
{
    return upstream->source_count && upstream->sources[0].family == AF_UNSPEC;
}

// The TARGET of `to`, `fallback`, a route or a shadow. All NULL if it is not set.
struct target_conf {
    const char *name;                     // the upstream's name, or file:PATH
    const struct upstream_conf *upstream; // NULL for a file
    const struct address_spec *address;   // NULL unless the target was written as an address
    const char *file;
};

static inline bool target_hashes_names(const struct target_conf *target)
{
    return target->upstream && target->upstream->balance == BALANCE_HASH_SNI;
}
