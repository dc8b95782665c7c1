#include "spliced/upgrade/restore.h"

#include <errno.h>
#include <inttypes.h>

#include "spliced/mirror/saved.h"
#include "spliced/proxy/connection/remote.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/upgrade/finisher/parent.h"
#include "upgrade/finisher/queueing.h"
#include "upgrade/settings_cache.h"

struct restore_pass {
    struct restore *restore;
    struct settings_cache listener_settings;
    size_t count, lost;
};

static bool is_in(const struct map *upstreams, const struct saved_target *target)
{
    return !target->upstream || map_get(upstreams, target->upstream);
}

bool restore_is_possible(const struct restore *restore, const struct map *listeners,
                         const struct map *upstreams, const struct saved_connection *saved)
{
    const struct listen_conf *listener = map_get(listeners, saved->listener);
    switch (saved->phase) {
    case PHASE_RELAY:
        return !saved->relay.is_in_kernel || restore->has_sockmap;
    case PHASE_HEADER:
        return listener;
    case PHASE_HELLO:
        return listener && listener->certificate_count == 0;
    case PHASE_DIAL:
        return is_in(upstreams, &saved->target) && is_in(upstreams, &saved->fallback);
    default:
        return saved->phase == PHASE_ELSEWHERE;
    }
}

struct server *restore_server(const struct connection *connection, const char *key)
{
    const struct upstream *upstream = connection_target(connection)->upstream;
    struct registry_entry *entry = upstream && key ? registry_find(&upstream->servers, key) : NULL;
    return entry ? CONTAINER_OF(entry, struct server, entry) : NULL;
}

void restore_admit(struct connection *connection, const struct saved_connection *saved)
{
    struct listener *listener = connection->settings->listener;
    if (saved->is_admitted && !connection->is_admitted) {
        connection->is_admitted = true;
        listener->admitted++;
    }
    if (saved->is_client_counted && !connection->is_client_counted)
        connection->is_client_counted =
            client_table_enter(&listener->clients, &connection->client, (struct client_limits){0},
                               clock_now()) == CLOSE_NONE;
}

static void restore_flows(struct restore_pass *pass, struct connection *connection,
                          struct state_record *record)
{
    const struct state *state = pass->restore->state;
    for (record++;
         record < state->records + state->record_count && !state_record_is(record, "connection");
         record++) {
        struct state_codec codec = {.record = record};
        const char *path = NULL;
        if (state_record_is(record, "flow"))
            codec_string(&codec, "sink", &path);
        struct sink *sink = path ? sink_set_find(&pass->restore->proxy->sinks, path) : NULL;
        struct mirror_flow *flow = sink ? mirror_observer_inherit(connection, sink) : NULL;
        if (flow)
            mirror_flow_codec(&codec, flow);
        else if (path)
            log_warn("mirror %s: connection %" PRIu64 " is left out", path, connection->id);
    }
}

static int take_server(struct connection *connection, const struct saved_connection *saved)
{
    connection->is_relaying = true;
    connection->server = restore_server(connection, saved->server);
    if (connection->server) {
        upstream_restore_request(connection->server, NULL);
        connection->relay.server_bytes =
            connection->server->counts[connection->worker->index].bytes;
    }
    connection->server_name = saved->server_name ? strdup(saved->server_name) : NULL;
    return saved->server_name && !connection->server_name ? -ENOMEM : 0;
}

static int resume_setup(struct connection *connection, struct saved_connection *saved)
{
    enum preread_phase phase = saved->phase == PHASE_HEADER  ? PREREAD_HEADER
                               : saved->phase == PHASE_HELLO ? PREREAD_HELLO
                                                             : PREREAD_OVER;
    bool has_read = phase != PREREAD_OVER || saved->header.length || saved->input.length;
    int result = has_read ? preread_resume(connection, phase, saved->header, saved->input) : 0;
    if (result < 0 || phase != PREREAD_OVER)
        return result;
    saved->dial.server = saved->dial.fd >= 0 ? restore_server(connection, saved->server) : NULL;
    if (!saved->dial.server)
        close_fd(&saved->dial.fd);
    connection_resume_connect(connection, MAX(MIN(saved->routed_at, clock_now()), 1), &saved->dial);
    return 0;
}

