#include "daemon/daemon.h"

#include "spliced/proxy/lifecycle.h"

int daemon_init_proxy(struct daemon *daemon, unsigned workers, struct failure *failure)
{
    int result = proxy_init(&daemon->proxy, daemon->loop, workers);
    notify_init(&daemon->notify, &daemon->proxy);
    if (result < 0)
        return failure_set(failure, result, "cannot set up %u workers: %s", workers,
                           error_text(result));
    return 0;
}
