#include "spliced/proxy/crowd.h"

#include <errno.h>

#include "spliced/proxy/proxy.h"

// An honest handshake takes a round trip or two.
#define FAIR_TIME (500 * MILLISECOND)

static void on_notice(struct message *notice)
{
    connection_close(CONTAINER_OF(notice, struct crowd_member, notice)->connection,
                     CLOSE_CROWDED_OUT);
}

void crowd_join(struct crowd_member *member)
{
    struct connection *connection = member->connection;
    struct proxy *proxy = connection->worker->proxy;
    pthread_mutex_lock(&proxy->crowd_lock);
    if (!member->has_joined)
        list_append(&proxy->crowd, &member->in_proxy);
    if (connection->is_admitted && !member->must_go)
        list_append(&connection->service->listener->crowd, &member->in_listener);
    pthread_mutex_unlock(&proxy->crowd_lock);
    member->has_joined = true;
}

static void unlink_member(struct crowd_member *member)
{
    list_remove(&member->in_proxy);
    list_remove(&member->in_listener);
}

bool crowd_leave(struct crowd_member *member)
{
    if (!member->has_joined)
        return true;
    struct worker *worker = member->connection->worker;
    member->has_joined = false;
    pthread_mutex_lock(&worker->proxy->crowd_lock);
    unlink_member(member);
    pthread_mutex_unlock(&worker->proxy->crowd_lock);
    if (member->evicted_from)
        member->evicted_from->evicted--;
    if (member->must_go)
        mailbox_cancel(&worker->mailbox, &member->notice);
    return !member->must_go;
}

static bool has_had_its_time(const struct crowd_member *member)
{
    const struct connection *connection = member->connection;
    return pause_log_has_run_for(&connection->worker->relay.pauses, connection->accepted_at,
                                 FAIR_TIME);
}

static void evict(struct crowd_member *member)
{
    if (list_is_linked(&member->in_listener)) {
        member->evicted_from = member->connection->service->listener;
        member->evicted_from->evicted++;
    }
    unlink_member(member);
    member->must_go = true;
    member->notice.deliver = on_notice;
    mailbox_post(&member->connection->worker->mailbox, &member->notice);
}

int crowd_replace_in_proxy(struct proxy *proxy, int (*take_newcomer)(void *), void *argument)
{
    int result = -EBUSY;
    pthread_mutex_lock(&proxy->crowd_lock);
    if (!list_is_empty(&proxy->crowd)) {
        struct crowd_member *oldest =
            CONTAINER_OF(proxy->crowd.next, struct crowd_member, in_proxy);
        if (has_had_its_time(oldest) && (result = take_newcomer(argument)) == 0) {
            proxy->connections++;
            evict(oldest);
        }
    }
    pthread_mutex_unlock(&proxy->crowd_lock);
    return result;
}

bool crowd_replace_in_listener(struct listener *listener)
{
    bool has_room = false;
    pthread_mutex_lock(&listener->proxy->crowd_lock);
    if (!list_is_empty(&listener->crowd)) {
        struct crowd_member *oldest =
            CONTAINER_OF(listener->crowd.next, struct crowd_member, in_listener);
        has_room = has_had_its_time(oldest);
        if (has_room) {
            listener->admitted++;
            evict(oldest);
        }
    }
    pthread_mutex_unlock(&listener->proxy->crowd_lock);
    return has_room;
}
