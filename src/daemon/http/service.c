#include "daemon/http/service.h"

#include <errno.h>

#include "daemon/daemon.h"
#include "daemon/http/endpoints.h"
#include "daemon/page/site.h"
#include "spliced/base/loop.h"
#include "spliced/base/thread.h"

#define STUCK_TIME (5 * SECOND)

// On the main thread. The HTTP thread leaves the report alone until it is posted back.
static void on_write(struct message *message)
{
    struct http_port *port = CONTAINER_OF(message, struct http_port, write);
    report_write(&port->server);
    mailbox_post(&port->service->mailbox, &port->written);
}

static void on_written(struct message *message)
{
    struct http_port *port = CONTAINER_OF(message, struct http_port, written);
    report_finish(&port->server);
    http_clients_run(&port->service->clients);
    report_queue_trim(&port->server);
}

static void order_report(struct request_server *server)
{
    struct http_port *port = CONTAINER_OF(server, struct http_port, server);
    mailbox_post(&port->service->main_mailbox, &port->write);
}

static void write_report(struct request_server *server, UNUSED const struct text *input,
                         struct text *out)
{
    CONTAINER_OF(server, struct http_port, server)->site->write_report(server->daemon, out);
}

static const struct request_protocol protocol = {
    .socket_mode = 0777,
    .transport = &http_transport,
    .write_report = write_report,
    .order_report = order_report,
    .refuse_report = http_refuse_report,
};

static void on_ping(struct message *message)
{
    CONTAINER_OF(message, struct http_service, ping)->pinged_at = 0;
}

bool http_service_finds_main_loop_stuck(struct http_service *service)
{
    nanoseconds since = service->pinged_at;
    if (since)
        return running_time_since(service->loop, since) > STUCK_TIME;
    service->pinged_at = clock_now();
    mailbox_post(&service->main_mailbox, &service->ping);
    return false;
}

static void on_start(struct message *message)
{
    sem_post(&CONTAINER_OF(message, struct http_service, start)->may_run);
}

static void on_stop(struct message *message)
{
    ev_break(CONTAINER_OF(message, struct http_service, stop)->loop, EVBREAK_ALL);
}

static void unlock_loop(struct ev_loop *loop)
{
    pthread_mutex_unlock(&CONTAINER_OF(ev_userdata(loop), struct http_service, pauses)->lock);
}

static void before_sleep(struct ev_loop *loop)
{
    loop_before_sleep(loop);
    unlock_loop(loop);
}

static void lock_loop(struct ev_loop *loop)
{
    pthread_mutex_lock(&CONTAINER_OF(ev_userdata(loop), struct http_service, pauses)->lock);
}

static void *run(void *argument)
{
    struct http_service *service = argument;
    while (sem_wait(&service->may_run) < 0)
        continue;
    lock_loop(service->loop);
    ev_run(service->loop, 0);
    unlock_loop(service->loop);
    return NULL;
}

static void init_port(struct http_port *port, struct http_service *service,
                      const struct http_site *site)
{
    *port = (struct http_port){
        .service = service, .site = site, .write.deliver = on_write, .written.deliver = on_written};
    request_server_init(&port->server, NULL, &protocol, service->daemon, &service->max_requests);
}

void http_service_init(struct http_service *service, struct daemon *daemon)
{
    *service = (struct http_service){.daemon = daemon,
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .start.deliver = on_start,
                                     .stop.deliver = on_stop,
                                     .ping.deliver = on_ping};
    sem_init(&service->may_run, 0, 0);
    init_port(&service->metrics, service, &metrics_site);
    init_port(&service->page, service, &page_site);
}

static int start(struct http_service *service)
{
    struct ev_loop *loop = loop_new();
    if (!loop)
        return -errno;
    pause_log_init(&service->pauses, loop);
    mailbox_init(&service->mailbox, loop);
    ev_set_loop_release_cb(loop, before_sleep, lock_loop);
    int result = http_clients_init(&service->clients, loop);
    if (result == 0)
        result = thread_start(&service->thread, "http", run, service);
    if (result < 0) {
        http_clients_free(&service->clients);
        ev_loop_destroy(loop);
        return result;
    }
    service->is_running = true;
    service->loop = service->metrics.server.loop = service->page.server.loop = loop;
    mailbox_init(&service->main_mailbox, service->daemon->loop);
    mailbox_post(&service->main_mailbox, &service->start);
    return 0;
}

int http_service_prepare(struct http_service *service, const struct conf *conf,
                         struct failure *failure)
{
    int result = !service->loop && (conf->metrics || conf_status_page(conf)) ? start(service) : 0;
    return result < 0 ? failure_set(failure, result, "cannot start the HTTP server: %s",
                                    error_text(result))
                      : 0;
}

// The loop notices changed watchers only when it wakes.
static void unlock_and_wake(struct http_service *service)
{
    pthread_mutex_unlock(&service->lock);
    if (service->loop)
        ev_async_send(service->loop, &service->mailbox.wake);
}

void http_service_commit(struct http_service *service, struct request_sockets *metrics,
                         struct request_sockets *page)
{
    pthread_mutex_lock(&service->lock);
    conf_release(service->conf);
    service->conf = conf_hold(daemon_conf(service->daemon));
    service->max_requests = service->daemon->proxy.max_requests;
    request_sockets_commit(&service->metrics.server, metrics);
    request_sockets_commit(&service->page.server, page);
    unlock_and_wake(service);
}

void http_service_pause(struct http_service *service, bool pauses)
{
    pthread_mutex_lock(&service->lock);
    request_server_pause(&service->metrics.server, pauses);
    request_server_pause(&service->page.server, pauses);
    unlock_and_wake(service);
}

bool http_service_is_busy(struct http_service *service)
{
    pthread_mutex_lock(&service->lock);
    bool is_busy = request_server_is_busy(&service->metrics.server) ||
                   request_server_is_busy(&service->page.server);
    pthread_mutex_unlock(&service->lock);
    return is_busy;
}

void http_service_stop_thread(struct http_service *service)
{
    if (!service->is_running)
        return;
    mailbox_post(&service->mailbox, &service->stop);
    // This frees a thread that still waits for the main loop, or else lets the next thread run.
    sem_post(&service->may_run);
    pthread_join(service->thread, NULL);
    service->is_running = false;
}

int http_service_restart_thread(struct http_service *service)
{
    if (!service->loop)
        return 0;
    int result = thread_start_retrying(&service->thread, "http", run, service);
    service->is_running = result == 0;
    return result;
}

void http_service_free(struct http_service *service)
{
    if (service->loop) {
        http_service_pause(service, true);
        http_service_stop_thread(service);
        ev_async_stop(service->daemon->loop, &service->main_mailbox.wake);
    }
    request_server_free(&service->metrics.server);
    request_server_free(&service->page.server);
    if (service->loop) {
        http_clients_free(&service->clients);
        ev_loop_destroy(service->loop);
    }
    conf_release(service->conf);
}