static void resume(struct restore_pass *pass, struct connection *connection,
                   struct saved_connection *saved, struct state_record *record)
{
    struct relay_context *context = &connection->worker->relay;
    int result = relay_restore(context, &connection->relay, &saved->relay);
    if (!connection->setup && take_server(connection, saved) < 0)
        result = -ENOMEM;
    bool is_relaying = connection->is_relaying;
    if (result == 0 && !is_relaying)
        result = resume_setup(connection, saved);
    if (result < 0) {
        if (!is_relaying)
            close_fd(&saved->dial.fd);
        connection_close(connection, CLOSE_NO_RESOURCES);
        pass->lost++;
        return;
    }
    pass->count++;
    if (!is_relaying)
        return;
    restore_flows(pass, connection, record);
    if (connection->is_remote) {
        finisher_enlist(pass->restore->finishers, remote_connection_of(connection), saved);
    } else {
        if (saved->owes_keepalive)
            keepalive_set(connection);
        relay_resume(context, &connection->relay);
    }
}

static int adopt(struct restore_pass *pass, struct saved_connection *saved,
                 struct state_record *record)
{
    struct proxy *proxy = pass->restore->proxy;
    bool is_remote = saved->phase == PHASE_ELSEWHERE;
    bool has_setup = saved->phase != PHASE_RELAY && !is_remote;
    unsigned target;
    struct listener_settings *settings =
        settings_cache_find(&pass->listener_settings, saved, &target);
    struct connection *connection =
        calloc(1, is_remote ? sizeof(struct remote_connection) : sizeof(*connection));
    struct setup *setup = has_setup ? calloc(1, sizeof(*setup)) : NULL;
    if (!settings || !connection || (has_setup && !setup)) {
        free(connection);
        free(setup);
        return -ENOMEM;
    }
    *connection = (struct connection){
        .worker = proxy->workers[is_remote ? REMOTE_WORKER : saved->worker % proxy->worker_count],
        .setup = setup,
        .id = saved->id,
        .accepted_at = MIN(saved->accepted_at, clock_now()),
        .connect_microseconds = saved->connect_microseconds,
        .target = target & CONNECTION_TARGET_MASK,
        .has_fallen_back = saved->has_fallen_back,
        .has_connected = saved->has_connected,
        .is_remote = is_remote,
        .client = saved->client,
        .local = saved->local,
    };
    connection_register(connection, settings);
    proxy->connections++;
    restore_admit(connection, saved);
    record->is_adopted = true;
    resume(pass, connection, saved, record);
    return 0;
}

static bool load_record(struct state_record *record, struct saved_connection *saved)
{
    struct state_codec codec = {.record = record};
    *saved = (struct saved_connection){0};
    state_record_rewind(record);
    saved_connection_codec(&codec, saved);
    return !codec.bad_key && saved->phase != PHASE_UNKNOWN;
}

static void count_loss(struct restore_pass *pass, const struct saved_connection *saved)
{
    struct listener *listener = listener_get(pass->restore->proxy, saved->listener);
    if (listener)
        counter_add(&listener->counts[0].closed[CLOSE_NO_RESOURCES], 1);
    pass->lost++;
}

static size_t finish(struct restore_pass *pass)
{
    settings_cache_free(&pass->listener_settings);
    if (pass->lost)
        log_error("%zu connections could not be taken over, and are reset", pass->lost);
    return pass->count;
}

static void defer(struct restore *restore, struct state_record *record,
                  const struct saved_connection *saved)
{
    record->is_adopted = true;
    restore->deferred[restore->deferred_count++] =
        (struct deferred_connection){.id = saved->id,
                                     .record = record,
                                     .is_queued = saved->phase == PHASE_DIAL && saved->dial.fd < 0};
}

