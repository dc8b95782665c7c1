// The new program's side of a handover. This loads all records but the connections; see restore.c.
#include <errno.h>
#include <inttypes.h>

#include "spliced/base/loop.h"
#include "spliced/mirror/saved.h"
#include "spliced/proxy/lifecycle.h"
#include "spliced/proxy/listen/listen_socket.h"
#include "spliced/proxy/plan.h"
#include "spliced/upgrade/handover.h"
#include "spliced/upgrade/restore.h"
#include "spliced/upstream/saved.h"

#define MAX_WORKERS 1024
// How many records a dry run loads, of each kind that grows with the conf. Traffic is paused then.
#define DRY_RUN_SAMPLE 500

static const struct {
    const char *kind;
    record_loader *load;
} loaders[] = {
    {"secret", load_secret},
    {"tickets", load_tickets},
    {"totals", load_totals},
    {"listener", load_listener},
    {"shadows", load_shadows},
    {"lookup", load_lookup},
    {"answer", load_answer},
    {"srv", load_service_record},
    {"upstream", load_upstream},
    {"server", load_server},
    {"port", load_listen_socket},
    {"systemd_socket", load_systemd_socket},
    {"sink", load_sink},
    {"tails", load_tails},
    {"recent", load_recent},
    {"sockmap", load_sockmap},
    {"finisher", load_finisher},
    {"udp_port", load_udp_port},
    {"udp_socket", load_udp_socket},
    {"datagram", load_datagram},
};

int handover_open(struct state *state, unsigned *workers, struct failure *failure)
{
    if (state->record_count < 2 || !state_record_is(&state->records[0], "spliced-state") ||
        !state_record_is(&state->records[state->record_count - 1], "end"))
        return failure_set(failure, -EINVAL, "the state is not whole");
    struct state_codec codec = {.record = &state->records[0]};
    state_record_rewind(codec.record);
    uint64_t format = codec_number(&codec, "format", 0, UINT64_MAX);
    if (format == 0 || format > STATE_FORMAT)
        return failure_set(failure, -ENOTSUP,
                           "the state has format %" PRIu64 ", and spliced " SPLICED_VERSION
                           " reads only up to %d; going back to it needs a restart",
                           format, STATE_FORMAT);
    *workers = (unsigned)codec_number(&codec, "workers", 0, MAX_WORKERS);
    return *workers ? 0 : failure_set(failure, -EINVAL, "the state has no count of workers");
}

int handover_check_record(const struct state *state, const struct state_codec *codec, int result,
                          struct failure *failure)
{
    size_t number = (size_t)(codec->record - state->records) + 1;
    const char *kind = codec->record->kind;
    if (codec->bad_key)
        return failure_set(failure, -EINVAL, "record %zu of the state (%s) has a bad %s", number,
                           kind, codec->bad_key);
    if (result == -EINVAL)
        return failure_set(failure, result, "record %zu of the state (%s) does not fit the others",
                           number, kind);
    if (result < 0)
        return failure_set(failure, result, "cannot take over record %zu of the state (%s): %s",
                           number, kind, error_text(result));
    return 0;
}

struct sample {
    size_t servers, listen_sockets;
};

// A server needs the upstream before it, so the two kinds end together.
static bool is_past_sample(struct sample *sample, const struct state_record *record)
{
    if (state_record_is(record, "upstream") || state_record_is(record, "server"))
        return ++sample->servers > DRY_RUN_SAMPLE;
    return (state_record_is(record, "port") || state_record_is(record, "udp_port")) &&
           ++sample->listen_sockets > DRY_RUN_SAMPLE;
}

int handover_load(struct restore *restore)
{
    // No conf wants anything yet, so a sweep would destroy it all.
    proxy_pause_sweeping(restore->proxy, true);
    if (!restore->is_dry_run &&
        !(restore->deferred = calloc(restore->state->record_count, sizeof(*restore->deferred))))
        return failure_out_of_memory(restore->failure);
    struct sample sample = {0};
    int result = 0;
    for (size_t i = 0; i < restore->state->record_count && result == 0; i++) {
        struct state_codec codec = {.record = &restore->state->records[i]};
        // Most records are these, and they are loaded later.
        if (record_is_connection(codec.record))
            continue;
        if (restore->is_dry_run && is_past_sample(&sample, codec.record))
            continue;
        for (size_t kind = 0; kind < ARRAY_LENGTH(loaders); kind++)
            if (state_record_is(codec.record, loaders[kind].kind))
                result = loaders[kind].load(restore, &codec);
        result = handover_check_record(restore->state, &codec, result, restore->failure);
    }
    return result;
}

