#include "spliced/proxy/observe/sink.h"

#include <errno.h>

#define FINISH_TIMEOUT (2 * SECOND)

static void finish_sink(struct registry_entry *entry)
{
    struct sink *sink = CONTAINER_OF(entry, struct sink, entry);
    mirror_sink_finish(sink->mirror);
    list_append(&sink->set->finishing, &entry->node);
}

static void close_sink(struct sink *sink, nanoseconds deadline)
{
    mirror_sink_close(sink->mirror, deadline);
    list_remove(&sink->entry.node);
    free(sink);
}

void sink_set_init(struct sink_set *set)
{
    registry_init(&set->sinks, finish_sink);
    list_init(&set->finishing);
}

struct sink *sink_set_find(const struct sink_set *set, const char *path)
{
    struct registry_entry *entry = registry_find(&set->sinks, path);
    return entry ? CONTAINER_OF(entry, struct sink, entry) : NULL;
}

int sink_set_add(struct sink_set *set, const struct sink_conf *conf, struct mirror_sink *mirror)
{
    struct sink *sink = calloc(1, sizeof(*sink));
    if (!sink) {
        mirror_sink_close(mirror, 0);
        return -ENOMEM;
    }
    sink->set = set;
    sink->mirror = mirror;
    sink->kind = conf->kind;
    return registry_add(&set->sinks, &sink->entry, conf->path);
}

bool sink_set_sweep(struct sink_set *set)
{
    bool has_lingering = registry_sweep(&set->sinks);
    list_for_each (struct sink, sink, &set->finishing, entry.node)
        if (mirror_sink_is_finished(sink->mirror))
            close_sink(sink, clock_now() + FINISH_TIMEOUT);
    return has_lingering || !list_is_empty(&set->finishing);
}

void sink_set_close_finishing(struct sink_set *set)
{
    nanoseconds deadline = clock_now() + FINISH_TIMEOUT;
    list_for_each (struct sink, sink, &set->finishing, entry.node)
        close_sink(sink, deadline);
}

void sink_set_reopen(struct sink_set *set)
{
    list_for_each (struct sink, sink, &set->sinks.entries, entry.node)
        mirror_sink_reopen(sink->mirror);
}

void sink_set_free(struct sink_set *set)
{
    registry_free(&set->sinks);
    sink_set_close_finishing(set);
}
