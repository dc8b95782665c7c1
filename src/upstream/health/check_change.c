// What a reload or an upgrade does to a server's checks. A check with the same definition keeps its
// state. A changed check becomes unproven: it takes no server down until it has passed on one.
#include "upstream/health/check.h"

#include <errno.h>
#include <inttypes.h>

#include "spliced/upstream/health/health.h"

static uint64_t hash_string(const char *string, uint64_t hash)
{
    return string ? hash_bytes(string, strlen(string) + 1, hash) : hash + 1;
}

uint64_t check_definition_hash(const struct upstream_conf *upstream, const struct check_conf *check)
{
    if (check->kind == CHECK_EXEC)
        return check->probe_hash;
    // A mistake in these upstream settings fails a check, just like a mistake in its own line.
    uint64_t hash = check->probe_hash + upstream->send_proxy;
    if (check_uses_udp(check) && upstream->sends_proxy_once)
        hash = hash_string("once", hash);
    if (upstream->starttls)
        hash = hash_string("starttls", hash);
    for (size_t i = 0; i < upstream->source_count; i++)
        if (upstream->sources[i].family != AF_UNSPEC)
            hash = hash_string(endpoint_ip_text(&upstream->sources[i]).text, hash);
    const struct upstream_tls_conf *tls = upstream->tls;
    if (!tls)
        return hash;
    const char *words[] = {tls->authorities, tls->name, tls->certificate, tls->key,
                           tls->verifies ? "on" : "off"};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        hash = hash_string(words[i], hash);
    return tls->alpn_list.length ? hash_bytes(tls->alpn_list.data, tls->alpn_list.length, hash)
                                 : hash;
}

bool monitor_matches(const struct monitor *monitor, const struct upstream_conf *conf,
                     uint16_t check_port)
{
    if (monitor->check_count != conf->check_count)
        return false;
    for (size_t i = 0; i < conf->check_count; i++) {
        const struct check_record *record = &monitor->checks[i].record;
        if (record->port != check_port ||
            record->definition != check_definition_hash(conf, &conf->checks[i]))
            return false;
    }
    return true;
}

static void set_proof(struct check *check, enum check_proof proof)
{
    struct monitor_group *group = &check->monitor->server->upstream->monitors;
    check->record.proof = proof;
    group->may_have_unproven |= proof != CHECK_PROVEN;
    group->changes += proof != CHECK_PROVEN;
}

static uint64_t files_hash(const struct check *check)
{
    const struct upstream_tls *tls = check->monitor->server->upstream->tls;
    bool uses_tls = tls && tls->checks[check - check->monitor->checks] &&
                    (check->probe.conf->has_tls || probe_uses_traffic_port(&check->probe));
    return uses_tls ? tls->files_hash : 0;
}

// A shorter timeout or changed TLS files can make a check fail everywhere, even with the same
// definition. Returns whether either is the case.
static bool take_settings(struct check *check)
{
    struct check_record *record = &check->record;
    bool may_fail =
        check->probe.conf->timeout < record->timeout || files_hash(check) != record->files;
    record->timeout = check->probe.conf->timeout;
    record->files = files_hash(check);
    if (may_fail && record->proof == CHECK_PROVEN)
        set_proof(check, CHECK_UNPROVEN);
    return may_fail;
}

void monitor_follow(struct monitor *monitor, const struct upstream_conf *conf)
{
    for (size_t i = 0; i < monitor->check_count; i++) {
        struct check *check = &monitor->checks[i];
        check_follow(check, &conf->checks[i]);
        if (take_settings(check) && check_is_started(check)) {
            check->last_result = RESULT_NONE;
            check_run_now(check);
        }
    }
}

// The saved form looks like "8f3a,u0;5be1:0:77359400:0:0". It starts with the monitor's hash and,
// after commas, each check's state and streak. Release 0.1.0 knows only that part. After semicolons
// follow each check's definition, port, timeout, proof and files.
static const char state_letters[] = {
    [SERVER_UNCHECKED] = 'n', [SERVER_UP] = 'u', [SERVER_DOWN] = 'd'};

