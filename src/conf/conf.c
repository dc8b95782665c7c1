// Queries on a loaded conf. load.c makes and frees one.
#include "spliced/conf/conf.h"

#include <string.h>

size_t listen_real_target_count(const struct listen_conf *listener)
{
    return TARGET_FALLBACK + 1 + listener->route_target_count;
}

const struct target_conf *listen_target(const struct listen_conf *listener, size_t index)
{
    size_t real = listen_real_target_count(listener);
    if (index >= real)
        return index - real < listener->mirror_count ? &listener->mirrors[index - real].target
                                                     : NULL;
    if (index == TARGET_TO)
        return &listener->to;
    if (index == TARGET_FALLBACK)
        return &listener->fallback;
    return &listener->route_targets[index - TARGET_FALLBACK - 1].target;
}

bool listen_target_takes_udp(const struct listen_conf *listener, size_t index)
{
    return index <= TARGET_FALLBACK || index >= listen_real_target_count(listener) ||
           listener->route_targets[index - TARGET_FALLBACK - 1].takes_udp;
}

const char *upstream_udp_problem(const struct upstream_conf *upstream, enum datagram_mode mode)
{
    if (upstream->tls)
        return "an upstream's \"tls\" cannot encrypt datagrams; give UDP a listen block and an "
               "upstream of its own";
    if (upstream->send_proxy == PROXY_V1)
        return "\"send-proxy v1\" has no form for UDP; write \"send-proxy v2\"";
    if (upstream->sends_proxy_once && mode == DATAGRAMS_ONE_WAY)
        return "\"datagrams one-way\" cannot tell which datagram is a client's first; write "
               "\"send-proxy v2\" without \"once\"";
    return NULL;
}

const char *listen_udp_problem(const struct listen_conf *listener)
{
    const char *problem = NULL;
    const struct target_conf *target;
    for (size_t at = 0; !problem && (target = listen_target(listener, at)); at++)
        if (target->upstream && listen_target_takes_udp(listener, at))
            problem = upstream_udp_problem(target->upstream, listener->datagrams.mode);
    return problem;
}

int conf_location_failure(struct conf_location location, int error, struct failure *failure)
{
    return failure_prefix(failure, error, "%s:%u:%u", location.file, location.line,
                          location.column);
}

const struct access_log_conf *conf_access_log(const struct conf *conf)
{
    bool is_on = conf->access_log_count && strcmp(conf->access_logs->target, "off") != 0;
    return is_on ? conf->access_logs : NULL;
}

bool listen_binds_port(const struct listen_conf *listener, uint16_t port, enum transport transport)
{
    for (size_t i = 0; i < listener->bind_count; i++) {
        const struct address_spec *spec = &listener->binds[i].address;
        if (spec->is_udp == (transport == TRANSPORT_UDP) && spec->port <= port &&
            port <= address_spec_last_port(spec))
            return true;
    }
    return false;
}
