// What the process holds beside its sockets and counts: captures, BPF maps, secrets and keys.
#include <errno.h>

#include "spliced/base/secrets.h"
#include "spliced/mirror/saved.h"
#include "spliced/proxy/worker.h"
#include "spliced/tls/context.h"
#include "spliced/upgrade/records/records.h"

void save_sinks(struct proxy *proxy, struct state_codec *codec)
{
    list_for_each (const struct sink, sink, &proxy->sinks.sinks.entries, entry.node) {
        struct saved_sink saved = mirror_sink_save(sink->mirror);
        saved.conf.path = sink->entry.key;
        codec_begin(codec, "sink");
        saved_sink_codec(codec, &saved);
        codec_end(codec);
    }
}

int load_sink(struct restore *restore, struct state_codec *codec)
{
    struct proxy *proxy = restore->proxy;
    struct saved_sink saved = {0};
    saved_sink_codec(codec, &saved);
    if (codec->bad_key || restore->is_dry_run)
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
        struct state_codec codec = {.record = &restore->state->records[i]};
        if (!state_record_is(codec.record, "sink"))
            continue;
        struct saved_sink saved = {0};
        state_record_rewind(codec.record);
        saved_sink_codec(&codec, &saved);
        struct sink *sink = sink_set_find(&restore->proxy->sinks, saved.conf.path);
        mirror_sink_commit(sink->mirror, &saved.conf);
    }
}

static void codec_sockmap(struct state_codec *codec, struct saved_sockmap *saved)
{
    codec_unsigned(codec, "layout", &saved->layout);
    codec_descriptor(codec, "receivers_fd", &saved->receivers_fd);
    codec_descriptor(codec, "senders_fd", &saved->senders_fd);
    codec_descriptor(codec, "slots_fd", &saved->slots_fd);
    codec_descriptor(codec, "directions_fd", &saved->directions_fd);
    codec_unsigned(codec, "capacity", &saved->capacity);
    codec_unsigned(codec, "ever_used", &saved->ever_used);
    codec_bytes(codec, "free_places", &saved->free_slots);
}

void save_sockmap(struct proxy *proxy, struct state_codec *codec)
{
    if (!proxy->kernel.map)
        return;
    struct saved_sockmap saved;
    sockmap_save(proxy->kernel.map, &saved);
    codec_begin(codec, "sockmap");
    codec_sockmap(codec, &saved);
    codec_end(codec);
}

int load_sockmap(struct restore *restore, struct state_codec *codec)
{
    struct proxy *proxy = restore->proxy;
    struct saved_sockmap saved = {0};
    codec_sockmap(codec, &saved);
    if (codec->bad_key || restore->has_sockmap || !sockmap_can_inherit(&saved))
        return 0;
    restore->has_sockmap = true;
    if (restore->is_dry_run)
        return 0;
    int result = sockmap_inherit(&saved, &proxy->kernel.map);
    codec->record->is_adopted = result == 0;
    for (unsigned i = 0; i < proxy->worker_count; i++)
        proxy->workers[i]->relay.sockmap = proxy->kernel.map;
    return result;
}

static void save_secret(const char *value, void *codec)
{
    codec_begin(codec, "secret");
    codec_name(codec, "value", &value);
    codec_end(codec);
}

void save_secrets(struct state_codec *codec)
{
    secrets_visit(save_secret, codec);
    codec_begin(codec, "tickets");
    tls_tickets_codec(codec);
    codec_end(codec);
}

int load_secret(struct restore *restore, struct state_codec *codec)
{
    const char *value = NULL;
    codec_name(codec, "value", &value);
    return restore->is_dry_run ? 0 : secrets_add(value);
}

int load_tickets(UNUSED struct restore *restore, struct state_codec *codec)
{
    tls_tickets_codec(codec);
    return 0;
}