void monitor_save(const struct monitor *monitor, struct text *saved)
{
    text_printf(saved, "%" PRIx64, monitor->hash);
    for (size_t i = 0; i < monitor->check_count; i++)
        text_printf(saved, ",%c%u", state_letters[monitor->checks[i].record.state],
                    monitor->checks[i].record.streak);
    for (size_t i = 0; i < monitor->check_count; i++) {
        const struct check_record *record = &monitor->checks[i].record;
        text_printf(saved, ";%" PRIx64 ":%x:%" PRIx64 ":%x:%" PRIx64, record->definition,
                    record->port, (uint64_t)record->timeout, record->proof, record->files);
    }
}

// What follows the nth separator, counted from 0; or NULL.
static const char *find_item(const char *saved, char separator, size_t nth)
{
    for (size_t i = 0; i <= nth && saved; i++)
        if ((saved = strchr(saved, separator)))
            saved++;
    return saved;
}

static uint64_t read_field(const char *item, size_t nth)
{
    const char *field = nth ? find_item(item, ':', nth - 1) : item;
    return field ? strtoull(field, NULL, 16) : 0;
}

// Reads the nth record of the server's `saved_checks`. Returns 0 or -ENOENT.
static int load_record(const struct monitor *monitor, size_t nth, struct check_record *record)
{
    const char *saved = monitor->server->saved_checks;
    const char *result = find_item(saved, ',', nth);
    const char *letter = result ? memchr(state_letters, *result, sizeof(state_letters)) : NULL;
    const char *rest = find_item(saved, ';', nth);
    if (!letter)
        return -ENOENT;
    if (rest) {
        record->definition = read_field(rest, 0);
        record->port = (uint16_t)read_field(rest, 1);
        record->timeout = (nanoseconds)MIN(read_field(rest, 2), (uint64_t)DURATION_OFF);
        record->proof = (enum check_proof)MIN(read_field(rest, 3), (uint64_t)CHECK_PORT_UNPROVEN);
        record->files = read_field(rest, 4);
    } else if (nth < monitor->check_count && read_field(saved, 0) == monitor->hash) {
        // The check's line is the same, but its timeout or its upstream's settings may not be.
        *record = monitor->checks[nth].record;
        record->proof = CHECK_UNPROVEN;
    } else {
        return -ENOENT;
    }
    record->state = (enum server_state)(letter - state_letters);
    record->streak = (unsigned)strtoul(result + 1, NULL, 10);
    return 0;
}

// Gets the nth check that the server had before this monitor. Returns 0 or -ENOENT.
static int find_former(const struct monitor *monitor, size_t nth, struct check_record *record)
{
    const struct monitor *former = monitor->server->monitor;
    if (!former)
        return load_record(monitor, nth, record);
    if (nth >= former->check_count)
        return -ENOENT;
    *record = former->checks[nth].record;
    return 0;
}

static void inherit(struct check *check)
{
    struct check_record *record = &check->record;
    struct check_record former;
    enum check_proof proof = CHECK_UNPROVEN;
    for (size_t i = 0; find_former(check->monitor, i, &former) == 0; i++) {
        bool is_same_definition = former.definition == record->definition;
        bool is_same_port = former.port == record->port;
        if (is_same_definition && is_same_port) {
            *record = former;
            check->saw_other_role = check->monitor->server->has_other_role;
            set_proof(check, former.proof);
            take_settings(check);
            return;
        }
        if (is_same_definition || (is_same_port && former.proof == CHECK_PORT_UNPROVEN))
            proof = CHECK_PORT_UNPROVEN;
    }
    set_proof(check, proof);
    if (check->monitor->server->health == SERVER_UP)
        record->state = SERVER_UP;
}

