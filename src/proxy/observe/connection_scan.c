#include "spliced/proxy/observe/connection_scan.h"

#include "spliced/proxy/observe/diagnose.h"
#include "spliced/proxy/proxy.h"
#include "spliced/tls/session.h"

#define BATCH 128

struct connection_scan {
    const struct filter *filter;
    void (*act)(struct connection *, void *);
    void *argument;
    void (*after_batch)(void *); // on the main thread; may be NULL
    uint64_t last_id;            // later connections are skipped, so that the scan ends
    size_t matches;
    bool is_done;
};

static void run_batch(struct worker *worker, void *argument)
{
    struct connection_scan *scan = argument;
    nanoseconds now = clock_now();
    if (!worker->scan_next)
        worker->scan_next = worker->connections.next;
    for (int i = 0; i < BATCH && worker->scan_next != &worker->connections; i++) {
        struct connection *connection = CONTAINER_OF(worker->scan_next, struct connection, node);
        worker->scan_next = connection->node.next;
        if (connection->id <= scan->last_id && filter_matches(scan->filter, connection, now)) {
            scan->matches++;
            scan->act(connection, scan->argument);
        }
    }
    scan->is_done = worker->scan_next == &worker->connections;
    if (scan->is_done)
        worker->scan_next = NULL;
}

static size_t run(struct proxy *proxy, struct connection_scan *scan)
{
    scan->last_id = proxy->last_connection_id;
    for (unsigned i = 0; i < proxy->worker_count; i++) {
        do {
            worker_call(proxy->workers[i], run_batch, scan);
            if (scan->after_batch)
                scan->after_batch(scan->argument);
        } while (!scan->is_done);
    }
    return scan->matches;
}

size_t connection_scan_apply(struct proxy *proxy, const struct filter *filter,
                             void (*act)(struct connection *, void *), void *argument)
{
    return run(proxy,
               &(struct connection_scan){.filter = filter, .act = act, .argument = argument});
}

static void count_kernel_bytes(struct connection *connection, UNUSED void *argument)
{
    connection_view(connection, VIEW_KERNEL_BYTES);
}

void connection_scan_count_kernel_bytes(struct proxy *proxy)
{
    if (proxy->kernel.map && sockmap_in_use(proxy->kernel.map) > 0)
        connection_scan_apply(proxy, &(struct filter){0}, count_kernel_bytes, NULL);
}

struct views {
    struct connection_listing items[BATCH];
    size_t count;
    void (*show)(const struct connection_listing *, void *);
    void *argument;
};

static struct direction_listing view_direction(const struct connection *connection,
                                               const struct direction_traffic *traffic,
                                               nanoseconds now)
{
    return (struct direction_listing){
        .bytes = traffic->delivered,
        .datagrams = traffic->datagrams,
        .queued = traffic->queued,
        .idle = connection_idle(connection, traffic, now),
        .path = traffic->path,
        .is_finished = traffic->is_finished,
    };
}

static const char *tls_word(struct tls_view tls)
{
    return tls.is_used ? tls_encrypter_word(tls.is_offloaded) : NULL;
}

// The names stay valid: only the main thread destroys their owners, and it is running this scan.
static void take_view(struct connection *connection, void *argument)
{
    struct views *views = argument;
    nanoseconds now = clock_now();
    struct traffic_view traffic = connection_view(connection, VIEW_SOURCE | VIEW_QUEUED);
    views->items[views->count++] = (struct connection_listing){
        .id = connection->id,
        .transport = connection_transport(connection),
        .listener = listener_settings_name(connection->settings),
        .upstream = connection_upstream_name(connection),
        .state = connection_state_word(connection->state),
        .server = connection->server ? server_hold(connection->server) : NULL,
        .client = connection->client,
        .local = *connection_local(connection),
        .source = traffic.source,
        .age = now - connection->accepted_at,
        .directions = {view_direction(connection, &traffic.directions[SIDE_CLIENT], now),
                       view_direction(connection, &traffic.directions[SIDE_SERVER], now)},
        .tls = {tls_word(traffic.tls[SIDE_CLIENT]), tls_word(traffic.tls[SIDE_SERVER])},
        .diagnosis = connection_diagnose(connection, true),
    };
    const char *name = traffic.server_name;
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

void connection_scan_view(struct proxy *proxy, const struct filter *filter,
                          void (*show)(const struct connection_listing *, void *), void *argument)
{
    struct views views = {.show = show, .argument = argument};
    struct connection_scan scan = {
        .filter = filter, .act = take_view, .argument = &views, .after_batch = show_views};
    run(proxy, &scan);
}
