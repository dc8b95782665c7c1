// The list of ended connections, and the memory of `mirror recent`.
#include <errno.h>

#include "spliced/proxy/recent/recent_list.h"
#include "spliced/proxy/recent/tail_store.h"
#include "spliced/upgrade/records/records.h"

// These are only wide enough to keep the store's arithmetic from overflowing.
#define MAX_SIZE (16 * MIB)
#define MAX_BUFFER (1024 * MIB)

// Returns the layout.
static uint64_t codec_store(struct state_codec *codec, const char **listener,
                            struct tail_store *store)
{
    codec_begin(codec, "tails");
    codec_name(codec, "listener", listener);
    uint64_t layout = codec_number(codec, "layout", TAIL_STORE_LAYOUT, UINT64_MAX);
    store->size = codec_number(codec, "size", store->size, MAX_SIZE);
    store->buffer = codec_number(codec, "buffer", store->buffer, MAX_BUFFER);
    codec_descriptor(codec, "fd", &store->fd);
    codec_end(codec);
    return layout;
}

void save_recent(struct proxy *proxy, struct state_codec *codec)
{
    list_for_each (const struct listener, listener, &proxy->listeners.entries, entry.node) {
        const char *name = listener->entry.key;
        if (listener->tails)
            codec_store(codec, &name, listener->tails);
    }
    codec_begin(codec, "recent");
    recent_list_save(proxy->recent, codec);
    codec_end(codec);
}

int load_recent(struct restore *restore, struct state_codec *codec)
{
    recent_list_load(restore->proxy->recent, codec);
    return 0;
}

// Old bytes are not worth a failed upgrade. Without them, the conf gets a new store.
int load_tails(struct restore *restore, struct state_codec *codec)
{
    const char *name = NULL;
    struct tail_store saved = {0};
    uint64_t layout = codec_store(codec, &name, &saved);
    if (codec->bad_key || restore->is_dry_run || saved.fd < 0)
        return 0;
    struct listener *listener = listener_get(restore->proxy, name);
    if (!listener)
        return -ENOMEM;
    struct tail_store *store = NULL;
    int result = -ENOTSUP;
    if (layout == TAIL_STORE_LAYOUT && restore->workers == restore->proxy->worker_count &&
        !listener->tails)
        result = tail_store_open(saved.size, saved.buffer, restore->workers, saved.fd, &store);
    if (result == 0)
        listener->tails = store;
    else
        log_warn("listener %s: the bytes of mirror recent are lost: %s", name, error_text(result));
    codec->record->is_adopted = result == 0;
    return 0;
}
