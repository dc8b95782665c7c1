#include "spliced/upstream/resolver.h"

#include <arpa/nameser.h>
#include <errno.h>
#include <stdio.h>

#include "spliced/base/timer.h"

#define SHORTEST_TTL SECOND
#define LONGEST_TTL (30 * SECOND)
#define GATHER_CHANGES (2 * MILLISECOND)
#define ANNOUNCE_AGAIN_AFTER (100 * MILLISECOND)
// More at once would overflow a UDP socket's buffer.
#define MOST_QUERIES 64
#define SERVICE_PREFIX "srv:"

struct resolver {
    struct dns_channel channel;
    struct registry lookups;
    struct list waiting;
    unsigned queries;
    uint64_t changes;
    ev_timer ask_more, announce;
    void (*on_change)(void *);
    void *argument;
};

static void note_change(struct lookup *lookup)
{
    struct resolver *resolver = lookup->resolver;
    lookup->is_settled = true;
    lookup->changed = ++resolver->changes;
    if (!ev_is_active(&resolver->announce))
        timer_restart(resolver->channel.loop, &resolver->announce, GATHER_CHANGES);
}

static void note_result(struct lookup *lookup, int status, nanoseconds ttl)
{
    struct resolver *resolver = lookup->resolver;
    struct ev_loop *loop = resolver->channel.loop;
    lookup->entry.users--;
    resolver->queries--;
    if (!list_is_empty(&resolver->waiting))
        timer_restart(loop, &resolver->ask_more, 0);
    if (status == ARES_EDESTRUCTION) {
        timer_restart(loop, &lookup->refresh, 0);
        return;
    }
    bool has_failed = status != ARES_SUCCESS;
    if (has_failed && !lookup->is_failing)
        log_warn("cannot resolve %s: %s; %s", lookup->entry.key, ares_strerror(status),
                 lookup->address_count || lookup->record_count ? "keeping its last answer"
                                                               : "trying again every second");
    else if (!has_failed && lookup->is_failing)
        log_info("resolved %s", lookup->entry.key);
    lookup->is_failing = has_failed;
    if (!lookup->is_settled)
        note_change(lookup);
    timer_restart(loop, &lookup->refresh, MAX(has_failed ? 0 : ttl, SHORTEST_TTL));
}

static int compare_addresses(const void *left, const void *right)
{
    return memcmp(((const struct endpoint *)left)->ip, ((const struct endpoint *)right)->ip, 16);
}

static int take_addresses(struct lookup *lookup, const struct ares_addrinfo *result,
                          nanoseconds *ttl)
{
    size_t most = 0;
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next)
        most++;
    if (most == 0)
        return ARES_ENODATA;
    struct endpoint *addresses = calloc(most, sizeof(*addresses));
    if (!addresses)
        return ARES_ENOMEM;
    size_t count = 0;
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
        struct address address = {0};
        memcpy(&address, node->ai_addr, node->ai_addrlen);
        addresses[count++] = endpoint_of(&address);
        *ttl = MIN(*ttl, node->ai_ttl * SECOND);
    }
    qsort(addresses, most, sizeof(*addresses), compare_addresses);
    count = 1;
    for (size_t i = 1; i < most; i++)
        if (compare_addresses(&addresses[i], &addresses[count - 1]) != 0)
            addresses[count++] = addresses[i];

    bool has_changed = count != lookup->address_count;
    for (size_t i = 0; i < count && !has_changed; i++)
        has_changed = compare_addresses(&addresses[i], &lookup->addresses[i]) != 0;
    free(lookup->addresses);
    lookup->addresses = addresses;
    lookup->address_count = count;
    if (has_changed)
        note_change(lookup);
    return ARES_SUCCESS;
}

static void on_addresses(void *lookup, int status, UNUSED int timeouts,
                         struct ares_addrinfo *result)
{
    nanoseconds ttl = LONGEST_TTL;
    if (status == ARES_SUCCESS)
        status = take_addresses(lookup, result, &ttl);
    note_result(lookup, status, ttl);
    if (result)
        ares_freeaddrinfo(result);
}

