// The directives of the top level and of `listen` blocks, with their defaults and ranges.
#include "conf/directives/directives.h"

#include <string.h>

#include "conf/match/access_table.h"
#include "conf/match/routing_table.h"
#include "spliced/base/syslog_target.h"

#define GIB ((uint64_t)1 << 30)
#define PIB ((uint64_t)1 << 50)

#define IN_TOP(member) VALUE_AT(struct conf, member)
#define IN_LISTEN(member) VALUE_AT(struct listen_conf, member)
#define IN_MIRROR(member) VALUE_AT(struct mirror_conf, member)
#define STREAMS .is_unused = serves_only_udp
#define FACILITY .type = &choice_type, .choices = syslog_facility_words
#define CAPTURES (~(KIND(MIRROR_SHADOW) | KIND(MIRROR_RECENT)))

const char *const relay_mode_words[] = {"auto", "splice", "copy", "kernel", NULL};

// clang-format off

static const struct field mirror_fields[] = {
    {"kind", FIELD_WORD, IN_MIRROR(sink.kind),
        CHOICES("pipe", "file", "stdout", "shadow", "recent")},
    {"path", FIELD_WORD, IN_MIRROR(sink.path), .type = &mirror_path_type,
        .kinds = KIND(MIRROR_PIPE) | KIND(MIRROR_FILE)},
    {"target", FIELD_WORD, IN_MIRROR(target), .type = &target_type, .kinds = KIND(MIRROR_SHADOW)},
    {"format", FIELD_OPTION, IN_MIRROR(sink.format), CHOICES("pcapng", "text", "hex", "raw"),
        .preset = "pcapng", .kinds = CAPTURES},
    {"direction", FIELD_OPTION, IN_MIRROR(selection.direction), CHOICES("both", "client", "server"),
        .preset = "both", .kinds = CAPTURES},
    {"sample", FIELD_OPTION, IN_MIRROR(selection.sample), .type = &percent_type, .preset = "100%"},
    {"client", FIELD_OPTION, IN_MIRROR(selection.client), .type = &cidr_type},
    {"first", FIELD_OPTION, IN_MIRROR(selection.first), SIZE(1, PIB),
        .kinds = ~KIND(MIRROR_RECENT)},
    {"size", FIELD_OPTION, IN_MIRROR(size), SIZE(64, MIB), .preset = "4k",
        .kinds = KIND(MIRROR_RECENT)},
    {"port", FIELD_OPTION, IN_MIRROR(selection.port), NUMBER(1, UINT16_MAX), .kinds = CAPTURES},
    {"buffer", FIELD_OPTION, IN_MIRROR(sink.buffer), SIZE(64 * KIB, GIB), .preset = "16m"},
    {"max-size", FIELD_OPTION, IN_MIRROR(sink.max_size), SIZE(KIB, PIB),
        .kinds = KIND(MIRROR_FILE)},
    {"keep", FIELD_OPTION, IN_MIRROR(sink.keep), NUMBER(1, 1000000), .kinds = KIND(MIRROR_FILE)},
    {0},
};

static const struct field access_log_fields[] = {
    {"target", FIELD_WORD, VALUE_AT(struct access_log_conf, target), .type = &log_path_type},
    {"format", FIELD_OPTION, VALUE_AT(struct access_log_conf, format), CHOICES("text", "json"),
        .preset = "text"},
    {"facility", FIELD_OPTION, VALUE_AT(struct access_log_conf, facility), FACILITY},
    {"skip-empty", FIELD_FLAG, VALUE_AT(struct access_log_conf, skips_empty)},
    {0},
};

static const struct field log_fields[] = {
    {"target", FIELD_WORD, VALUE_AT(struct log_conf, target), .type = &log_target_type},
    {"format", FIELD_OPTION, VALUE_AT(struct log_conf, format), CHOICES("text", "json"),
        .preset = "text"},
    {"facility", FIELD_OPTION, VALUE_AT(struct log_conf, facility), FACILITY},
    {0},
};

// clang-format on

