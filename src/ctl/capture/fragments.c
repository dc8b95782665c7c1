#include "ctl/capture/fragments.h"

#include <errno.h>
#include <netinet/ip.h>

#include "ctl/capture/heap.h"
#include "spliced/base/map.h"
#include "spliced/base/text.h"

#define BUCKETS (64 * KIB)
#define MAX_COMPLETE 256
#define TIMEOUT (30 * SECOND)    // Linux's for IPv4
#define TCP_IDENTITY ((size_t)8) // the ports and the sequence number
// After this many TCP segments and UDP datagrams, an IPv4 id may have been reused. It is half of
// all ids.
#define ID_LIFETIME (32 * KIB)

// It has no padding, so it is hashed and compared as bytes.
struct datagram_key {
    uint8_t from[16], to[16];
    int64_t tunnel;
    uint32_t id, protocol;
};

struct fragment {
    struct heap_node node;
    size_t captured, length;
    char bytes[];
};

enum datagram_state {
    DATAGRAM_UNIDENTIFIED,
    DATAGRAM_IDENTIFIED,
    DATAGRAM_COMPLETE,
};

struct datagram {
    struct hash_node node;
    struct list by_age;
    struct datagram_key key;
    enum datagram_state state;
    struct heap early; // fragments beyond a hole
    struct text start; // up to the first hole, or the first cut of the snap length
    size_t covered;    // the offset of the first hole
    size_t furthest;   // the end of the fragment that reaches furthest
    size_t total;      // 0 until the last fragment has come
    nanoseconds first_time;
    uint64_t position;
    uint32_t route;
    bool has_conflict;
};

void fragments_init(struct fragments *fragments, size_t max_held_bytes,
                    fragments_loss_handler *on_loss, void *context)
{
    *fragments = (struct fragments){
        .on_loss = on_loss, .context = context, .max_held_bytes = max_held_bytes};
    list_init(&fragments->waiting);
    list_init(&fragments->complete);
}

static bool has_key(struct hash_node *node, const void *key)
{
    const struct datagram *datagram = CONTAINER_OF(node, struct datagram, node);
    return memcmp(&datagram->key, key, sizeof(datagram->key)) == 0;
}

static struct hash_node **find(const struct fragments *fragments, const struct datagram_key *key)
{
    const struct hash_table *table = &fragments->table;
    return hash_table_find(table, hash_bytes(key, sizeof(*key), table->seed), has_key, key);
}

static struct datagram *oldest(const struct list *list)
{
    return list_is_empty(list) ? NULL : CONTAINER_OF(list->next, struct datagram, by_age);
}

static struct fragment *pop_fragment(struct fragments *fragments, struct datagram *datagram)
{
    struct fragment *fragment = CONTAINER_OF(heap_pop(&datagram->early), struct fragment, node);
    fragments->held_bytes -= sizeof(*fragment) + fragment->captured;
    return fragment;
}

static void drop(struct fragments *fragments, struct datagram *datagram)
{
    if (datagram->state == DATAGRAM_COMPLETE)
        fragments->complete_count--;
    else
        fragments->incomplete++;
    if (datagram->state == DATAGRAM_UNIDENTIFIED)
        fragments->on_loss(fragments->context, datagram->route, datagram->position);
    while (datagram->early.first)
        free(pop_fragment(fragments, datagram));
    hash_link_remove(find(fragments, &datagram->key));
    list_remove(&datagram->by_age);
    fragments->held_bytes -= sizeof(*datagram) + datagram->start.capacity;
    text_free(&datagram->start);
    free(datagram);
}

static void make_room(struct fragments *fragments)
{
    while (fragments->complete_count > MAX_COMPLETE)
        drop(fragments, oldest(&fragments->complete));
    while (fragments->held_bytes > fragments->max_held_bytes)
        drop(fragments,
             oldest(fragments->complete_count ? &fragments->complete : &fragments->waiting));
}

// Compares at most `max` of the fragment's bytes with those that are joined already.
static bool differs(const struct datagram *datagram, const struct fragment *fragment, size_t offset,
                    size_t max)
{
    return offset < datagram->start.length &&
           memcmp(datagram->start.data + offset, fragment->bytes,
                  MIN(MIN(max, fragment->captured), datagram->start.length - offset)) != 0;
}

// IPv4's ids repeat within seconds, and two packets' bytes must not be mixed.
static bool is_from_another_packet(const struct datagram *datagram, const struct fragment *fragment,
                                   struct ip_fragment header)
{
    size_t end = header.offset + fragment->length;
    if (datagram->total && (header.is_last ? end != datagram->total : end > datagram->total))
        return true;
    if (header.is_last && end < datagram->furthest)
        return true;
    if (datagram->state == DATAGRAM_COMPLETE)
        return differs(datagram, fragment, header.offset, SIZE_MAX);
    return header.offset == 0 &&
           differs(datagram, fragment, 0,
                   datagram->key.protocol == IPPROTO_TCP ? TCP_IDENTITY : SIZE_MAX);
}

