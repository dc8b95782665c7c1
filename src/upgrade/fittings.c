// What the process holds beside its sockets and counts: captures, BPF maps, secrets and keys.
#include <errno.h>

#include "spliced/base/secrets.h"
#include "spliced/mirror/saved.h"
#include "spliced/proxy/worker.h"
#include "spliced/tls/context.h"
#include "spliced/upgrade/restore.h"

void save_sinks(struct proxy *proxy, struct carrier *carrier)
{
    list_for_each (const struct sink, sink, &proxy->sinks.sinks.entries, entry.node) {
        struct saved_sink saved = mirror_sink_save(sink->mirror);
        saved.conf.path = sink->entry.key;
        carrier_begin(carrier, "sink");
        saved_sink_carry(carrier, &saved);
        carrier_end(carrier);
    }
}

int load_sink(struct restore *restore, struct carrier *carrier)
{
    struct proxy *proxy = restore->proxy;
    struct saved_sink saved = {0};
    saved_sink_carry(carrier, &saved);
    if (carrier->bad_key || restore->is_trial)
        return 0;
    struct mirror_sink *mirror = NULL;
    int result = proxy_open_feeders(proxy, restore->failure);
    if (result == 0)
        result = mirror_sink_inherit(&saved, proxy->worker_count, &mirror, restore->failure);
    return result < 0 ? result : sink_set_add(&proxy->sinks, &saved.conf, mirror);
}

// They write on as they did, until a conf says otherwise.
void sinks_commit_as_saved(struct restore *restore)
{
    for (size_t i = 0; i < restore->state->record_count; i++) {
        struct carrier carrier = {.record = &restore->state->records[i]};
        if (!state_record_is(carrier.record, "sink"))
            continue;
        struct saved_sink saved = {0};
        state_record_rewind(carrier.record);
        saved_sink_carry(&carrier, &saved);
        struct sink *sink = sink_set_find(&restore->proxy->sinks, saved.conf.path);
        mirror_sink_commit(sink->mirror, &saved.conf);
    }
}

static void carry_sockmap(struct carrier *carrier, struct saved_sockmap *saved)
{
    carry_unsigned(carrier, "layout", &saved->layout);
    carry_descriptor(carrier, "receivers_fd", &saved->receivers_fd);
    carry_descriptor(carrier, "senders_fd", &saved->senders_fd);
    carry_descriptor(carrier, "slots_fd", &saved->slots_fd);
    carry_descriptor(carrier, "directions_fd", &saved->directions_fd);
    carry_unsigned(carrier, "capacity", &saved->capacity);
    carry_unsigned(carrier, "ever_used", &saved->ever_used);
    carry_bytes(carrier, "free_places", &saved->free_places);
}

void save_sockmap(struct proxy *proxy, struct carrier *carrier)
{
    if (!proxy->kernel.map)
        return;
    struct saved_sockmap saved;
    sockmap_save(proxy->kernel.map, &saved);
    carrier_begin(carrier, "sockmap");
    carry_sockmap(carrier, &saved);
    carrier_end(carrier);
}

int load_sockmap(struct restore *restore, struct carrier *carrier)
{
    struct proxy *proxy = restore->proxy;
    struct saved_sockmap saved = {0};
    carry_sockmap(carrier, &saved);
    if (carrier->bad_key || restore->has_sockmap || !sockmap_can_inherit(&saved))
        return 0;
    restore->has_sockmap = true;
    if (restore->is_trial)
        return 0;
    int result = sockmap_inherit(&saved, &proxy->kernel.map);
    carrier->record->is_adopted = result == 0;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        proxy->workers[i]->relay.sockmap = proxy->kernel.map;
    return result;
}

static void save_secret(const char *value, void *carrier)
{
    carrier_begin(carrier, "secret");
    carry_name(carrier, "value", &value);
    carrier_end(carrier);
}

void save_secrets(struct carrier *carrier)
{
    secrets_visit(save_secret, carrier);
    carrier_begin(carrier, "tickets");
    tls_tickets_carry(carrier);
    carrier_end(carrier);
}

int load_secret(struct restore *restore, struct carrier *carrier)
{
    const char *value = NULL;
    carry_name(carrier, "value", &value);
    return restore->is_trial ? 0 : secrets_add(value);
}

int load_tickets(UNUSED struct restore *restore, struct carrier *carrier)
{
    tls_tickets_carry(carrier);
    return 0;
}