static void finish_mirror(struct loader *loader, void *item)
{
    struct mirror_conf *mirror = item;
    mirror->selection.has_client = item_has(mirror, "client");
    if (mirror->sink.kind == MIRROR_STDOUT) {
        mirror->sink.path = "-";
        if (!item_given(mirror, "format"))
            mirror->sink.format = MIRROR_TEXT;
    }
    if (mirror->sink.kind == MIRROR_RECENT && !item_given(mirror, "buffer"))
        mirror->sink.buffer = 64 * MIB;
    if (item_is_valid(mirror) && mirror->sink.buffer < 4 * mirror->size)
        loader_error(loader, mirror->location,
                     "buffer= must be at least 4 times size=, since it is shared by all of this "
                     "listener's connections");
    if (mirror->target.file)
        loader_error(loader, item_given(mirror, "target")->location,
                     "a shadow's target must be an upstream or an address; to capture to a file, "
                     "write \"mirror file\"");
    if (item_has(mirror, "keep") && !item_given(mirror, "max-size") && !item_note(mirror, NULL))
        loader_error(loader, item_given(mirror, "keep")->location,
                     "keep= needs max-size=, since only a file with a size limit is rotated");
}

static const struct shape listen_shape;

static unsigned bind_kind(const struct address_spec *address)
{
    if (address->kind == ADDRESS_SYSTEMD)
        return BINDS_SYSTEMD;
    return address->is_udp ? BINDS_UDP : BINDS_STREAM;
}

static bool serves_only_udp(const void *item)
{
    return !listen_may_serve_streams(item);
}

static void finish_listen(struct loader *loader, void *item)
{
    struct listen_conf *listener = item;
    struct relay_conf *relay = &listener->relay;
    for (size_t i = 0; i < listener->bind_count; i++)
        listener->bind_kinds |= bind_kind(&listener->binds[i].address);
    datagrams_resolve(loader, shape_find(&listen_shape, true, "datagrams", strlen("datagrams")),
                      listener);
    if (!item_given(item, "half-close-timeout"))
        relay->half_close_timeout = MIN(relay->half_close_timeout, relay->idle_timeout);
    if (!item_given(item, "to") && !item_given(item, "route") && !item_note(item, NULL))
        loader_error(loader, listener->location, "this listen block needs \"to\"");
    access_compile(loader, listener);
    routing_compile(loader, listener);
}

static void check_facility(struct loader *loader, const void *item, const char *target)
{
    if (item_has(item, "target") && item_has(item, "facility") &&
        strncmp(target, SYSLOG_PREFIX, strlen(SYSLOG_PREFIX)) != 0)
        loader_error(loader, item_given(item, "facility")->location,
                     "facility= needs a syslog target, such as syslog:local");
}

static void finish_access_log(struct loader *loader, void *item)
{
    check_facility(loader, item, ((struct access_log_conf *)item)->target);
}

static void finish_log(struct loader *loader, void *item)
{
    check_facility(loader, item, ((struct log_conf *)item)->target);
}

static const struct shape access_log_shape = {.fields = access_log_fields,
                                              .finish = finish_access_log};
static const struct shape log_shape = {.fields = log_fields, .finish = finish_log};
static const struct shape mirror_shape = {.fields = mirror_fields, .finish = finish_mirror};

// clang-format off