static int compare_records(const void *left, const void *right)
{
    const struct service_record *one = left;
    const struct service_record *other = right;
    int order = one->priority - other->priority;
    if (order == 0)
        order = strcmp(one->target->entry.key, other->target->entry.key);
    if (order == 0)
        order = one->port - other->port;
    return order ? order : one->weight - other->weight;
}

static void free_records(struct service_record *records, size_t count)
{
    for (size_t i = 0; i < count; i++)
        resolver_unwant(records[i].target);
    free(records);
}

static int take_records(struct lookup *lookup, const struct ares_srv_reply *replies)
{
    size_t most = 0;
    for (const struct ares_srv_reply *reply = replies; reply; reply = reply->next)
        most++;
    if (most == 0)
        return ARES_ENODATA;
    struct service_record *records = calloc(most, sizeof(*records));
    size_t count = 0;
    bool is_whole = records != NULL;
    for (const struct ares_srv_reply *reply = replies; reply && is_whole; reply = reply->next) {
        // A target of "." says that the service is not offered.
        if (reply->port == 0 || reply->host[strspn(reply->host, ".")] == '\0')
            continue;
        // The last dot keeps search domains off it.
        char name[HOST_NAME_LONGEST + 2];
        snprintf(name, sizeof(name), "%s.", reply->host);
        struct lookup *target = resolver_want(lookup->resolver, name, false);
        records[count++] =
            (struct service_record){target, reply->port, reply->priority, reply->weight};
        is_whole = target != NULL;
    }
    if (!is_whole) {
        free_records(records, count);
        return ARES_ENOMEM;
    }
    qsort(records, count, sizeof(*records), compare_records);
    bool has_changed = count != lookup->record_count;
    for (size_t i = 0; i < count && !has_changed; i++)
        has_changed = compare_records(&records[i], &lookup->records[i]) != 0;
    free_records(lookup->records, lookup->record_count);
    lookup->records = records;
    lookup->record_count = count;
    if (has_changed)
        note_change(lookup);
    return ARES_SUCCESS;
}

// c-ares does not tell the TTL of SRV records.
static nanoseconds shortest_ttl(const unsigned char *answer, int length)
{
    nanoseconds ttl = LONGEST_TTL;
    ns_msg message;
    ns_rr record;
    if (ns_initparse(answer, length, &message) < 0)
        return 0;
    for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; i++)
        ttl = MIN(ttl, ns_rr_ttl(record) * SECOND);
    return ttl;
}

static void on_records(void *lookup, int status, UNUSED int timeouts, unsigned char *answer,
                       int length)
{
    struct ares_srv_reply *replies = NULL;
    if (status == ARES_SUCCESS)
        status = ares_parse_srv_reply(answer, length, &replies);
    if (status == ARES_SUCCESS)
        status = take_records(lookup, replies);
    note_result(lookup, status, status == ARES_SUCCESS ? shortest_ttl(answer, length) : 0);
    ares_free_data(replies);
}

static void ask(struct lookup *lookup)
{
    struct dns_channel *channel = &lookup->resolver->channel;
    const char *name = lookup_name(lookup);
    lookup->entry.users++;
    lookup->resolver->queries++;
    int status = dns_channel_open(channel);
    if (status != ARES_SUCCESS) {
        note_result(lookup, status, 0);
        return;
    }
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_socktype = SOCK_STREAM};
    if (lookup->is_service)
        ares_search(channel->ares, name, ns_c_in, ns_t_srv, on_records, lookup);
    else
        ares_getaddrinfo(channel->ares, name, NULL, &hints, on_addresses, lookup);
    dns_channel_arm(channel);
}

// What other name servers said need not hold, so every name is asked for again.
static void follow_settings(struct resolver *resolver)
{
    if (!dns_channel_follow_settings(&resolver->channel))
        return;
    list_for_each (struct lookup, lookup, &resolver->lookups.entries, entry.node)
        if (ev_is_active(&lookup->refresh))
            timer_restart(resolver->channel.loop, &lookup->refresh, 0);
}

