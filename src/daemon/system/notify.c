#include "daemon/system/notify.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "spliced/base/units.h"

PRINTF_LIKE(2) static void send_message(struct notify *notify, const char *format, ...)
{
    if (notify->fd < 0)
        return;
    AUTO_TEXT struct text message = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&message, format, arguments);
    va_end(arguments);
    sendto(notify->fd, message.data, message.length, MSG_NOSIGNAL, &notify->address.any,
           notify->address.length);
}

static void on_watchdog(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct notify *notify = CONTAINER_OF(timer, struct notify, watchdog);
    proxy_hear_from_workers(notify->proxy);
    send_message(notify, "WATCHDOG=1");
}

static void start_watchdog(struct notify *notify)
{
    uint64_t owner = environment_number("WATCHDOG_PID");
    nanoseconds limit = (nanoseconds)environment_number("WATCHDOG_USEC") * MICROSECOND;
    if (limit == 0 || (owner != 0 && owner != (uint64_t)getpid()))
        return;
    ev_timer_set(&notify->watchdog, 0, to_seconds(limit / 3));
    ev_timer_start(notify->proxy->loop, &notify->watchdog);
}

void notify_init(struct notify *notify, struct proxy *proxy)
{
    *notify = (struct notify){.fd = -1, .proxy = proxy};
    ev_init(&notify->watchdog, on_watchdog);
    const char *path = getenv("NOTIFY_SOCKET");
    if (!path)
        return;
    char word[PATH_MAX];
    snprintf(word, sizeof(word), "unix:%s", path);
    struct address_spec spec;
    struct failure failure;
    if (address_spec_parse(word, NULL, &spec, &failure) < 0) {
        log_warn("NOTIFY_SOCKET is not usable: %s", failure.message);
        return;
    }
    notify->address = spec.address;
    notify->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    start_watchdog(notify);
}

void notify_free(struct notify *notify)
{
    ev_timer_stop(notify->proxy->loop, &notify->watchdog);
    close_fd(&notify->fd);
}

void notify_ready(struct notify *notify, const char *status)
{
    send_message(notify, "READY=1\nSTATUS=%s", status);
}

void notify_reloading(struct notify *notify)
{
    send_message(notify, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now() / MICROSECOND);
}

void notify_stopping(struct notify *notify)
{
    send_message(notify, "STOPPING=1\nSTATUS=Draining");
}
