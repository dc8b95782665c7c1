// The files and FIFOs of mirrors stay open, so a capture goes on where it was.
#include "spliced/mirror/saved.h"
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

// They keep their old settings until a conf is committed.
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
