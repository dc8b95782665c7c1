#include "spliced/proxy/limits/pending_handshakes.h"

#include <errno.h>

#include "spliced/proxy/proxy.h"

// An honest handshake takes a round trip or two.
#define FAIR_TIME (500 * MILLISECOND)

static void on_notice(struct message *notice)
{
    connection_close(CONTAINER_OF(notice, struct pending_handshake, notice)->connection,
                     CLOSE_CROWDED_OUT);
}

void pending_handshake_add(struct pending_handshake *member)
{
    struct connection *connection = member->connection;
    struct proxy *proxy = connection->worker->proxy;
    pthread_mutex_lock(&proxy->handshakes_lock);
    if (!member->has_joined)
        list_append(&proxy->pending_handshakes, &member->in_proxy);
    if (connection->is_admitted && !member->must_go)
        list_append(&connection->settings->listener->pending_handshakes, &member->in_listener);
    pthread_mutex_unlock(&proxy->handshakes_lock);
    member->has_joined = true;
}

static void unlink_member(struct pending_handshake *member)
{
    list_remove(&member->in_proxy);
    list_remove(&member->in_listener);
}

bool pending_handshake_remove(struct pending_handshake *member)
{
    if (!member->has_joined)
        return true;
    struct worker *worker = member->connection->worker;
    member->has_joined = false;
    pthread_mutex_lock(&worker->proxy->handshakes_lock);
    unlink_member(member);
    pthread_mutex_unlock(&worker->proxy->handshakes_lock);
    if (member->evicted_from)
        member->evicted_from->evicted--;
    if (member->must_go)
        mailbox_cancel(&worker->mailbox, &member->notice);
    return !member->must_go;
}

static bool has_had_its_time(const struct pending_handshake *member)
{
    const struct connection *connection = member->connection;
    return pause_log_has_run_for(&connection->worker->relay.pauses, connection->accepted_at,
                                 FAIR_TIME);
}

static void evict(struct pending_handshake *member)
{
    if (list_is_linked(&member->in_listener)) {
        member->evicted_from = member->connection->settings->listener;
        member->evicted_from->evicted++;
    }
    unlink_member(member);
    member->must_go = true;
    member->notice.deliver = on_notice;
    mailbox_post(&member->connection->worker->mailbox, &member->notice);
}

int evict_oldest_handshake(struct proxy *proxy, int (*take_newcomer)(void *), void *argument)
{
    int result = -EBUSY;
    pthread_mutex_lock(&proxy->handshakes_lock);
    if (!list_is_empty(&proxy->pending_handshakes)) {
        struct pending_handshake *oldest =
            CONTAINER_OF(proxy->pending_handshakes.next, struct pending_handshake, in_proxy);
        if (has_had_its_time(oldest) && (result = take_newcomer(argument)) == 0) {
            proxy->connections++;
            evict(oldest);
        }
    }
    pthread_mutex_unlock(&proxy->handshakes_lock);
    return result;
}

bool evict_oldest_listener_handshake(struct listener *listener)
{
    bool has_room = false;
    pthread_mutex_lock(&listener->proxy->handshakes_lock);
    if (!list_is_empty(&listener->pending_handshakes)) {
        struct pending_handshake *oldest =
            CONTAINER_OF(listener->pending_handshakes.next, struct pending_handshake, in_listener);
        has_room = has_had_its_time(oldest);
        if (has_room) {
            listener->admitted++;
            evict(oldest);
        }
    }
    pthread_mutex_unlock(&listener->proxy->handshakes_lock);
    return has_room;
}
