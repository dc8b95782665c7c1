// The BPF maps of `relay kernel` stay open, so the kernel relays on through the exec.
#include "spliced/proxy/worker.h"
#include "spliced/upgrade/records/records.h"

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