size_t restore_relaying(struct restore *restore)
{
    const struct state *state = restore->state;
    struct restore_pass pass = {.restore = restore};
    settings_cache_init(&pass.listener_settings, restore->proxy);
    for (size_t i = 0; i < state->record_count; i++) {
        struct state_record *record = &state->records[i];
        if (!state_record_is(record, "connection"))
            continue;
        struct saved_connection saved;
        bool is_sound = load_record(record, &saved);
        if (is_sound && saved.phase != PHASE_RELAY && saved.phase != PHASE_ELSEWHERE)
            defer(restore, record, &saved);
        else if (!is_sound || adopt(&pass, &saved, record) < 0)
            count_loss(&pass, &saved);
    }
    return finish(&pass);
}

// The time for which we have kept it waiting counts towards none of its timeouts.
static void load_deferred(const struct restore *restore, struct state_record *record,
                          struct saved_connection *saved)
{
    load_record(record, saved);
    nanoseconds waited = MAX(clock_now() - restore->paused_at, 0);
    nanoseconds *times[] = {&saved->accepted_at, &saved->routed_at, &saved->dial.deadline};
    for (size_t i = 0; i < ARRAY_LENGTH(times); i++)
        if (*times[i] > 0 && *times[i] < DURATION_OFF)
            *times[i] = MIN(*times[i] + waited, DURATION_OFF);
}

void restore_save_deferred(const struct restore *restore, struct state_codec *codec)
{
    for (size_t i = 0; i < restore->deferred_count; i++) {
        struct saved_connection saved;
        load_deferred(restore, restore->deferred[i].record, &saved);
        saved_connection_add(codec, &saved);
    }
}

static void close_descriptors(const struct state_record *record)
{
    for (size_t i = 0; i < record->field_count; i++) {
        int fd = record->fields[i].was_read ? state_field_descriptor(&record->fields[i]) : -1;
        if (fd > STDERR_FILENO)
            close(fd);
    }
}

static void take_deferred(struct restore_pass *pass, const struct deferred_connection *deferred)
{
    if (deferred->remote) {
        queueing_join(deferred->remote);
        return;
    }
    struct saved_connection saved;
    load_deferred(pass->restore, deferred->record, &saved);
    if (adopt(pass, &saved, deferred->record) < 0) {
        close_descriptors(deferred->record);
        count_loss(pass, &saved);
    }
}

// There is room for them, since each came from a record too.
static void defer_queued_remotes(struct restore *restore)
{
    list_for_each (struct finisher, finisher, restore->finishers, node) {
        const struct map *remotes = &finisher->remotes;
        for (size_t i = 0; i < remotes->capacity; i++) {
            struct remote_connection *remote =
                remotes->slots[i].key ? remotes->slots[i].value : NULL;
            if (remote && remote->is_queued)
                restore->deferred[restore->deferred_count++] = (struct deferred_connection){
                    .id = remote->connection.id, .remote = remote, .is_queued = true};
        }
    }
}

bool restore_gather_deferred(struct restore *restore)
{
    defer_queued_remotes(restore);
    qsort(restore->deferred, restore->deferred_count, sizeof(*restore->deferred),
          compare_leading_ids);
    return restore->deferred_count > 0;
}

size_t restore_deferred(struct restore *restore)
{
    struct restore_pass pass = {.restore = restore};
    settings_cache_init(&pass.listener_settings, restore->proxy);
    for (size_t i = 0; i < restore->deferred_count; i++)
        if (!restore->deferred[i].is_queued)
            take_deferred(&pass, &restore->deferred[i]);
    // Only now is it known which servers have room. Those that wait get it in order of arrival.
    for (size_t i = 0; i < restore->deferred_count; i++)
        if (restore->deferred[i].is_queued)
            take_deferred(&pass, &restore->deferred[i]);
    restore->deferred_count = 0;
    return finish(&pass);
}