void monitor_install(struct monitor *monitor)
{
    struct server *server = monitor->server;
    bool are_all_up = true;
    for (size_t i = 0; i < monitor->check_count; i++) {
        monitor->checks[i].record.files = files_hash(&monitor->checks[i]);
        if (server->is_member && !server->is_retired)
            inherit(&monitor->checks[i]);
        are_all_up &= monitor->checks[i].record.state == SERVER_UP;
    }
    monitor_free(server->monitor);
    server->monitor = monitor;
    // A server that is down while its checks are up is sidelined. It keeps its connections, and the
    // state of an upgrade may not have recorded that.
    if (are_all_up && server->health == SERVER_DOWN)
        server->keeps_connections = true;
    if (!are_all_up)
        ev_timer_stop(server->upstream->set->mailbox->loop, &server->sideline_timer);
    if (!are_all_up && server->health == SERVER_UP)
        health_set(server, SERVER_UNCHECKED, "its checks are new");
    if (server->admin_state != SERVER_DISABLED)
        monitor_resume(monitor);
}

void check_prove(struct check *check)
{
    struct upstream *upstream = check->monitor->server->upstream;
    const struct server_set *server_set = upstream_server_set(upstream);
    if (!upstream->monitors.may_have_unproven || check->proved_at == upstream->monitors.changes)
        return;
    if (check->last_result == RESULT_IGNORED)
        log_info("upstream %s: the changed check %s has passed on server %s", upstream->entry.key,
                 check_kind_words[check->probe.conf->kind], check->monitor->server->name);
    check->record.proof = CHECK_PROVEN;
    upstream->monitors.may_have_unproven = false;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct monitor *monitor = server_set->members[i]->monitor;
        struct check *same = &monitor->checks[check - check->monitor->checks];
        bool is_same_port = same->record.port == check->record.port;
        if (is_same_port)
            same->proved_at = upstream->monitors.changes;
        if (same->record.proof == CHECK_UNPROVEN ||
            (same->record.proof == CHECK_PORT_UNPROVEN && is_same_port)) {
            same->record.proof = CHECK_PROVEN;
            // Its last failure may be from before the servers were ready for this check.
            if (same->last_result == RESULT_IGNORED && check_is_started(same))
                check_run_now(same);
        }
        for (size_t j = 0; j < monitor->check_count; j++)
            upstream->monitors.may_have_unproven |= monitor->checks[j].record.proof != CHECK_PROVEN;
    }
}

static void describe(const struct check *check, struct text *lines)
{
    const struct check_conf *conf = check->probe.conf;
    const struct server *server = check->monitor->server;
    text_printf(lines,
                "%s:%u:%u: warning: upstream %s: this check has changed, and has not passed ",
                conf->location.file, conf->location.line, conf->location.column,
                server->upstream->entry.key);
    if (check->record.proof == CHECK_PORT_UNPROVEN)
        text_printf(lines, "on the check-port= of server %s", server->name);
    else
        text_add(lines, "on any server");
    text_printf(lines, "; until it does, it takes no server down (server %s: %s)\n", server->name,
                check->last_result != RESULT_NONE && check->failure ? check->failure
                                                                    : "no answer yet");
}

bool monitors_describe_unproven(const struct upstream *upstream, struct text *lines)
{
    const struct server_set *server_set = upstream_server_set(upstream);
    if (!upstream->conf || !upstream->monitors.may_have_unproven)
        return false;
    bool is_pending = false;
    for (size_t nth = 0; nth < upstream->conf->check_count; nth++) {
        const struct check *example = NULL;
        for (size_t i = 0; i < server_set->member_count; i++) {
            const struct check *check = &server_set->members[i]->monitor->checks[nth];
            if (check->record.proof == CHECK_PROVEN || check->record.state != SERVER_UP ||
                !check_is_started(check))
                continue;
            is_pending |= check->last_result == RESULT_NONE;
            if (!example || example->last_result == RESULT_NONE)
                example = check;
        }
        if (example)
            describe(example, lines);
    }
    return is_pending;
}
