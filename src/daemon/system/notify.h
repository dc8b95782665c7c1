// Reports the daemon's state to systemd, by the protocol of sd_notify(3). Does nothing without
// systemd.
#pragma once

#include "spliced/proxy/proxy.h"

struct notify {
    int fd;
    struct address address;
    struct proxy *proxy;
    ev_timer watchdog;
};

// Starts the watchdog if systemd asks for it. A ping goes out only after every worker has answered.
void notify_init(struct notify *notify, struct proxy *proxy);
void notify_free(struct notify *notify);

void notify_ready(struct notify *notify, const char *status);
void notify_reloading(struct notify *notify);
void notify_stopping(struct notify *notify);
