// A health check: the `check` line of an upstream.
#pragma once

#include "spliced/base/clock.h"
#include "spliced/conf/location.h"

enum check_kind {
    CHECK_TCP,
    CHECK_HTTP,
    CHECK_SCRIPT,
    CHECK_EXEC,
    CHECK_DNS,
    CHECK_POSTGRES,
    CHECK_MYSQL,
    CHECK_REDIS,
    CHECK_LDAP,
};

extern const char *const check_kind_words[];

#define HTTP_STATUS_END 600

// A set of HTTP status codes.
struct status_set {
    uint8_t bits[HTTP_STATUS_END / 8];
};

static inline bool status_set_has(const struct status_set *set, unsigned status)
{
    return status < HTTP_STATUS_END && (set->bits[status / 8] & 1U << status % 8);
}

// A `send` or `expect` line of `check script`.
struct script_step {
    struct conf_location location;
    struct conf_given *given;
    bool is_expect;
    struct bytes text;
    struct bytes fail; // of `expect`: text that fails the check; may be empty
};

// Of the PROXY protocol header that is sent to a server.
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

// Whether a wrong answer marks the server down at once, or counts towards `fall`.
enum wrong_answer {
    WRONG_ANSWER_DOWN,
    WRONG_ANSWER_COUNT,
};

// How `check tcp` closes its connection.
enum check_close {
    CHECK_CLOSE_RESET,
    CHECK_CLOSE_FIN,
};

enum script_transport {
    SCRIPT_OVER_TCP,
    SCRIPT_OVER_UDP,
};

enum check_role {
    CHECK_ROLE_ANY,
    CHECK_ROLE_PRIMARY,
    CHECK_ROLE_REPLICA,
};

struct check_conf {
    struct conf_location location;
    struct conf_given *given;
    enum check_kind kind;
    uint64_t probe_hash; // of the options that say what is sent and expected, not when
    nanoseconds interval, timeout;
    unsigned rise, fall;
    uint16_t port; // 0: the server's own
    enum wrong_answer wrong_answer;
    enum check_close close;

    // Without these options, a check on the traffic's port uses the upstream's `send-proxy` and
    // `tls`. A check on another port uses neither.
    bool has_send_proxy, has_tls;
    enum proxy_version send_proxy;
    enum check_tls tls;
    const char *authorities, *name; // ca= and name=; or NULL

    // `check http`
    const char *path, *method;
    const char *host; // or NULL
    const char **headers;
    size_t header_count;
    struct status_set statuses;

    // `check script`
    struct script_step *steps;
    size_t step_count;
    enum script_transport transport;

    // `check exec`
    const char *program;
    const char **arguments;
    size_t argument_count;

    // `check dns`
    const char *domain;
    uint16_t record_type;

    // `check postgres`, `check mysql` and `check redis`
    const char *user, *password, *database; // or NULL
    enum check_role role;
};

static inline bool check_uses_udp(const struct check_conf *check)
{
    return check->kind == CHECK_DNS || check->transport == SCRIPT_OVER_UDP;
}
