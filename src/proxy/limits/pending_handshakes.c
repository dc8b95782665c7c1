#include "spliced/proxy/limits/pending_handshakes.h"

#include <errno.h>

#include "spliced/proxy/proxy.h"

// A normal handshake takes a round trip or two.
#define MIN_EVICTION_AGE (500 * MILLISECOND)

static void on_notice(struct message *notice)
{
    connection_close(CONTAINER_OF(notice, struct pending_handshake, notice)->connection,
                     CLOSE_CROWDED_OUT);
}

void pending_handshake_add(struct pending_handshake *handshake)
{
    struct connection *connection = handshake->connection;
    struct proxy *proxy = connection->worker->proxy;
    pthread_mutex_lock(&proxy->handshakes_lock);
    if (!handshake->is_added)
        list_append(&proxy->pending_handshakes, &handshake->in_proxy);
    if (connection->is_admitted && !handshake->is_evicted)
        list_append(&connection->settings->listener->pending_handshakes, &handshake->in_listener);
    pthread_mutex_unlock(&proxy->handshakes_lock);
    handshake->is_added = true;
}

static void unlink_handshake(struct pending_handshake *handshake)
{
    list_remove(&handshake->in_proxy);
    list_remove(&handshake->in_listener);
}

bool pending_handshake_remove(struct pending_handshake *handshake)
{
    if (!handshake->is_added)
        return true;
    struct worker *worker = handshake->connection->worker;
    handshake->is_added = false;
    pthread_mutex_lock(&worker->proxy->handshakes_lock);
    unlink_handshake(handshake);
    pthread_mutex_unlock(&worker->proxy->handshakes_lock);
    if (handshake->evicted_from)
        handshake->evicted_from->evicted--;
    if (handshake->is_evicted)
        mailbox_cancel(&worker->mailbox, &handshake->notice);
    return !handshake->is_evicted;
}

static bool is_old_enough(const struct pending_handshake *handshake)
{
    const struct connection *connection = handshake->connection;
    return pause_log_has_run_for(&connection->worker->relay.pauses, connection->accepted_at,
                                 MIN_EVICTION_AGE);
}

static void evict(struct pending_handshake *handshake)
{
    if (list_is_linked(&handshake->in_listener)) {
        handshake->evicted_from = handshake->connection->settings->listener;
        handshake->evicted_from->evicted++;
    }
    unlink_handshake(handshake);
    handshake->is_evicted = true;
    handshake->notice.deliver = on_notice;
    mailbox_post(&handshake->connection->worker->mailbox, &handshake->notice);
}

int evict_oldest_handshake(struct proxy *proxy, int (*take_client)(void *), void *argument)
{
    int result = -EBUSY;
    pthread_mutex_lock(&proxy->handshakes_lock);
    if (!list_is_empty(&proxy->pending_handshakes)) {
        struct pending_handshake *oldest =
            CONTAINER_OF(proxy->pending_handshakes.next, struct pending_handshake, in_proxy);
        if (is_old_enough(oldest) && (result = take_client(argument)) == 0) {
            proxy->connections++;
            evict(oldest);
        }
    }
    pthread_mutex_unlock(&proxy->handshakes_lock);
    return result;
}

int evict_oldest_listener_handshake(struct listener *listener)
{
    int result = -EBUSY;
    pthread_mutex_lock(&listener->proxy->handshakes_lock);
    if (!list_is_empty(&listener->pending_handshakes)) {
        struct pending_handshake *oldest =
            CONTAINER_OF(listener->pending_handshakes.next, struct pending_handshake, in_listener);
        if (is_old_enough(oldest)) {
            result = 0;
            listener->admitted++;
            evict(oldest);
        }
    }
    pthread_mutex_unlock(&listener->proxy->handshakes_lock);
    return result;
}
