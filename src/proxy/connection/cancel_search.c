// Only a worker may read its connections, so the search is a message that visits each worker in
// turn, and its own worker last. Connections keep nothing for it.
#include "proxy/connection/cancel_search.h"

#include "spliced/proxy/proxy.h"

#define MAX_SERVERS 64

// Anyone can ask for a search. So a worker gives them a tenth of its time, and saves that share up
// for at most a second.
#define TIME_SHARE 10
#define TIME_SAVED SECOND

struct cancel_search {
    struct message visit;
    struct connection *connection; // only for its own worker
    void (*on_done)(struct connection *);
    const struct listener *listener;
    struct endpoint client;
    const struct worker *home;

    pthread_mutex_t lock;
    struct worker *worker; // the one that it is posted to; NULL once it is done
    bool is_abandoned;     // then the visit that has begun frees it
    size_t count, taken;
    struct server *servers[MAX_SERVERS];
};

static void destroy(struct cancel_search *search)
{
    for (size_t i = 0; i < search->count; i++)
        server_drop(search->servers[i]);
    pthread_mutex_destroy(&search->lock);
    free(search);
}

static void add_server(struct cancel_search *search, struct server *server)
{
    for (size_t i = 0; i < search->count; i++)
        if (search->servers[i] == server)
            return;
    // Without its upstream's rules, the session's key could be sent in plain text.
    if (search->count < MAX_SERVERS && upstream_has_rules(server->upstream))
        search->servers[search->count++] = server_hold(server);
}

static bool is_same_host(const struct endpoint *one, const struct endpoint *other)
{
    return one->family == other->family &&
           (one->family == AF_UNIX || memcmp(one->ip, other->ip, sizeof(one->ip)) == 0);
}

static void search_worker(struct cancel_search *search, struct worker *worker)
{
    static _Thread_local nanoseconds paid_until;
    static struct log_limit overload_log;
    nanoseconds start = clock_now();
    if (paid_until > start) {
        log_limited(&overload_log, LOG_LEVEL_WARN,
                    "too many PostgreSQL cancel requests, so some may not reach their server");
        return;
    }
    list_for_each (const struct connection, connection, &worker->connections, node)
        if (connection->server && !connection->ops->is_udp &&
            connection->settings->listener == search->listener &&
            is_same_host(&connection->client, &search->client))
            add_server(search, connection->server);
    paid_until = MAX(paid_until, start - TIME_SAVED) + TIME_SHARE * (clock_now() - start);
}

static void post_to_next(struct cancel_search *search, const struct worker *after)
{
    search->worker = after->proxy->workers[(after->index + 1) % after->proxy->worker_count];
    mailbox_post(&search->worker->mailbox, &search->visit);
}

static void on_visit(struct message *message)
{
    struct cancel_search *search = CONTAINER_OF(message, struct cancel_search, visit);
    pthread_mutex_lock(&search->lock);
    bool is_abandoned = search->is_abandoned;
    bool is_last = search->worker == search->home;
    if (!is_abandoned) {
        search_worker(search, search->worker);
        if (is_last)
            search->worker = NULL;
        else
            post_to_next(search, search->worker);
    }
    pthread_mutex_unlock(&search->lock);
    if (is_abandoned)
        destroy(search);
    else if (is_last)
        search->on_done(search->connection);
}

struct cancel_search *cancel_search_start(struct connection *connection,
                                          void (*on_done)(struct connection *))
{
    struct cancel_search *search = malloc(sizeof(*search));
    if (!search)
        return NULL;
    *search = (struct cancel_search){.visit.deliver = on_visit,
                                     .connection = connection,
                                     .on_done = on_done,
                                     .listener = connection->settings->listener,
                                     .client = connection->client,
                                     .home = connection->worker,
                                     .lock = PTHREAD_MUTEX_INITIALIZER};
    post_to_next(search, search->home);
    return search;
}

struct server *cancel_search_next(struct cancel_search *search)
{
    if (search->taken == search->count)
        return NULL;
    // A server that is down may take long to fail, so the others go first.
    struct server **next = &search->servers[search->taken++];
    for (size_t i = search->taken; i < search->count && (*next)->sheds_sessions; i++) {
        struct server *down = *next;
        *next = search->servers[i];
        search->servers[i] = down;
    }
    return *next;
}

void cancel_search_free(struct cancel_search *search)
{
    if (!search)
        return;
    pthread_mutex_lock(&search->lock);
    bool is_visiting = search->worker && !mailbox_cancel(&search->worker->mailbox, &search->visit);
    search->is_abandoned = true;
    pthread_mutex_unlock(&search->lock);
    if (!is_visiting)
        destroy(search);
}
