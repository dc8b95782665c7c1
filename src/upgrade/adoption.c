#include "spliced/upgrade/adoption.h"

#include <errno.h>
#include <inttypes.h>

#include "spliced/mirror/saved.h"
#include "spliced/proxy/stand_in.h"
#include "spliced/proxy/watch.h"
#include "spliced/upgrade/finisher.h"
#include "spliced/upgrade/queueing.h"
#include "spliced/upgrade/service_stock.h"

struct adoption {
    struct restore *restore;
    struct service_stock services;
    size_t count, lost;
};

static bool is_in(const struct map *upstreams, const struct saved_target *target)
{
    return !target->upstream || map_get(upstreams, target->upstream);
}

bool adoption_is_possible(const struct restore *restore, const struct map *listeners,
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

struct server *adoption_server(const struct connection *connection, const char *key)
{
    const struct upstream *upstream = connection_target(connection)->upstream;
    struct registry_entry *entry = upstream && key ? registry_find(&upstream->servers, key) : NULL;
    return entry ? CONTAINER_OF(entry, struct server, entry) : NULL;
}

void adoption_admit(struct connection *connection, const struct saved_connection *saved)
{
    struct listener *listener = connection->service->listener;
    if (saved->is_admitted && !connection->is_admitted) {
        connection->is_admitted = true;
        listener->admitted++;
    }
    if (saved->is_client_counted && !connection->is_client_counted)
        connection->is_client_counted =
            client_table_enter(&listener->clients, &connection->client, (struct client_limits){0},
                               clock_now()) == CLOSE_DONE;
}

static void adopt_flows(struct adoption *adoption, struct connection *connection,
                        struct state_record *record)
{
    const struct state *state = adoption->restore->state;
    for (record++;
         record < state->records + state->record_count && !state_record_is(record, "connection");
         record++) {
        struct carrier carrier = {.record = record};
        const char *path = NULL;
        if (state_record_is(record, "flow"))
            carry_string(&carrier, "sink", &path);
        struct sink *sink = path ? sink_set_find(&adoption->restore->proxy->sinks, path) : NULL;
        struct mirror_flow *flow = sink ? watch_inherit(connection, sink) : NULL;
        if (flow)
            mirror_flow_carry(&carrier, flow);
        else if (path)
            log_warn("mirror %s: connection %" PRIu64 " is left out", path, connection->id);
    }
}

static int take_server(struct connection *connection, const struct saved_connection *saved)
{
    connection->is_relaying = true;
    connection->server = adoption_server(connection, saved->server);
    if (connection->server) {
        upstream_claim_again(connection->server, NULL);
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
    saved->dial.server = saved->dial.fd >= 0 ? adoption_server(connection, saved->server) : NULL;
    if (!saved->dial.server)
        close_fd(&saved->dial.fd);
    connection_go_on(connection, MAX(MIN(saved->routed_at, clock_now()), 1), &saved->dial);
    return 0;
}

static void resume(struct adoption *adoption, struct connection *connection,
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
        adoption->lost++;
        return;
    }
    adoption->count++;
    if (!is_relaying)
        return;
    adopt_flows(adoption, connection, record);
    if (connection->is_stand_in) {
        finisher_enlist(adoption->restore->finishers, stand_in_of(connection), saved);
    } else {
        if (saved->owes_keepalive)
            keepalive_set(connection);
        relay_resume(context, &connection->relay);
    }
}

static int adopt(struct adoption *adoption, struct saved_connection *saved,
                 struct state_record *record)
{
    struct proxy *proxy = adoption->restore->proxy;
    bool is_stand_in = saved->phase == PHASE_ELSEWHERE;
    bool has_setup = saved->phase != PHASE_RELAY && !is_stand_in;
    unsigned target;
    struct service *service = service_stock_find(&adoption->services, saved, &target);
    struct connection *connection =
        calloc(1, is_stand_in ? sizeof(struct stand_in) : sizeof(*connection));
    struct setup *setup = has_setup ? calloc(1, sizeof(*setup)) : NULL;
    if (!service || !connection || (has_setup && !setup)) {
        free(connection);
        free(setup);
        return -ENOMEM;
    }
    *connection = (struct connection){
        .worker =
            proxy->workers[is_stand_in ? STAND_IN_WORKER : saved->worker % proxy->worker_count],
        .setup = setup,
        .id = saved->id,
        .accepted_at = MIN(saved->accepted_at, clock_now()),
        .connect_microseconds = saved->connect_microseconds,
        .target = target & CONNECTION_TARGET_MASK,
        .has_fallen_back = saved->has_fallen_back,
        .has_connected = saved->has_connected,
        .is_stand_in = is_stand_in,
        .client = saved->client,
        .local = saved->local,
    };
    connection_enrol(connection, service);
    proxy->connections++;
    adoption_admit(connection, saved);
    record->is_adopted = true;
    resume(adoption, connection, saved, record);
    return 0;
}

static bool load_record(struct state_record *record, struct saved_connection *saved)
{
    struct carrier carrier = {.record = record};
    *saved = (struct saved_connection){0};
    state_record_rewind(record);
    saved_connection_carry(&carrier, saved);
    return !carrier.bad_key && saved->phase != PHASE_UNKNOWN;
}

static void count_loss(struct adoption *adoption, const struct saved_connection *saved)
{
    struct listener *listener = listener_get(adoption->restore->proxy, saved->listener);
    if (listener)
        counter_add(&listener->counts[0].closed[CLOSE_NO_RESOURCES], 1);
    adoption->lost++;
}

static size_t finish(struct adoption *adoption)
{
    service_stock_free(&adoption->services);
    if (adoption->lost)
        log_error("%zu connections could not be taken over, and are reset", adoption->lost);
    return adoption->count;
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

size_t adopt_relaying(struct restore *restore)
{
    const struct state *state = restore->state;
    struct adoption adoption = {.restore = restore};
    service_stock_init(&adoption.services, restore->proxy);
    for (size_t i = 0; i < state->record_count; i++) {
        struct state_record *record = &state->records[i];
        if (!state_record_is(record, "connection"))
            continue;
        struct saved_connection saved;
        bool is_sound = load_record(record, &saved);
        if (is_sound && saved.phase != PHASE_RELAY && saved.phase != PHASE_ELSEWHERE)
            defer(restore, record, &saved);
        else if (!is_sound || adopt(&adoption, &saved, record) < 0)
            count_loss(&adoption, &saved);
    }
    return finish(&adoption);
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

void adoption_save_deferred(const struct restore *restore, struct carrier *carrier)
{
    for (size_t i = 0; i < restore->deferred_count; i++) {
        struct saved_connection saved;
        load_deferred(restore, restore->deferred[i].record, &saved);
        saved_connection_add(carrier, &saved);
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

static void take_deferred(struct adoption *adoption, const struct deferred_connection *deferred)
{
    if (deferred->stand_in) {
        queueing_join(deferred->stand_in);
        return;
    }
    struct saved_connection saved;
    load_deferred(adoption->restore, deferred->record, &saved);
    if (adopt(adoption, &saved, deferred->record) < 0) {
        close_descriptors(deferred->record);
        count_loss(adoption, &saved);
    }
}

// There is room for them, since each came from a record too.
static void defer_queued_stand_ins(struct restore *restore)
{
    list_for_each (struct finisher, finisher, restore->finishers, node) {
        const struct map *stand_ins = &finisher->stand_ins;
        for (size_t i = 0; i < stand_ins->capacity; i++) {
            struct stand_in *stand_in = stand_ins->slots[i].key ? stand_ins->slots[i].value : NULL;
            if (stand_in && stand_in->is_queued)
                restore->deferred[restore->deferred_count++] = (struct deferred_connection){
                    .id = stand_in->connection.id, .stand_in = stand_in, .is_queued = true};
        }
    }
}

bool adoption_gather_deferred(struct restore *restore)
{
    defer_queued_stand_ins(restore);
    qsort(restore->deferred, restore->deferred_count, sizeof(*restore->deferred),
          compare_leading_ids);
    return restore->deferred_count > 0;
}

size_t adopt_deferred(struct restore *restore)
{
    struct adoption adoption = {.restore = restore};
    service_stock_init(&adoption.services, restore->proxy);
    for (size_t i = 0; i < restore->deferred_count; i++)
        if (!restore->deferred[i].is_queued)
            take_deferred(&adoption, &restore->deferred[i]);
    // Only now is it known which servers have room. Those that wait get it in order of arrival.
    for (size_t i = 0; i < restore->deferred_count; i++)
        if (restore->deferred[i].is_queued)
            take_deferred(&adoption, &restore->deferred[i]);
    restore->deferred_count = 0;
    return finish(&adoption);
}