static struct datagram *datagram_for(struct fragments *fragments,
                                     const struct dissection *dissection,
                                     const struct fragment *fragment, nanoseconds time,
                                     uint64_t position)
{
    struct datagram_key key = {.tunnel = dissection->rest.tunnel,
                               .id = dissection->fragment.id,
                               .protocol = dissection->layer.number};
    memcpy(key.from, dissection->segment.from.ip, sizeof(key.from));
    memcpy(key.to, dissection->segment.to.ip, sizeof(key.to));
    struct hash_node *node = *find(fragments, &key);
    struct datagram *datagram = node ? CONTAINER_OF(node, struct datagram, node) : NULL;
    // A packet that lacks its start cannot be told apart from a later one with the same id.
    bool is_stale = datagram && dissection->segment.from.family == AF_INET &&
                    position - datagram->position > ID_LIFETIME;
    if (datagram && !is_stale && !is_from_another_packet(datagram, fragment, dissection->fragment))
        return datagram;
    if (datagram)
        drop(fragments, datagram);
    if (!(datagram = malloc(sizeof(*datagram))))
        return NULL;
    *datagram = (struct datagram){.key = key, .first_time = time};
    hash_link_set(find(fragments, &key), &datagram->node);
    list_append(&fragments->waiting, &datagram->by_age);
    fragments->held_bytes += sizeof(*datagram);
    return datagram;
}

// Appends to `start` the fragments that are now contiguous with it.
static void join(struct fragments *fragments, struct datagram *datagram)
{
    struct text *start = &datagram->start;
    fragments->held_bytes -= start->capacity;
    while (datagram->early.first && (size_t)datagram->early.first->offset <= datagram->covered) {
        struct fragment *fragment = pop_fragment(fragments, datagram);
        size_t offset = (size_t)fragment->node.offset;
        if (!datagram->has_conflict && differs(datagram, fragment, offset, SIZE_MAX)) {
            datagram->has_conflict = true;
            fragments->conflicting++;
        }
        if (offset <= start->length && start->length < offset + fragment->captured)
            text_add_bytes(start, fragment->bytes + (start->length - offset),
                           offset + fragment->captured - start->length);
        datagram->covered = MAX(datagram->covered, offset + fragment->length);
        free(fragment);
    }
    fragments->held_bytes += start->capacity;
    if (datagram->total == 0 || datagram->covered < datagram->total)
        return;
    datagram->state = DATAGRAM_COMPLETE;
    list_remove(&datagram->by_age);
    list_append(&fragments->complete, &datagram->by_age);
    fragments->complete_count++;
}

int fragments_add(struct fragments *fragments, const struct dissection *dissection,
                  nanoseconds time, uint64_t position, struct joined *joined)
{
    *joined = (struct joined){0};
    const struct cursor *rest = &dissection->rest;
    struct ip_fragment header = dissection->fragment;
    if (rest->whole > IP_MAXPACKET - header.offset)
        return -EINVAL;
    if (!fragments->table.buckets && hash_table_resize(&fragments->table, BUCKETS, NULL) < 0)
        return -ENOMEM;
    // The copy comes first, since making room may free the bytes of an outer packet.
    struct fragment *fragment = malloc(sizeof(*fragment) + rest->captured);
    if (!fragment)
        return -ENOMEM;
    *fragment = (struct fragment){.captured = rest->captured, .length = rest->whole};
    memcpy(fragment->bytes, rest->at, rest->captured);
    make_room(fragments);
    struct datagram *datagram = datagram_for(fragments, dissection, fragment, time, position);
    if (!datagram || datagram->state == DATAGRAM_COMPLETE) {
        free(fragment);
        return datagram ? 0 : -ENOMEM;
    }
    datagram->route = dissection->segment.route;
    datagram->position = position;
    datagram->furthest = MAX(datagram->furthest, header.offset + fragment->length);
    if (header.is_last)
        datagram->total = datagram->furthest;
    heap_push(&datagram->early, &fragment->node, header.offset);
    fragments->held_bytes += sizeof(*fragment) + fragment->captured;

    size_t old_length = datagram->start.length;
    bool was_identified = datagram->state == DATAGRAM_IDENTIFIED;
    join(fragments, datagram);
    *joined = (struct joined){
        .datagram = datagram,
        .bytes = {text_string(&datagram->start), datagram->start.length},
        .old_length = old_length,
        .whole = datagram->total ? datagram->total : datagram->furthest + 1,
        .is_complete = datagram->state == DATAGRAM_COMPLETE,
        .was_identified = was_identified,
    };
    return datagram->start.failed ? -ENOMEM : 0;
}

void fragments_identify(struct datagram *datagram)
{
    if (datagram->state == DATAGRAM_UNIDENTIFIED)
        datagram->state = DATAGRAM_IDENTIFIED;
}

void fragments_expire(struct fragments *fragments, nanoseconds now)
{
    struct list *lists[] = {&fragments->waiting, &fragments->complete};
    for (size_t i = 0; fragments->held_bytes > 0 && i < ARRAY_LENGTH(lists); i++)
        while (oldest(lists[i]) && now - oldest(lists[i])->first_time > TIMEOUT)
            drop(fragments, oldest(lists[i]));
}

void fragments_finish(struct fragments *fragments)
{
    if (!fragments->table.buckets)
        return;
    fragments->max_held_bytes = 0;
    make_room(fragments);
    hash_table_free(&fragments->table);
}
