#include "upgrade/finisher/queueing.h"

static void on_answered(struct message *message)
{
    CONTAINER_OF(message, struct remote_queue, request.answered)->is_answered = true;
}

void queueing_join(struct remote_queue *queue, struct connection *connection)
{
    struct upstream *upstream = connection_target(connection)->upstream;
    if (queue->upstream || queue->request.server)
        return;
    const char *name = connection_view(connection, 0).server_name;
    tls_client_drop(queue->request.tls);
    queue->request = (struct server_request){
        .mailbox = &connection->worker->mailbox,
        .answered.deliver = on_answered,
        .key = balance_key_of(&connection->client, (struct bytes){name, name ? strlen(name) : 0})};
    queue->upstream = upstream;
    queue->is_answered = !upstream || upstream_request_server(upstream, &queue->request) == 0;
}

void queueing_leave(struct remote_queue *queue)
{
    if (queue->upstream)
        upstream_cancel_request(queue->upstream, &queue->request, false);
    queue->upstream = NULL;
}

void queueing_answer(struct remote_queue *queue, struct connection *connection,
                     struct channel *channel)
{
    queueing_join(queue, connection);
    if (!queue->is_answered)
        return;
    queueing_leave(queue);
    struct state_codec codec = channel_add(channel);
    if (!codec.out)
        return;
    const struct upstream *upstream = connection_target(connection)->upstream;
    // No server has this key, so the finisher chooses: only it still has that upstream's conf.
    const char *server = upstream && upstream->conf ? NULL : "any";
    if (queue->request.server)
        server = queue->request.server->entry.key;
    codec_begin(&codec, "dial");
    codec_count(&codec, "id", &connection->id);
    codec_string(&codec, "server", &server);
    codec_end(&codec);
}

void queueing_release(struct remote_queue *queue)
{
    queueing_leave(queue);
    upstream_release(queue->request.server);
    tls_client_drop(queue->request.tls);
    queue->request = (struct server_request){0};
}
