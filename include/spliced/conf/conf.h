// A loaded conf as plain values: checked, with every default filled in and every path absolute. It
// never changes, so any thread may hold a reference.
//
// Each block, and each directive with options, has one struct. This file has the top level and
// `listen`; the *_conf.h headers have the rest. A pointer with a count beside it is an array. A
// struct that may appear only once, such as accept_proxy_conf, is an array of at most one element,
// so its pointer is NULL if it is absent. src/conf/load.c explains how a conf is loaded.
#pragma once

#include "spliced/base/log.h"
#include "spliced/base/map.h"
#include "spliced/base/text.h"
#include "spliced/conf/datagram_conf.h"
#include "spliced/conf/edge_conf.h"
#include "spliced/conf/mirror_conf.h"
#include "spliced/conf/relay_conf.h"
#include "spliced/wire/server_name.h"

enum {
    BINDS_STREAM = 1, // TCP or unix
    BINDS_UDP = 2,
    BINDS_SYSTEMD = 4, // either of them; known only at run time
};

// A `listen` block.
struct listen_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *name;
    struct bind_conf *binds;
    size_t bind_count;
    unsigned bind_kinds; // BINDS_ flags

    // Where connections go.
    struct target_conf to, fallback;
    struct route_conf *routes;
    size_t route_count;
    struct route_target *route_targets;
    size_t route_target_count;
    struct routing *routing; // see match/routing.h
    bool routes_by_host, has_passthrough;

    // Which clients are admitted.
    struct access_rule *rules;
    size_t rule_count;
    struct access *access;          // see match/access.h
    struct connection_limit *limit; // or NULL
    size_t limit_count;
    unsigned connection_rate; // per second and client; 0: no limit

    // What is read from a client before relaying starts.
    nanoseconds handshake_timeout;
    struct accept_proxy_conf *accept_proxy; // or NULL
    size_t accept_proxy_count;
    struct certificate_conf *certificates;
    size_t certificate_count;
    enum starttls_protocol starttls;
    bool declines_tls; // it has no `tls` but its upstreams do, so none can pass through

    struct relay_conf relay;
    struct datagram_conf datagrams;
    struct datagram_line *datagram_line; // or NULL
    size_t datagram_line_count;
    struct mirror_conf *mirrors;
    size_t mirror_count;
};

static inline bool listen_may_serve_streams(const struct listen_conf *listener)
{
    return listener->bind_kinds & (BINDS_STREAM | BINDS_SYSTEMD);
}

static inline bool listen_may_serve_udp(const struct listen_conf *listener)
{
    return listener->bind_kinds & (BINDS_UDP | BINDS_SYSTEMD);
}

// A listener's targets are numbered: `to`, `fallback`, the targets of routes, then one for each
// mirror.
enum {
    TARGET_TO,
    TARGET_FALLBACK,
};

// The target with this number, or NULL past the last one. A target that is not set is empty.
const struct target_conf *listen_target(const struct listen_conf *listener, size_t index);

// Whether one of its `bind` lines has this port.
bool listen_binds_port(const struct listen_conf *listener, uint16_t port, enum transport transport);

// How many targets may get real traffic, which is all but those of the mirrors.
size_t listen_real_target_count(const struct listen_conf *listener);

// Whether a datagram that arrives at the listener can be sent to the target with this number.
bool listen_target_takes_udp(const struct listen_conf *listener, size_t index);

// Why the listener must not serve a UDP socket, with the remedy, or NULL if it may. A conf with
// such a udp: bind does not load, so only a socket from systemd needs this test.
const char *listen_udp_problem(const struct listen_conf *listener);

// The same for one upstream that the listener's datagrams can reach.
const char *upstream_udp_problem(const struct upstream_conf *upstream, enum datagram_mode mode);

enum access_format {
    ACCESS_TEXT,
    ACCESS_JSON,
};

struct access_log_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *target; // a path, "stdout", "syslog:TARGET" or "off"
    enum access_format format;
    unsigned facility; // as in struct syslog_target
    bool skips_empty;
};

struct log_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *target; // "stderr" or "syslog:TARGET"
    enum log_format format;
    unsigned facility;
};

// The top level.
struct status_page_conf {
    struct conf_location location;
    struct conf_given *given;
    const struct address_spec *address; // NULL for `off`
    struct bytes password;              // empty if there is none
};

struct conf {
    struct conf_location location;
    struct conf_given *given;
    unsigned workers; // 0: auto
    enum log_level log_level;
    bool is_sandboxed;
    const char *pid_file;                  // or NULL
    const char *user;                      // or NULL
    const char *control;                   // a path, "off", or NULL for the default paths
    const struct address_spec *metrics;    // or NULL
    struct status_page_conf *status_pages; // read it with conf_status_page
    size_t status_page_count;
    struct access_log_conf *access_logs; // read it with conf_access_log
    size_t access_log_count;
    struct log_conf *log; // or NULL
    size_t log_count;
    uint64_t pipe_size;
    nanoseconds drain_delay, drain_timeout;
    unsigned max_connections;   // 0: as many as the descriptor limit allows
    struct endpoint *resolvers; // none: the system's
    size_t resolver_count;
    struct listen_conf *listeners;
    size_t listener_count;
    struct upstream_conf *upstreams; // including the implicit ones
    size_t upstream_count;
    const char **secrets; // values of ${file:} that logs must hide; none with --show-secrets
    size_t secret_count;
};

// `spliced --listen ADDR --to ADDR[,ADDR]... [--mirror PATH|-] [--metrics ADDR]`
struct conf_flags {
    const char *const *listen;
    size_t listen_count;
    const char *const *to;
    size_t to_count;
    const char *mirror, *metrics; // or NULL
};

// These return NULL if the conf has an error. They append each error and warning to `report`, as a
// line of `file:line:column: what is wrong`. They read files, but do not bind or resolve addresses.
const struct conf *conf_load(const char *path, bool show_secrets, struct text *report);
const struct conf *conf_from_flags(const struct conf_flags *flags, struct text *report);

// Like conf_load, but reads `bytes` as if they were the file at `path`.
const struct conf *conf_parse(const char *path, const void *bytes, size_t length, bool show_secrets,
                              struct text *report);

// Appends the conf with its defaults filled in. The output is itself a valid conf.
void conf_print(const struct conf *conf, bool show_secrets, struct text *out);

// NULL if the access log is off.
const struct access_log_conf *conf_access_log(const struct conf *conf);

// NULL if there is none.
static inline const struct status_page_conf *conf_status_page(const struct conf *conf)
{
    return conf->status_page_count && conf->status_pages->address ? conf->status_pages : NULL;
}

// A conf starts with one reference, and is freed when the last one is released.
const struct conf *conf_hold(const struct conf *conf);
void conf_release(const struct conf *conf); // accepts NULL
