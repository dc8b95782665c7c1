#include "spliced/upgrade/restore.h"

#include <errno.h>
#include <inttypes.h>

#include "spliced/mirror/saved.h"
#include "spliced/proxy/connection/stream.h"
#include "spliced/proxy/observe/mirror_observer.h"
#include "spliced/proxy/recent/tail_observer.h"
#include "spliced/upgrade/finisher/parent.h"
#include "upgrade/finisher/remote.h"
#include "upgrade/settings_cache.h"

struct restore_pass {
    struct restore *restore;
    struct settings_cache cache;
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
        return listener && (saved->is_udp || listener->certificate_count == 0 ||
                            (listener->has_passthrough && !listener->starttls));
    case PHASE_DIAL:
        return is_in(upstreams, &saved->target) && is_in(upstreams, &saved->fallback);
    default:
        return saved->phase == PHASE_REMOTE;
    }
}

static void restore_flows(struct restore_pass *pass, struct connection *connection,
                          struct state_record *record)
{
    const struct state *state = pass->restore->state;
    for (record++; record < state->records + state->record_count && !record_is_connection(record);
         record++) {
        struct state_codec codec = {.record = record};
        if (state_record_is(record, "tail"))
            tail_observer_attach(connection, (uint32_t)codec_number(&codec, "slot", 0, UINT32_MAX));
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

static struct connection *new_connection(struct restore_pass *pass,
                                         const struct saved_connection *saved)
{
    struct proxy *proxy = pass->restore->proxy;
    unsigned target;
    struct listener_settings *settings = settings_cache_find(&pass->cache, saved, &target);
    if (!settings)
        return NULL;
    if (saved->is_udp)
        return session_new_saved(proxy, settings, saved);
    if (saved->phase != PHASE_REMOTE)
        return stream_new_saved(proxy->workers[saved->worker % proxy->worker_count], settings,
                                target, saved);
    struct remote_connection *remote = remote_connection_new(proxy, settings, saved);
    return remote ? &remote->connection : NULL;
}

// After -ENOMEM, the record's descriptors are still the caller's.
static int adopt(struct restore_pass *pass, struct saved_connection *saved,
                 struct state_record *record)
{
    struct connection *connection = new_connection(pass, saved);
    if (!connection)
        return -ENOMEM;
    pass->restore->proxy->connections++;
    connection_restore_limits(connection, saved);
    record->is_adopted = true;
    if (saved->phase == PHASE_REMOTE) {
        restore_flows(pass, connection, record);
        finisher_add_remote(pass->restore->finishers, remote_connection_of(connection),
                            saved->finisher);
    } else if ((saved->is_udp ? session_restore : stream_restore)(connection, saved) < 0) {
        connection_close(connection, CLOSE_NO_RESOURCES);
        pass->lost++;
        return 0;
    } else if (saved->phase == PHASE_RELAY) {
        restore_flows(pass, connection, record);
        if (!saved->is_udp)
            stream_resume(connection);
    }
    pass->count++;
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
    settings_cache_free(&pass->cache);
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
    settings_cache_init(&pass.cache, restore->proxy);
    for (size_t i = 0; i < state->record_count; i++) {
        struct state_record *record = &state->records[i];
        if (!record_is_connection(record))
            continue;
        struct saved_connection saved;
        bool is_valid = load_record(record, &saved);
        if (is_valid && saved.phase != PHASE_RELAY && saved.phase != PHASE_REMOTE)
            defer(restore, record, &saved);
        else if (!is_valid || adopt(&pass, &saved, record) < 0)
            count_loss(&pass, &saved);
    }
    return finish(&pass);
}

// The time for which it was deferred counts towards none of its timeouts.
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
        queueing_join(&deferred->remote->queue, &deferred->remote->connection);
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
            if (remote && remote->traffic.is_queued)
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
    settings_cache_init(&pass.cache, restore->proxy);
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
