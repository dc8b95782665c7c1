// Each name that the conf uses has one lookup, which repeats this cycle:
// 1. Its `refresh` timer fires, and the lookup joins the resolver's queue.
// 2. It gets one of a limited number of slots, and starts a search (search.c).
// 3. The search's answers replace the stored ones. A failed query keeps the last answer.
// 4. The timer is set from the TTL, to between 1 and 30 seconds.
//
// An SRV lookup holds a further lookup for each of its targets. Changes are gathered for a moment,
// and then reported by one call of `on_change`.
#include "spliced/upstream/dns/resolver.h"

#include <stdio.h>
#include <strings.h>

#include "spliced/base/timer.h"
#include "upstream/dns/lookup.h"

#define MIN_TTL SECOND
#define MAX_TTL (30 * SECOND)
#define GATHER_CHANGES (2 * MILLISECOND)
#define ANNOUNCE_AGAIN_AFTER (100 * MILLISECOND)
// More searches at once would overflow a UDP socket's buffer. A slow search releases its slot after
// SLOT_TIME, so that it does not delay other names.
#define SLOT_COUNT 64
#define SLOT_TIME (50 * MILLISECOND)
// Well within the 16 bits of a query's id.
#define MAX_QUERIES 16384
#define SERVICE_PREFIX "srv:"

struct resolver {
    struct dns_channel channel;
    struct registry lookups;
    struct list waiting, waiting_to_retry; // names that fail go last
    unsigned slots_in_use;
    uint64_t changes;
    ev_timer start_more, announce;
    void (*on_change)(void *);
    void *argument;
};

static void note_change(struct lookup *lookup)
{
    struct resolver *resolver = lookup->resolver;
    lookup->changed = ++resolver->changes;
    if (!ev_is_active(&resolver->announce))
        timer_restart(resolver->channel.loop, &resolver->announce, GATHER_CHANGES);
}

static int compare_addresses(const void *left, const void *right)
{
    return memcmp(((const struct endpoint *)left)->ip, ((const struct endpoint *)right)->ip, 16);
}

static bool has_failed(const struct dns_answer *answer)
{
    return answer->status != ARES_SUCCESS && !dns_status_is_negative(answer->status);
}

// Whether the search's answer for this type replaces the stored one.
static bool is_replaced(const struct lookup *lookup, enum dns_type type)
{
    const struct dns_search *search = &lookup->search;
    int status = search->answers[type].status;
    if (search->queries[type] || has_failed(&search->answers[type]))
        return false;
    if (dns_search_has_records(search))
        return true;
    // The host no longer has this family. The other family's query failed, so its last answer
    // stays.
    return status == ARES_ENODATA && search->position == lookup->found_at &&
           has_failed(&search->answers[type == DNS_A ? DNS_AAAA : DNS_A]);
}

static size_t sort_unique(struct endpoint *addresses, size_t count)
{
    qsort(addresses, count, sizeof(*addresses), compare_addresses);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || compare_addresses(&addresses[i], &addresses[kept - 1]) != 0)
            addresses[kept++] = addresses[i];
    return kept;
}

static int take_addresses(struct lookup *lookup)
{
    const struct dns_answer *answers = lookup->search.answers;
    size_t max =
        lookup->address_count + answers[DNS_A].address_count + answers[DNS_AAAA].address_count;
    AUTO_FREE struct endpoint *addresses = calloc(max + 1, sizeof(*addresses));
    if (!addresses)
        return ARES_ENOMEM;
    size_t count = 0;
    for (size_t i = 0; i < lookup->address_count; i++)
        if (!is_replaced(lookup, lookup->addresses[i].family == AF_INET ? DNS_A : DNS_AAAA))
            addresses[count++] = lookup->addresses[i];
    for (enum dns_type type = DNS_A; type <= DNS_AAAA; type++)
        for (size_t i = 0; i < answers[type].address_count; i++)
            addresses[count++] = answers[type].addresses[i];
    count = sort_unique(addresses, count);

    bool has_changed = count != lookup->address_count;
    for (size_t i = 0; i < count && !has_changed; i++)
        has_changed = compare_addresses(&addresses[i], &lookup->addresses[i]) != 0;
    if (count == 0 || !has_changed)
        return ARES_SUCCESS;
    free(lookup->addresses);
    lookup->addresses = addresses;
    lookup->address_count = count;
    addresses = NULL;
    note_change(lookup);
    return ARES_SUCCESS;
}

static unsigned wanted_types(const struct lookup *lookup)
{
    if (lookup->is_service)
        return DNS_TYPE_BIT(DNS_SRV);
    return (lookup->family_users[DNS_A] ? DNS_TYPE_BIT(DNS_A) : 0) |
           (lookup->family_users[DNS_AAAA] ? DNS_TYPE_BIT(DNS_AAAA) : 0);
}

