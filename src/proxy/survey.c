#include "spliced/proxy/survey.h"

#include "spliced/proxy/proxy.h"
#include "spliced/proxy/setup.h"
#include "spliced/proxy/stand_in.h"

#define BATCH 128

struct survey {
    const struct filter *filter;
    void (*act)(struct connection *, void *);
    void *argument;
    void (*after_batch)(void *); // on the main thread; may be NULL
    uint64_t last_id;            // connections that come during the survey could make it endless
    size_t matches;
    bool is_done;
};

static void run_batch(struct worker *worker, void *argument)
{
    struct survey *survey = argument;
    nanoseconds now = clock_now();
    if (!worker->survey_next)
        worker->survey_next = worker->connections.next;
    for (int i = 0; i < BATCH && worker->survey_next != &worker->connections; i++) {
        struct connection *connection = CONTAINER_OF(worker->survey_next, struct connection, node);
        worker->survey_next = connection->node.next;
        relay_catch_up(&connection->relay);
        if (connection->id <= survey->last_id && filter_matches(survey->filter, connection, now)) {
            survey->matches++;
            survey->act(connection, survey->argument);
        }
    }
    survey->is_done = worker->survey_next == &worker->connections;
    if (survey->is_done)
        worker->survey_next = NULL;
}

static size_t run(struct proxy *proxy, struct survey *survey)
{
    survey->last_id = proxy->last_connection_id;
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        do {
            worker_call(proxy->workers[i], run_batch, survey);
            if (survey->after_batch)
                survey->after_batch(survey->argument);
        } while (!survey->is_done);
    }
    return survey->matches;
}

size_t survey_act(struct proxy *proxy, const struct filter *filter,
                  void (*act)(struct connection *, void *), void *argument)
{
    return run(proxy, &(struct survey){.filter = filter, .act = act, .argument = argument});
}

struct views {
    struct connection_view items[BATCH];
    size_t count;
    void (*show)(const struct connection_view *, void *);
    void *argument;
};

static struct direction_view view_direction(const struct connection *connection, enum side sender,
                                            nanoseconds now)
{
    const struct relay *relay = &connection->relay;
    return (struct direction_view){
        .bytes = relay_delivered(relay, sender),
        .queued = relay_queued(relay, sender),
        .idle = connection_idle(connection, sender, now),
        .path = relay->directions[sender].last_path,
        .is_finished = relay_is_finished(relay, sender),
    };
}

static const char *tls_word(const struct connection *connection, enum side side)
{
    const struct stand_in *stand_in = stand_in_of(connection);
    if (stand_in)
        return stand_in->has_tls[side] ? tls_encrypter_word(stand_in->is_offloaded[side]) : NULL;
    const struct tls_session *tls = relay_tls(&connection->relay, side);
    return tls ? tls_encrypter_word(tls_is_offloaded(tls)) : NULL;
}

// The names stay valid because only the main thread, which waits for us, destroys their owners.
static void take_view(struct connection *connection, void *argument)
{
    struct views *views = argument;
    nanoseconds now = clock_now();
    views->items[views->count++] = (struct connection_view){
        .id = connection->id,
        .listener = service_name(connection->service),
        .upstream = connection_upstream_name(connection),
        .state = connection_state_word(connection_state(connection)),
        .server = connection->server ? server_hold(connection->server) : NULL,
        .client = connection->client,
        .local = *connection_local(connection),
        .source = connection_source(connection),
        .age = now - connection->accepted_at,
        .directions = {view_direction(connection, SIDE_CLIENT, now),
                       view_direction(connection, SIDE_SERVER, now)},
        .tls = {tls_word(connection, SIDE_CLIENT), tls_word(connection, SIDE_SERVER)},
    };
    const char *name = connection_server_name(connection);
    if (name)
        memcpy(views->items[views->count - 1].server_name.text, name, strlen(name) + 1);
}

static void show_views(void *argument)
{
    struct views *views = argument;
    for (size_t i = 0; i < views->count; i++) {
        views->show(&views->items[i], views->argument);
        server_drop(views->items[i].server);
    }
    views->count = 0;
}

void survey_view(struct proxy *proxy, const struct filter *filter,
                 void (*show)(const struct connection_view *, void *), void *argument)
{
    struct views views = {.show = show, .argument = argument};
    struct survey survey = {
        .filter = filter, .act = take_view, .argument = &views, .after_batch = show_views};
    run(proxy, &survey);
}
