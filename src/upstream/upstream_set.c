#include "spliced/upstream/upstream_set.h"

#include <errno.h>

#include "spliced/upstream/health/health.h"
#include "spliced/upstream/server_source.h"

static void follow_dns(void *argument)
{
    static struct log_limit failure_log;
    struct upstream_set *set = argument;
    list_for_each (struct upstream, upstream, &set->upstreams.entries, entry.node) {
        if (!upstream->source || !server_source_lags_dns(upstream->source) ||
            server_source_renew(upstream->source) >= 0)
            continue;
        log_limited(&failure_log, LOG_LEVEL_ERROR,
                    "upstream %s: cannot follow DNS: out of memory; trying again",
                    upstream->entry.key);
        resolver_announce_again(set->resolver);
    }
    set->ask_for_sweep(set);
}

static void destroy_upstream(struct registry_entry *entry)
{
    upstream_free(CONTAINER_OF(entry, struct upstream, entry));
}

int upstream_set_init(struct upstream_set *set, struct mailbox *mailbox, unsigned worker_count)
{
    set->mailbox = mailbox;
    set->worker_count = worker_count;
    registry_init(&set->upstreams, destroy_upstream);
    checker_init(&set->checker, mailbox->loop);
    health_init_set(set);
    set->resolver = resolver_new(mailbox->loop, follow_dns, set);
    return set->resolver ? 0 : -ENOMEM;
}

struct upstream *upstream_set_find(const struct upstream_set *set, const char *name)
{
    struct registry_entry *entry = registry_find(&set->upstreams, name);
    return entry ? CONTAINER_OF(entry, struct upstream, entry) : NULL;
}

bool upstream_set_sweep(struct upstream_set *set)
{
    bool has_lingering = registry_sweep(&set->upstreams);
    list_for_each (struct upstream, upstream, &set->upstreams.entries, entry.node)
        has_lingering |= registry_sweep(&upstream->servers);
    resolver_sweep(set->resolver);
    return has_lingering;
}

void upstream_set_free(struct upstream_set *set)
{
    registry_free(&set->upstreams);
    resolver_free(set->resolver);
    checker_free(&set->checker);
    ev_prepare_stop(set->mailbox->loop, &set->update_watcher);
}
