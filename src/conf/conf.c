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
