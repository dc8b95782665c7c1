#include "upstream/balance/slow_start.h"

#define SHORTEST_STEP (10 * MILLISECOND)

static void update_warmth(struct server *server, nanoseconds duration, nanoseconds now)
{
    if (!server->is_usable) {
        server->warmth = SERVER_COLD;
    } else if (server->warmth == SERVER_COLD) {
        server->warmth = SERVER_IN_SLOW_START;
        server->usable_since = now;
    }
    if (server->is_usable && MAX(now - server->usable_since, 0) >= duration)
        server->warmth = SERVER_WARM;
}

nanoseconds slow_start_update(struct upstream *upstream, nanoseconds now)
{
    // Servers that an upgrade has loaded keep their progress until the conf is applied.
    if (!upstream->conf)
        return 0;
    const struct server_set *server_set = upstream_server_set(upstream);
    nanoseconds duration = upstream->conf->slow_start;
    if (duration == DURATION_OFF || !upstream->has_started)
        duration = 0;
    upstream->has_started |= !upstream->expects_servers;

    bool has_warm_server = false;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        update_warmth(server, duration, now);
        has_warm_server |= server->is_active && server->warmth == SERVER_WARM;
    }
    bool has_changed = false;
    bool is_any_slow = false;
    for (size_t i = 0; i < server_set->member_count; i++) {
        struct server *server = server_set->members[i];
        // This is final. Resuming later would take hashed clients away from the server again.
        if (server->warmth == SERVER_IN_SLOW_START && !(server->is_active && has_warm_server))
            server->warmth = SERVER_WARMING_AT_FULL_SHARE;
        unsigned withheld = 0;
        if (server->warmth == SERVER_IN_SLOW_START) {
            double progress = (double)MAX(now - server->usable_since, 0) / (double)duration;
            withheld = 100 - (unsigned)(100 * progress);
            is_any_slow = true;
        }
        has_changed |= withheld != server->withheld_percent;
        server->withheld_percent = withheld;
    }
    if (has_changed)
        balancer_refresh(&upstream->balancer);
    return is_any_slow ? MAX(duration / 100, SHORTEST_STEP) : 0;
}