static void on_ask_more(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct resolver, ask_more);
    follow_settings(resolver);
    for (unsigned room = MOST_QUERIES - resolver->queries; room > 0; room--) {
        if (list_is_empty(&resolver->waiting))
            return;
        struct lookup *lookup = CONTAINER_OF(resolver->waiting.next, struct lookup, waiting);
        list_remove(&lookup->waiting);
        if (lookup->entry.wanted > 0) {
            ask(lookup);
        } else {
            timer_restart(loop, &lookup->refresh, SHORTEST_TTL);
            timer_restart(loop, timer, 0);
        }
    }
}

static void on_refresh(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, refresh);
    list_append(&lookup->resolver->waiting, &lookup->waiting);
    timer_restart(loop, &lookup->resolver->ask_more, 0);
}

static void on_announce(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct resolver, announce);
    resolver->on_change(resolver->argument);
}

void resolver_announce_again(struct resolver *resolver)
{
    timer_restart(resolver->channel.loop, &resolver->announce, ANNOUNCE_AGAIN_AFTER);
}

static void destroy_lookup(struct registry_entry *entry)
{
    struct lookup *lookup = CONTAINER_OF(entry, struct lookup, entry);
    ev_timer_stop(lookup->resolver->channel.loop, &lookup->refresh);
    list_remove(&lookup->waiting);
    free(lookup->addresses);
    free_records(lookup->records, lookup->record_count);
    free(lookup);
}

int resolver_open(struct ev_loop *loop, void (*on_change)(void *), void *argument,
                  struct resolver **resolver)
{
    struct resolver *made = calloc(1, sizeof(*made));
    if (!made)
        return -ENOMEM;
    made->on_change = on_change;
    made->argument = argument;
    dns_channel_init(&made->channel, loop);
    registry_init(&made->lookups, destroy_lookup);
    list_init(&made->waiting);
    ev_init(&made->ask_more, on_ask_more);
    ev_init(&made->announce, on_announce);
    *resolver = made;
    return 0;
}

void resolver_close(struct resolver *resolver)
{
    if (!resolver)
        return;
    dns_channel_free(&resolver->channel);
    resolver_sweep(resolver);
    registry_free(&resolver->lookups);
    ev_timer_stop(resolver->channel.loop, &resolver->ask_more);
    ev_timer_stop(resolver->channel.loop, &resolver->announce);
    free(resolver);
}

void resolver_configure(struct resolver *resolver, const struct conf *conf)
{
    dns_channel_configure(&resolver->channel, conf);
    follow_settings(resolver);
}

struct lookup *resolver_want(struct resolver *resolver, const char *name, bool is_service)
{
    char key[HOST_NAME_LONGEST + 8];
    snprintf(key, sizeof(key), "%s%s", is_service ? SERVICE_PREFIX : "", name);
    struct registry_entry *entry = registry_find(&resolver->lookups, key);
    if (!entry) {
        struct lookup *lookup = calloc(1, sizeof(*lookup));
        if (!lookup)
            return NULL;
        lookup->resolver = resolver;
        lookup->is_service = is_service;
        ev_init(&lookup->refresh, on_refresh);
        timer_restart(resolver->channel.loop, &lookup->refresh, 0);
        entry = &lookup->entry;
        if (registry_add(&resolver->lookups, entry, key) < 0)
            return NULL;
    }
    entry->wanted++;
    return CONTAINER_OF(entry, struct lookup, entry);
}

void resolver_unwant(struct lookup *lookup)
{
    if (lookup)
        lookup->entry.wanted--;
}

const struct list *resolver_lookups(const struct resolver *resolver)
{
    return &resolver->lookups.entries;
}

const char *lookup_name(const struct lookup *lookup)
{
    return lookup->entry.key + (lookup->is_service ? strlen(SERVICE_PREFIX) : 0);
}

bool resolver_sweep(struct resolver *resolver)
{
    // The first pass may free a service, and so let go of targets that it had passed.
    registry_sweep(&resolver->lookups);
    return registry_sweep(&resolver->lookups);
}

uint64_t lookup_last_change(const struct lookup *lookup)
{
    uint64_t last = lookup->changed;
    for (size_t i = 0; i < lookup->record_count; i++)
        last = MAX(last, lookup->records[i].target->changed);
    return last;
}
