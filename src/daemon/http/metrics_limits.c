// The limits of the process, the listeners and the queues, and the UDP sessions that they count.
#include "daemon/http/metrics_parts.h"
#include "spliced/proxy/observe/totals.h"
#include "spliced/proxy/plan.h"

static void write_process_limits(struct exposition *out, const struct proxy *proxy)
{
    expose_one(out, "spliced_connections_limit", "gauge", "The most connections that may be open.",
               proxy->max_connections);
    expose_one(out, "spliced_accept_pauses_total", "counter",
               "Times that clients had to wait, at the connection or descriptor limit.",
               proxy_totals(proxy).accept_pauses);
    expose_one(out, "spliced_sessions", "gauge", "UDP sessions and requests that are open.",
               proxy->sessions);
    expose_one(out, "spliced_sessions_limit", "gauge", "The most UDP sessions that may be open.",
               proxy->max_sessions);
}

static void write_connection_limit(struct exposition *out, const struct listener_settings *settings)
{
    if (settings->conf->limit)
        expose_count(out, LABELS("listener", listener_settings_name(settings)),
                     settings->conf->limit->total);
}

static void write_sessions(struct exposition *out, const struct listener_settings *settings)
{
    if (settings->serves_udp)
        expose_count(out, LABELS("listener", listener_settings_name(settings)),
                     settings->listener->sessions);
}

static void write_session_limit(struct exposition *out, const struct listener_settings *settings)
{
    if (settings->serves_udp && settings->conf->limit)
        expose_count(out, LABELS("listener", listener_settings_name(settings)),
                     listener_settings_max_sessions(settings));
}

static const struct {
    const char *name, *help;
    void (*write)(struct exposition *out, const struct listener_settings *settings);
} listener_gauges[] = {
    {"spliced_listener_connections_limit", "The listener's max-connections.",
     write_connection_limit},
    {"spliced_listener_sessions", "The listener's open UDP sessions and requests.", write_sessions},
    {"spliced_listener_sessions_limit", "The most UDP sessions that the listener may have open.",
     write_session_limit},
};

void metrics_write_limits(struct exposition *out, const struct proxy *proxy)
{
    write_process_limits(out, proxy);
    for (size_t i = 0; i < ARRAY_LENGTH(listener_gauges); i++) {
        expose_family(out, listener_gauges[i].name, "gauge", listener_gauges[i].help);
        for (size_t at = 0; at < proxy->conf->listener_count; at++)
            listener_gauges[i].write(out, proxy->plan->listener_settings[at]);
    }
    expose_family(out, "spliced_upstream_queue_timeout_seconds", "gauge",
                  "The longest that a client may wait for a server.");
    list_for_each (const struct upstream, upstream, &proxy->upstreams.upstreams.entries, entry.node)
        if (upstream->conf && upstream->queue_timeout != DURATION_OFF)
            expose_sample(out, "", LABELS("upstream", upstream->entry.key), "%.3f",
                          to_seconds(upstream->queue_timeout));
}
