// The conf as pure values: checked, with every default filled in and every path absolute.
// It never changes once loaded, and any thread may hold a reference.
#pragma once

#include "spliced/base/address.h"
#include "spliced/base/clock.h"
#include "spliced/base/log.h"
#include "spliced/base/map.h"
#include "spliced/base/text.h"
#include "spliced/conf/relay_conf.h"
#include "spliced/wire/hello.h"
#include "spliced/wire/server_name.h"

struct conf_location {
    const char *file;
    unsigned line, column;
    unsigned order; // grows as the conf is read, through includes too
};

// Puts "file:line:column: " before the message, and returns `error`.
int conf_location_failure(struct conf_location location, int error, struct failure *failure);

// What was written, and where. Only the conf layer looks inside.
struct conf_given;

enum mirror_kind {
    MIRROR_PIPE,
    MIRROR_FILE,
    MIRROR_STDOUT, // also `--mirror -`
    MIRROR_SHADOW, // has a target, and of a sink only the buffer
};

enum mirror_format {
    MIRROR_PCAPNG,
    MIRROR_TEXT,
    MIRROR_HEX,
    MIRROR_RAW,
};

enum mirror_direction {
    MIRROR_BOTH,
    MIRROR_FROM_CLIENT,
    MIRROR_FROM_SERVER,
};

#define SAMPLE_ALL 1000000U

// Where mirrored bytes go. Mirrors that name one path share its sink and agree on all of this.
struct sink_conf {
    enum mirror_kind kind;
    const char *path; // "-" for MIRROR_STDOUT
    enum mirror_format format;
    uint64_t buffer;
    uint64_t max_size; // 0: never rotate
    unsigned keep;     // rotated files kept beside the current one; 0: all
};

// Which bytes a mirror takes.
struct mirror_selection {
    enum mirror_direction direction;
    unsigned sample; // connections in a million
    bool has_client;
    struct cidr client;
    uint64_t first; // bytes of each direction; 0: all
    uint16_t port;  // 0: the server's own
};

// All NULL if none is given.
struct target_conf {
    const char *name;                     // the upstream's, or file:PATH
    const struct upstream_conf *upstream; // NULL for a file
    const struct address_spec *address;   // NULL unless the TARGET is an ADDR
    const char *file;
};

struct mirror_conf {
    struct conf_location location;
    struct conf_given *given;
    struct sink_conf sink;
    struct mirror_selection selection;
    struct target_conf target;
};

#define MAX_WEIGHT 65535

enum server_family {
    FAMILY_ANY,
    FAMILY_IPV4,
    FAMILY_IPV6,
};

struct server_conf {
    struct conf_location location;
    struct conf_given *given;
    struct address_spec address;
    const char *name; // the address as text, unless given
    bool has_name;
    unsigned weight;
    bool is_backup;
    unsigned max_connections; // 0: no limit
    uint16_t check_port;      // 0: the check's
    enum server_family family;
};

enum check_kind {
    CHECK_TCP,
    CHECK_HTTP,
    CHECK_SCRIPT,
    CHECK_EXEC,
};

extern const char *const check_kind_words[];

#define HTTP_STATUS_END 600

struct status_set {
    uint8_t bits[HTTP_STATUS_END / 8];
};

static inline bool status_set_has(const struct status_set *set, unsigned status)
{
    return status < HTTP_STATUS_END && (set->bits[status / 8] & 1U << status % 8);
}

struct script_step {
    struct conf_location location;
    struct conf_given *given;
    bool is_expect;
    struct bytes text;
    struct bytes fail; // may be empty
};

enum proxy_version {
    PROXY_OFF,
    PROXY_V1,
    PROXY_V2,
};

enum check_tls {
    CHECK_TLS_OFF,
    CHECK_TLS_ON,
    CHECK_TLS_NO_VERIFY,
};

enum wrong_answer {
    WRONG_ANSWER_DOWN,
    WRONG_ANSWER_COUNT,
};

