// Finds a worker's sessions by their addresses, and by the time at which they may expire.
//
// The times are in a timer wheel, which takes a quarter of the memory of libev's timers. A datagram
// only notes its time. When a session's slot comes up, it is closed or scheduled again.
#include "proxy/udp/session.h"
#include "spliced/base/timeout.h"

#define MIN_BUCKETS 256

struct session_key {
    const struct datagram_path *path;
    const struct endpoint *client; // behind a PROXY header, one path may carry many clients
};

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0xbf58476d1ce4e5b9U;
    return hash ^ (hash >> 29);
}

static uint64_t mix_endpoint(uint64_t hash, const struct endpoint *endpoint)
{
    uint64_t words[2];
    memcpy(words, endpoint->ip, sizeof(words));
    return mix(mix(mix(hash, words[0]), words[1]), endpoint->port);
}

static uint64_t hash_of_key(struct session_key key, uint64_t seed)
{
    uint64_t hash = mix_endpoint(mix_endpoint(seed, &key.path->peer), &key.path->local);
    return mix(mix_endpoint(hash, key.client), seed);
}

static struct session *session_at(struct hash_node *node)
{
    return CONTAINER_OF(node, struct session, in_table);
}

static struct session_key key_of(const struct session *session)
{
    return (struct session_key){&session->path, &session->connection.client};
}

static uint64_t hash_of(struct hash_node *node, uint64_t seed)
{
    return hash_of_key(key_of(session_at(node)), seed);
}

static bool has_key(struct hash_node *node, const void *argument)
{
    const struct session_key *key = argument;
    const struct session *session = session_at(node);
    return datagram_paths_are_equal(&session->path, key->path) &&
           endpoints_are_equal(&session->connection.client, key->client);
}

static struct hash_node **find(const struct udp_worker *udp, struct session_key key)
{
    return hash_table_find(&udp->sessions, hash_of_key(key, udp->sessions.seed), has_key, &key);
}

struct session *session_find(const struct udp_worker *udp, const struct datagram_path *path,
                             const struct endpoint *client)
{
    struct hash_node *node =
        udp->session_count ? *find(udp, (struct session_key){path, client}) : NULL;
    return node ? session_at(node) : NULL;
}

void session_table_add(struct session *session)
{
    struct udp_worker *udp = session_udp(session);
    if (udp->scheduled_count++ == 0) {
        udp->wheel_time = clock_now() / WHEEL_TICK * WHEEL_TICK + WHEEL_TICK;
        if (!ev_is_active(&udp->tick))
            timeout_restart(udp->worker->loop, &udp->tick, WHEEL_TICK);
    }
    if (session_is_request(session))
        return;
    // If the table cannot grow, its chains just get longer.
    if (udp->session_count++ >= udp->sessions.bucket_count)
        hash_table_resize(&udp->sessions, udp->session_count, hash_of);
    hash_link_set(find(udp, key_of(session)), &session->in_table);
}

void session_table_remove(struct session *session)
{
    struct udp_worker *udp = session_udp(session);
    list_remove(&session->in_wheel);
    udp->scheduled_count--;
    if (session_is_request(session))
        return;
    udp->session_count--;
    struct hash_node **link = find(udp, key_of(session));
    if (*link == &session->in_table)
        hash_link_remove(link);
}

static struct list *slot_at(struct udp_worker *udp, nanoseconds time)
{
    return &udp->wheel[time / WHEEL_TICK % WHEEL_SLOTS];
}

void session_schedule(struct session *session, nanoseconds delay)
{
    struct udp_worker *udp = session_udp(session);
    list_remove(&session->in_wheel);
    // The last slot is left out, since it may be the one that is being emptied.
    list_append(slot_at(udp, udp->wheel_time + MIN(delay, (WHEEL_SLOTS - 2) * WHEEL_TICK)),
                &session->in_wheel);
}

static void on_tick(struct ev_loop *loop, ev_timer *tick, UNUSED int events)
{
    struct udp_worker *udp = CONTAINER_OF(tick, struct udp_worker, tick);
    nanoseconds now = clock_now();
    while (udp->scheduled_count && udp->wheel_time <= now) {
        struct list *slot = slot_at(udp, udp->wheel_time);
        udp->wheel_time += WHEEL_TICK;
        while (!list_is_empty(slot))
            session_check_time(CONTAINER_OF(slot->next, struct session, in_wheel));
    }
    if (udp->scheduled_count)
        timeout_restart(loop, tick, udp->wheel_time - now);
}

int session_table_init(struct udp_worker *udp)
{
    for (size_t i = 0; i < WHEEL_SLOTS; i++)
        list_init(&udp->wheel[i]);
    ev_init(&udp->tick, on_tick);
    // What has arrived is read before a session is judged.
    ev_set_priority(&udp->tick, EV_MINPRI);
    return hash_table_resize(&udp->sessions, MIN_BUCKETS, NULL);
}