// Otherwise a new conf that fails to load would destroy what it shares with the old one.
static size_t want_all(struct registry *registry)
{
    list_for_each (struct registry_entry, entry, &registry->entries, node)
        entry->wanted++;
    return registry->by_key.count;
}

static void unwant_first(struct registry *registry, size_t *count)
{
    list_for_each (struct registry_entry, entry, &registry->entries, node) {
        if (*count == 0)
            return;
        --*count;
        entry->wanted--;
    }
}

static void update_clocks(struct proxy *proxy)
{
    for (unsigned i = 0; i < proxy->worker_count; i++)
        ev_now_update(proxy->workers[i]->loop);
}

size_t handover_restore_relaying(struct restore *restore)
{
    struct proxy *proxy = restore->proxy;
    restore->listen_socket_count = want_all(&proxy->listen_sockets);
    restore->sink_count = want_all(&proxy->sinks.sinks);
    sinks_commit_as_saved(restore);
    update_clocks(proxy);
    for (unsigned i = 0; i < proxy->worker_count; i++)
        pause_log_add(proxy->workers[i]->loop, restore->paused_at, clock_now());
    size_t count = restore_relaying(restore);
    finishers_start(restore->finishers);
    return count;
}

size_t handover_restore_deferred(struct restore *restore)
{
    update_clocks(restore->proxy);
    return restore_deferred(restore);
}

void handover_release(struct restore *restore)
{
    unwant_first(&restore->proxy->listen_sockets, &restore->listen_socket_count);
    unwant_first(&restore->proxy->sinks.sinks, &restore->sink_count);
    free(restore->deferred);
    restore->deferred = NULL;
}

void handover_complete(struct restore *restore)
{
    struct proxy *proxy = restore->proxy;
    upstream_set_forget_saved_checks(&proxy->upstreams);
    handover_release(restore);
    plan_accept_from_moved_sockets(proxy->plan);
    listen_sockets_close_unwanted(proxy);
    proxy_pause_sweeping(proxy, false);
}

void handover_close_unused(const struct state *state)
{
    for (size_t i = 0; i < state->record_count; i++) {
        const struct state_record *record = &state->records[i];
        for (size_t at = 0; at < record->field_count; at++) {
            const struct state_field *field = &record->fields[at];
            int fd = record->is_adopted && field->was_read ? -1 : state_field_descriptor(field);
            if (fd > STDERR_FILENO)
                close(fd);
        }
    }
}

struct names {
    struct map listeners, upstreams;
};

static int list_names(const struct conf *conf, struct names *names)
{
    int result = 0;
    for (size_t i = 0; i < conf->listener_count && result == 0; i++)
        result = map_put(&names->listeners, conf->listeners[i].name, &conf->listeners[i]);
    for (size_t i = 0; i < conf->upstream_count && result == 0; i++)
        result = map_put(&names->upstreams, conf->upstreams[i].name, &conf->upstreams[i]);
    return result;
}

static int check_connections(struct restore *restore, const struct conf *conf,
                             void (*decline)(uint64_t id))
{
    struct names names = {0};
    int result = conf && list_names(conf, &names) < 0 ? failure_out_of_memory(restore->failure) : 0;
    for (size_t i = 0; i < restore->state->record_count && result == 0; i++) {
        struct state_codec codec = {.record = &restore->state->records[i]};
        if (state_record_is(codec.record, "flow"))
            mirror_flow_codec(&codec, NULL);
        if (record_is_connection(codec.record)) {
            struct saved_connection saved = {0};
            saved_connection_codec(&codec, &saved);
            if (conf && !restore_is_possible(restore, &names.listeners, &names.upstreams, &saved))
                decline(saved.id);
        }
        result = handover_check_record(restore->state, &codec, 0, restore->failure);
    }
    map_free(&names.listeners);
    map_free(&names.upstreams);
    return result;
}

int handover_dry_run(struct state *state, const struct conf *conf, void (*decline)(uint64_t id),
                     struct failure *failure)
{
    unsigned workers;
    int result = handover_open(state, &workers, failure);
    if (result < 0)
        return result;
    struct ev_loop *loop = loop_new();
    if (!loop)
        return failure_set(failure, -errno, "cannot make an event loop: %s", error_text(errno));
    struct proxy proxy;
    struct restore restore = {.proxy = &proxy,
                              .state = state,
                              .workers = workers,
                              .is_dry_run = true,
                              .failure = failure};
    result = proxy_init(&proxy, loop, 1);
    if (result < 0)
        failure_set(failure, result, "cannot set up a worker: %s", error_text(result));
    if (result == 0)
        result = handover_load(&restore);
    if (result == 0)
        result = check_connections(&restore, conf, decline);
    proxy_free(&proxy);
    ev_loop_destroy(loop);
    return result;
}