enum check_close {
    CHECK_CLOSE_RESET,
    CHECK_CLOSE_FIN,
};

struct check_conf {
    struct conf_location location;
    struct conf_given *given;
    enum check_kind kind;
    uint64_t probe_hash; // of all but the timings
    nanoseconds interval, timeout;
    unsigned rise, fall;
    uint16_t port; // 0: the server's own
    enum wrong_answer wrong_answer;
    enum check_close close;

    // Where these are not given: as the traffic on its port, and plain on another.
    bool has_send_proxy, has_tls;
    enum proxy_version send_proxy;
    enum check_tls tls;
    const char *authorities, *name; // or NULL

    const char *path, *method;
    const char *host; // or NULL
    const char **headers;
    size_t header_count;
    struct status_set statuses;

    struct script_step *steps;
    size_t step_count;

    const char *program;
    const char **arguments;
    size_t argument_count;
};

// The hashes come last.
enum balance {
    BALANCE_ROUND_ROBIN,
    BALANCE_LEAST_CONNECTIONS,
    BALANCE_RANDOM,
    BALANCE_FIRST,
    BALANCE_SINGLE,
    BALANCE_HASH_CLIENT,
    BALANCE_HASH_SNI,
};

const char *balance_words(enum balance balance);

enum on_down {
    ON_DOWN_KEEP,
    ON_DOWN_CLOSE,
};

enum on_up {
    ON_UP_KEEP,
    ON_UP_CLOSE_BACKUPS,
};

enum close_notify {
    CLOSE_NOTIFY_REQUIRED,
    CLOSE_NOTIFY_OPTIONAL,
};

// Any string may be NULL.
struct upstream_tls_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *authorities, *name;
    const char *certificate, *key;
    bool verifies;
    enum close_notify close_notify;
    struct bytes alpn_list; // as on the wire; for clients that agreed on no protocol
};

struct upstream_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *name;
    bool is_implicit; // made for a TARGET that is an ADDR, and named by that address
    struct server_conf *servers;
    size_t server_count;
    enum balance balance;
    nanoseconds connect_timeout, queue_timeout;
    unsigned retries;
    struct check_conf *checks;
    size_t check_count;
    enum on_down on_down;
    enum on_up on_up;
    struct endpoint *sources; // a lone AF_UNSPEC stands for `client`
    size_t source_count;
    enum proxy_version send_proxy;
    struct upstream_tls_conf *tls; // or NULL
    size_t tls_count;
};

static inline bool upstream_is_transparent(const struct upstream_conf *upstream)
{
    return upstream->source_count && upstream->sources[0].family == AF_UNSPEC;
}

static inline bool target_hashes_names(const struct target_conf *target)
{
    return target->upstream && target->upstream->balance == BALANCE_HASH_SNI;
}

struct route_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *sni, *sni_map; // or NULL
    struct bytes alpn;         // may be empty
    bool has_protocol, has_client;
    enum protocol protocol;
    struct cidr client;
    struct target_conf to; // as written; routing_choose gives the one to use
};

// One of the distinct targets that a listener's routes and maps name.
struct route_target {
    struct target_conf target;
    const struct conf_given *written;
};

// `all`, a file of networks, or one network.
struct client_set {
    bool is_all;
    const char *path;
    struct cidr network;
};

struct access_rule {
    struct conf_location location;
    struct conf_given *given;
    bool allows;
    struct client_set *clients;
    size_t client_count;
};

struct connection_limit {
    struct conf_location location;
    struct conf_given *given;
    unsigned total;
    unsigned per_client; // 0: no limit
};

struct source_list {
    struct cidr *networks;
    size_t count;
    bool has_unix;
};

struct accept_proxy_conf {
    struct conf_location location;
    struct conf_given *given;
    struct source_list from;
};

