#include "upgrade/finisher/queueing.h"

static void on_answered(struct message *message)
{
    CONTAINER_OF(message, struct remote_connection, request.answered)->is_answered = true;
}

void queueing_join(struct remote_connection *remote)
{
    const struct connection *connection = &remote->connection;
    struct upstream *upstream = connection_target(connection)->upstream;
    if (remote->queue || remote->request.server)
        return;
    const char *name = connection->server_name;
    tls_client_drop(remote->request.tls);
    remote->request = (struct server_request){
        .mailbox = &connection->worker->mailbox,
        .answered.deliver = on_answered,
        .key = balance_key_of(&connection->client, (struct bytes){name, name ? strlen(name) : 0})};
    remote->queue = upstream;
    remote->is_answered = !upstream || upstream_request_server(upstream, &remote->request);
}

void queueing_leave(struct remote_connection *remote)
{
    if (remote->queue)
        upstream_cancel_request(remote->queue, &remote->request, false);
    remote->queue = NULL;
}

void queueing_follow(struct remote_connection *remote, struct channel *channel)
{
    queueing_join(remote);
    if (!remote->is_answered)
        return;
    queueing_leave(remote);
    struct state_codec codec = channel_add(channel);
    if (!codec.out)
        return;
    const struct upstream *upstream = connection_target(&remote->connection)->upstream;
    // No server has this key, so the finisher chooses: only it still has that upstream's conf.
    const char *server = upstream && upstream->conf ? NULL : "any";
    if (remote->request.server)
        server = remote->request.server->entry.key;
    codec_begin(&codec, "dial");
    codec_count(&codec, "id", &remote->connection.id);
    codec_string(&codec, "server", &server);
    codec_end(&codec);
}

void queueing_release(struct remote_connection *remote)
{
    queueing_leave(remote);
    upstream_release(remote->request.server);
    tls_client_drop(remote->request.tls);
    remote->request = (struct server_request){0};
}