// Whether a family has gained users since the last search began.
static bool lacks_type(const struct lookup *lookup)
{
    return lookup->search.types && (wanted_types(lookup) & ~lookup->search.types);
}

static void add_users(struct lookup *lookup, enum dns_type type, int change)
{
    lookup->family_users[type] += (unsigned)change;
    if (!lacks_type(lookup))
        return;
    lookup->is_settled = false;
    if (ev_is_active(&lookup->refresh))
        timer_restart(lookup->resolver->channel.loop, &lookup->refresh, 0);
}

static void add_target_users(const struct lookup *service, enum dns_type type, int change)
{
    for (size_t i = 0; i < service->record_count; i++)
        add_users(service->records[i].target, type, change);
}

void lookup_count_user(struct lookup *lookup, enum server_family family, int change)
{
    for (enum dns_type type = DNS_A; type <= DNS_AAAA; type++) {
        if (family == (type == DNS_A ? FAMILY_IPV6 : FAMILY_IPV4))
            continue;
        add_users(lookup, type, change);
        add_target_users(lookup, type, change);
    }
}

static void pass_on_users(const struct lookup *service, int sign)
{
    for (enum dns_type type = DNS_A; type <= DNS_AAAA; type++)
        add_target_users(service, type, sign * (int)service->family_users[type]);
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

static struct lookup *want_target(const struct lookup *service, const char *host)
{
    // The trailing dot prevents the use of search domains.
    char name[HOST_NAME_LONGEST + 2];
    snprintf(name, sizeof(name), "%s.", host);
    // Name servers may vary the case, and a new spelling would start without addresses.
    bool is_known = registry_find(&service->resolver->lookups, name) != NULL;
    for (size_t i = 0; i < service->record_count && !is_known; i++)
        if (strcasecmp(service->records[i].target->entry.key, name) == 0)
            return resolver_want(service->resolver, service->records[i].target->entry.key, false);
    return resolver_want(service->resolver, name, false);
}

static int take_records(struct lookup *lookup)
{
    const struct ares_srv_reply *replies = lookup->search.answers[DNS_SRV].services;
    size_t max = 0;
    for (const struct ares_srv_reply *reply = replies; reply; reply = reply->next)
        max++;
    if (max == 0)
        return ARES_SUCCESS;
    struct service_record *records = calloc(max, sizeof(*records));
    size_t count = 0;
    bool is_whole = records != NULL;
    for (const struct ares_srv_reply *reply = replies; reply && is_whole; reply = reply->next) {
        // A target of "." says that the service is not offered.
        if (reply->port == 0 || reply->host[strspn(reply->host, ".")] == '\0')
            continue;
        struct lookup *target = want_target(lookup, reply->host);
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
    pass_on_users(lookup, -1);
    free_records(lookup->records, lookup->record_count);
    lookup->records = records;
    lookup->record_count = count;
    pass_on_users(lookup, 1);
    if (has_changed)
        note_change(lookup);
    return ARES_SUCCESS;
}

// Returns the type whose status should be logged, or DNS_TYPE_COUNT if all is well. A failed query
// takes precedence over a negative answer.
static enum dns_type find_failed_type(const struct dns_search *search)
{
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++)
        if (has_failed(&search->answers[type]))
            return type;
    if (dns_search_has_records(search))
        return DNS_TYPE_COUNT;
    return (enum dns_type)(ffs((int)search->types) - 1);
}

// `status` tells whether the records could be stored.
static void log_result(struct lookup *lookup, int status)
{
    const char *name = lookup->entry.key;
    enum dns_type type = find_failed_type(&lookup->search);
    bool is_failing = status != ARES_SUCCESS || !dns_search_has_records(&lookup->search);
    bool is_failing_in_part = !is_failing && type != DNS_TYPE_COUNT;
    if (type != DNS_TYPE_COUNT)
        status = lookup->search.answers[type].status;
    if (is_failing && !lookup->is_failing)
        log_warn("cannot resolve %s: %s; %s", name, dns_status_text(status),
                 lookup->address_count || lookup->record_count ? "keeping its last answer"
                                                               : "trying again every second");
    else if (is_failing_in_part && !lookup->is_failing_in_part)
        log_warn("the %s query for %s failed: %s; keeping its last answer, if any",
                 dns_type_word(type), name, dns_status_text(status));
    else if (status == ARES_SUCCESS && (lookup->is_failing || lookup->is_failing_in_part))
        log_info("resolved %s", name);
    lookup->is_failing = is_failing;
    lookup->is_failing_in_part = is_failing_in_part;
}

static void schedule_refresh(struct lookup *lookup)
{
    nanoseconds ttl = lookup->is_failing || lookup->is_failing_in_part ? 0 : MAX_TTL;
    for (enum dns_type type = 0; type < DNS_TYPE_COUNT; type++)
        ttl = MIN(ttl, lookup->search.answers[type].ttl);
    nanoseconds due = lookup->asked_at + MAX(ttl, MIN_TTL);
    timer_restart(lookup->resolver->channel.loop, &lookup->refresh,
                  lacks_type(lookup) ? 0 : due - clock_now());
}

static void on_slot_end(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct lookup, slot)->resolver;
    ev_timer_stop(loop, timer);
    resolver->slots_in_use--;
    timer_restart(loop, &resolver->start_more, 0);
}