struct certificate_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *certificate;
    const char *key;                // NULL: in the certificate's file
    const char *client_authorities; // or NULL
    struct bytes alpn_list;         // as on the wire
    bool sends_tickets;
    enum close_notify close_notify;
};

struct bind_conf {
    struct conf_location location;
    struct conf_given *given;
    struct address_spec address;
    // Of a unix socket's file.
    bool has_mode;
    unsigned mode;
    const char *owner, *group; // or NULL
};

struct listen_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *name;
    struct bind_conf *binds;
    size_t bind_count;
    struct target_conf to, fallback;
    struct route_conf *routes;
    size_t route_count;
    struct route_target *route_targets;
    size_t route_target_count;
    struct routing *routing;       // see routing.h
    bool routes_by_plain_protocol; // ssh or http
    struct access_rule *rules;
    size_t rule_count;
    struct access *access;          // see access.h
    struct connection_limit *limit; // or NULL
    size_t limit_count;
    unsigned connection_rate; // a second for each client; 0: no limit
    nanoseconds handshake_timeout;
    struct accept_proxy_conf *accept_proxy; // or NULL
    size_t accept_proxy_count;
    struct certificate_conf *certificates;
    size_t certificate_count;
    struct relay_conf relay;
    struct mirror_conf *mirrors;
    size_t mirror_count;
};

enum access_format {
    ACCESS_TEXT,
    ACCESS_JSON,
};

struct access_log_conf {
    struct conf_location location;
    struct conf_given *given;
    const char *target; // a path, "stdout" or "off"
    enum access_format format;
};

// Every TARGET of a listener, by number, for as long as this returns one. Some may be empty.
const struct target_conf *listen_target(const struct listen_conf *listener, size_t index);

// How many of them may get real traffic. The rest are those of its mirrors, in order.
size_t listen_real_target_count(const struct listen_conf *listener);

enum {
    TARGET_TO,
    TARGET_FALLBACK, // those of routes follow
};

struct conf {
    struct conf_location location;
    struct conf_given *given;
    unsigned workers; // 0: auto
    enum log_level log_level;
    bool is_sandboxed;
    const char *pid_file;                // or NULL
    const char *user;                    // or NULL
    const char *control;                 // a path, "off", or NULL for the default places
    const struct address_spec *metrics;  // or NULL
    struct access_log_conf *access_logs; // read it with conf_access_log
    size_t access_log_count;
    uint64_t pipe_size;
    nanoseconds drain_delay, drain_timeout;
    unsigned max_connections;   // 0: what the descriptor limit allows
    struct endpoint *resolvers; // none: the system's
    size_t resolver_count;
    struct listen_conf *listeners;
    size_t listener_count;
    struct upstream_conf *upstreams; // the implicit ones too
    size_t upstream_count;
    const char **secrets; // what ${file:} gave, unless secrets are to be shown
    size_t secret_count;
};

// `spliced --listen ADDR --to ADDR... [--mirror PATH|-]`
struct conf_flags {
    const char *const *listen;
    size_t listen_count;
    const char *const *to;
    size_t to_count;
    const char *mirror; // or NULL
};

// These return NULL for a bad conf. Every error and warning is added to `report` as a line of
// `file:line:column: what is wrong`. They read files, but bind and resolve nothing.
const struct conf *conf_load(const char *path, bool show_secrets, struct text *report);
const struct conf *conf_from_flags(const struct conf_flags *flags, struct text *report);

// conf_load for bytes in memory, as if they were the file at `path`.
const struct conf *conf_parse(const char *path, const void *bytes, size_t length, bool show_secrets,
                              struct text *report);

// Adds the effective conf, itself a valid conf.
void conf_print(const struct conf *conf, bool show_secrets, struct text *out);

// NULL if it is off.
const struct access_log_conf *conf_access_log(const struct conf *conf);

const struct conf *conf_hold(const struct conf *conf);
void conf_release(const struct conf *conf); // takes NULL
