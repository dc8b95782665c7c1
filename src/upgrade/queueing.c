#include "spliced/upgrade/queueing.h"

static void on_answered(struct message *message)
{
    CONTAINER_OF(message, struct stand_in, claim.answered)->is_answered = true;
}

void queueing_join(struct stand_in *stand_in)
{
    const struct connection *connection = &stand_in->connection;
    struct upstream *upstream = connection_target(connection)->upstream;
    if (stand_in->queue || stand_in->claim.server)
        return;
    const char *name = connection->server_name;
    tls_client_drop(stand_in->claim.tls);
    stand_in->claim = (struct claim){
        .mailbox = &connection->worker->mailbox,
        .answered.deliver = on_answered,
        .wish = wish_of(&connection->client, (struct bytes){name, name ? strlen(name) : 0})};
    stand_in->queue = upstream;
    stand_in->is_answered = !upstream || upstream_claim(upstream, &stand_in->claim);
}

void queueing_leave(struct stand_in *stand_in)
{
    if (stand_in->queue)
        upstream_withdraw(stand_in->queue, &stand_in->claim, false);
    stand_in->queue = NULL;
}

void queueing_follow(struct stand_in *stand_in, struct channel *channel)
{
    queueing_join(stand_in);
    if (!stand_in->is_answered)
        return;
    queueing_leave(stand_in);
    struct carrier carrier = channel_add(channel);
    if (!carrier.out)
        return;
    const struct upstream *upstream = connection_target(&stand_in->connection)->upstream;
    // No server has this key, so the finisher chooses: only it still has that upstream's conf.
    const char *server = upstream && upstream->conf ? NULL : "any";
    if (stand_in->claim.server)
        server = stand_in->claim.server->entry.key;
    carrier_begin(&carrier, "dial");
    carry_count(&carrier, "id", &stand_in->connection.id);
    carry_string(&carrier, "server", &server);
    carrier_end(&carrier);
}

void queueing_release(struct stand_in *stand_in)
{
    queueing_leave(stand_in);
    upstream_release(stand_in->claim.server);
    tls_client_drop(stand_in->claim.tls);
    stand_in->claim = (struct claim){0};
}