static void stop_search(struct lookup *lookup)
{
    dns_search_stop(&lookup->search);
    if (ev_is_active(&lookup->slot) || ev_is_pending(&lookup->slot))
        on_slot_end(lookup->resolver->channel.loop, &lookup->slot, 0);
}

static void on_progress(struct dns_search *search)
{
    struct lookup *lookup = CONTAINER_OF(search, struct lookup, search);
    int status = lookup->is_service ? take_records(lookup) : take_addresses(lookup);
    bool is_over = !dns_search_is_waiting(search);
    if (dns_search_has_records(search))
        lookup->found_at = search->position;
    // An answer for one family does not settle the lookup: clients may need the other family.
    if (!lookup->is_settled && !lacks_type(lookup) && (is_over || search->is_overdue)) {
        lookup->is_settled = true;
        note_change(lookup);
    }
    if (!is_over)
        return;
    log_result(lookup, status);
    schedule_refresh(lookup);
    stop_search(lookup);
}

static void start_search(struct lookup *lookup)
{
    struct ev_loop *loop = lookup->resolver->channel.loop;
    unsigned types = lookup->entry.wanted > 0 ? wanted_types(lookup) : 0;
    if (types == 0) {
        timer_restart(loop, &lookup->refresh, MIN_TTL);
        return;
    }
    lookup->resolver->slots_in_use++;
    timer_restart(loop, &lookup->slot, SLOT_TIME);
    lookup->asked_at = clock_now();
    dns_search_start(&lookup->search, lookup_name(lookup), types);
}

// If the name servers have changed, their answers may differ, so every name is queried again.
static void follow_settings(struct resolver *resolver)
{
    if (!dns_channel_follow_settings(&resolver->channel))
        return;
    list_for_each (struct lookup, lookup, &resolver->lookups.entries, entry.node) {
        stop_search(lookup);
        list_remove(&lookup->waiting);
        timer_restart(resolver->channel.loop, &lookup->refresh, 0);
    }
}

static void on_start_more(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct resolver, start_more);
    follow_settings(resolver);
    while (resolver->slots_in_use < SLOT_COUNT) {
        struct list *queue =
            list_is_empty(&resolver->waiting) ? &resolver->waiting_to_retry : &resolver->waiting;
        if (list_is_empty(queue))
            return;
        if (resolver->channel.query_count >= MAX_QUERIES) {
            timer_restart(loop, timer, SLOT_TIME);
            return;
        }
        struct lookup *lookup = CONTAINER_OF(queue->next, struct lookup, waiting);
        list_remove(&lookup->waiting);
        start_search(lookup);
    }
}

static void on_refresh(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, refresh);
    struct resolver *resolver = lookup->resolver;
    list_append(lookup->is_failing ? &resolver->waiting_to_retry : &resolver->waiting,
                &lookup->waiting);
    timer_restart(loop, &resolver->start_more, 0);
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
    stop_search(lookup);
    list_remove(&lookup->waiting);
    free(lookup->addresses);
    free_records(lookup->records, lookup->record_count);
    free(lookup);
}

struct resolver *resolver_new(struct ev_loop *loop, void (*on_change)(void *), void *argument)
{
    struct resolver *made = calloc(1, sizeof(*made));
    if (!made)
        return NULL;
    made->on_change = on_change;
    made->argument = argument;
    dns_channel_init(&made->channel, loop);
    registry_init(&made->lookups, destroy_lookup);
    list_init(&made->waiting);
    list_init(&made->waiting_to_retry);
    ev_init(&made->start_more, on_start_more);
    ev_init(&made->announce, on_announce);
    return made;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    dns_channel_free(&resolver->channel);
    resolver_sweep(resolver);
    registry_free(&resolver->lookups);
    ev_timer_stop(resolver->channel.loop, &resolver->start_more);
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
        dns_search_init(&lookup->search, &resolver->channel, on_progress);
        ev_init(&lookup->slot, on_slot_end);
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

void resolver_sweep(struct resolver *resolver)
{
    // The first pass may free an SRV lookup, and so release targets that it has already visited.
    registry_sweep(&resolver->lookups);
    registry_sweep(&resolver->lookups);
}

uint64_t lookup_last_change(const struct lookup *lookup)
{
    uint64_t last = lookup->changed;
    for (size_t i = 0; i < lookup->record_count; i++)
        last = MAX(last, lookup->records[i].target->changed);
    return last;
}