static const struct field listen_fields[] = {
    {"name", FIELD_WORD, IN_LISTEN(name), .type = &name_type},
    {"bind", ARRAY_AT(struct listen_conf, binds, bind_count), .shape = &bind_shape,
        .repeats = true, .is_required = true},
    {"datagrams", ARRAY_AT(struct listen_conf, datagram_line, datagram_line_count),
        .shape = &datagram_shape},
    {"to", IN_LISTEN(to), .type = &target_type},
    {"route", ARRAY_AT(struct listen_conf, routes, route_count), .shape = &route_shape,
        .repeats = true},
    {"fallback", IN_LISTEN(fallback), .type = &target_type},
    {"allow", ARRAY_AT(struct listen_conf, rules, rule_count), .shape = &allow_shape,
        .repeats = true, .shares_list = true},
    {"deny", ARRAY_AT(struct listen_conf, rules, rule_count), .shape = &deny_shape,
        .repeats = true, .shares_list = true},
    {"max-connections", ARRAY_AT(struct listen_conf, limit, limit_count), .shape = &limit_shape},
    {"connection-rate", IN_LISTEN(connection_rate), .type = &rate_type, .min = 1,
        .max = 1000000},
    {"bandwidth", IN_LISTEN(relay.bandwidth), .type = &bandwidth_type, .min = 1, .max = PIB,
        STREAMS},
    {"accept-proxy", ARRAY_AT(struct listen_conf, accept_proxy, accept_proxy_count),
        .shape = &accept_proxy_shape},
    {"tls", ARRAY_AT(struct listen_conf, certificates, certificate_count),
        .shape = &certificate_shape, .repeats = true, STREAMS},
    {"starttls", IN_LISTEN(starttls), CHOICES("off", "postgres"), STREAMS},
    {"handshake-timeout", IN_LISTEN(handshake_timeout), TIMEOUT, .preset = "5s", .inherits = true},
    {"relay", IN_LISTEN(relay.mode), .type = &choice_type, .choices = relay_mode_words,
        .preset = "auto", .inherits = true, STREAMS},
    {"coalesce", IN_LISTEN(datagrams.coalesce), .type = &duration_type, .min = MILLISECOND / 10,
        .max = MINUTE, .preset = "off", .inherits = true},
    {"idle-timeout", IN_LISTEN(relay.idle_timeout), TIMEOUT, .preset = "off", .inherits = true,
        STREAMS},
    {"half-close-timeout", IN_LISTEN(relay.half_close_timeout), TIMEOUT, .preset = "10m",
        .inherits = true, STREAMS},
    // The kernel takes at most 32767 seconds.
    {"keepalive", IN_LISTEN(relay.keepalive), .type = &duration_type, .min = SECOND,
        .max = 9 * HOUR, .preset = "60s", .inherits = true, STREAMS},
    {"socket-buffer", IN_LISTEN(relay.socket_buffer), SIZE(16 * KIB, GIB), .inherits = true},
    {"mirror", ARRAY_AT(struct listen_conf, mirrors, mirror_count), .shape = &mirror_shape,
        .repeats = true},
    {0},
};

static const struct shape listen_shape = {.fields = listen_fields, .finish = finish_listen};

static const struct field top_fields[] = {
    {"workers", IN_TOP(workers), NUMBER(1, 1024), .zero_word = "auto", .preset = "auto"},
    {"log-level", IN_TOP(log_level), CHOICES("error", "warn", "info", "debug"), .preset = "info"},
    {"log", ARRAY_AT(struct conf, log, log_count), .shape = &log_shape},
    {"access-log", ARRAY_AT(struct conf, access_logs, access_log_count),
        .shape = &access_log_shape},
    {"control", IN_TOP(control), .type = &control_path_type},
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the value is the pointer
    {"metrics", IN_TOP(metrics), .type = &metrics_address_type},
    {"status-page", ARRAY_AT(struct conf, status_pages, status_page_count),
        .shape = &status_page_shape},
    {"user", IN_TOP(user), .type = &user_type},
    {"sandbox", IN_TOP(is_sandboxed), CHOICES("off", "on"), .preset = "on"},
    {"pid-file", IN_TOP(pid_file), .type = &pid_path_type},
    {"max-connections", IN_TOP(max_connections), NUMBER(1, 1000000000)},
    {"pipe-size", IN_TOP(pipe_size), SIZE(4 * KIB, GIB), .preset = "1m"},
    {"drain-delay", IN_TOP(drain_delay), .type = &duration_type, .max = HOUR, .preset = "0s"},
    {"drain-timeout", IN_TOP(drain_timeout), .type = &duration_type, .preset = "30s"},
    {"resolver", ARRAY_AT(struct conf, resolvers, resolver_count), .type = &resolver_type},
    {"listen", ARRAY_AT(struct conf, listeners, listener_count), .shape = &listen_shape,
        .repeats = true},
    {"upstream", ARRAY_AT(struct conf, upstreams, upstream_count), .shape = &upstream_shape,
        .repeats = true},
    {0},
};

// clang-format on

const struct shape conf_shape = {.fields = top_fields};
