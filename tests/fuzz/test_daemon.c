#include "test_daemon.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>

#include "daemon/control/control.h"
#include "daemon/reload.h"
#include "daemon/reopen.h"
#include "daemon/upgrade/upgrade.h"
#include "spliced/proxy/lifecycle.h"
#include "spliced/proxy/observe/tap.h"

// Nothing in it opens an IP socket. The clients' addresses come from their PROXY headers.
static const char conf_text[] = "control control\n"
                                "metrics unix:metrics\n"
                                "listen web {\n"
                                "    bind unix:web\n"
                                "    accept-proxy from=unix\n"
                                "    to pool\n"
                                "}\n"
                                "upstream pool {\n"
                                "    server unix:server name=one\n"
                                "    server unix:spare name=two backup\n"
                                "}\n";

static const char *const first_bytes[TEST_CONNECTIONS] = {
    "PROXY TCP4 192.0.2.1 192.0.2.9 1000 80\r\n!",
    "PROXY TCP6 2001:db8::1 2001:db8::9 2000 80\r\n!",
    "PROXY UNKNOWN\r\n!",
};

struct daemon test_daemon;
static int server_fd;
static int ends[TEST_CONNECTIONS][2];

static struct address address_of(const char *name)
{
    struct address_spec spec;
    struct failure failure;
    char word[32];
    snprintf(word, sizeof(word), "unix:%s", name);
    require(address_spec_parse(word, scratch_folder(), &spec, &failure) == 0);
    return spec.address;
}

static int connect_to(const char *name)
{
    struct address address = address_of(name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0 && connect(fd, &address.any, address.length) == 0);
    return fd;
}

static void run_loop_once(void)
{
    ev_run(test_daemon.loop, EVRUN_NOWAIT);
}

void test_daemon_reconnect(void)
{
    if (test_daemon.proxy.connections == TEST_CONNECTIONS)
        return;
    for (size_t i = 0; i < TEST_CONNECTIONS; i++) {
        close_fd(&ends[i][SIDE_CLIENT]);
        close_fd(&ends[i][SIDE_SERVER]);
    }
    while (test_daemon.proxy.connections > 0)
        sched_yield();
    // The same ids each time, so that an input does the same when it is run again.
    test_daemon.proxy.last_connection_id = 0;
    for (size_t i = 0; i < TEST_CONNECTIONS; i++) {
        ends[i][SIDE_CLIENT] = connect_to("web");
        require(write(ends[i][SIDE_CLIENT], first_bytes[i], strlen(first_bytes[i])) > 0);
        ends[i][SIDE_SERVER] =
            (int)TEMP_FAILURE_RETRY(accept4(server_fd, NULL, NULL, SOCK_CLOEXEC));
        char byte;
        require(TEMP_FAILURE_RETRY(read(ends[i][SIDE_SERVER], &byte, 1)) == 1);
    }
}

static void stop(void)
{
    request_server_free(&test_daemon.control);
    http_service_free(&test_daemon.http);
    proxy_free(&test_daemon.proxy);
}

static struct loaded_conf *load(void)
{
    AUTO_TEXT struct text path = {0};
    AUTO_TEXT struct text report = {0};
    text_printf(&path, "%s/spliced.conf", scratch_folder());
    const struct conf *conf = conf_parse(path.data, conf_text, strlen(conf_text), false, &report);
    fputs(text_string(&report), stderr);
    require(conf);
    struct loaded_conf *loaded_conf = loaded_conf_load(conf, &report);
    require(loaded_conf);
    conf_release(conf);
    return loaded_conf;
}

void test_daemon_start(void)
{
    static const struct options options = {.conf_path = "spliced.conf"};
    signal(SIGPIPE, SIG_IGN);
    log_init(LOG_LEVEL_ERROR);
    static struct reload reload;
    static struct reopen reopen = {.daemon = &test_daemon};
    static struct upgrade upgrade;
    test_daemon = (struct daemon){.options = &options,
                                  .loop = ev_default_loop(EVBACKEND_EPOLL),
                                  .reload = &reload,
                                  .reopen = &reopen,
                                  .upgrade = &upgrade};
    list_init(&test_daemon.upgrade_callers);
    list_init(&test_daemon.held_replies);
    list_init(&test_daemon.finishers);
    request_server_init(&test_daemon.control, test_daemon.loop, &control_protocol, &test_daemon,
                        &test_daemon.proxy.max_requests);
    http_service_init(&test_daemon.http, &test_daemon);
    reload_init(&reload, &test_daemon);
    upgrade_init(&upgrade, &test_daemon);
    struct change change;
    change_init(&change, &test_daemon, load());
    require(proxy_init(&test_daemon.proxy, test_daemon.loop, 1) == 0);
    require(change_resolve(&change) == 0 && change_bind(&change) == 0);
    require(proxy_start_workers(&test_daemon.proxy) == 0);
    require(change_open_files(&change) == 0 && change_commit(&change) == 0);
    change_free(&change);
    log_set_level(LOG_LEVEL_ERROR);
    atexit(stop);

    struct address address = address_of("server");
    server_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(bind(server_fd, &address.any, address.length) == 0 && listen(server_fd, 8) == 0);
    memset(ends, -1, sizeof(ends));
    run_loop_once();
    test_daemon_reconnect();
}

static void exchange(int fd, struct bytes request, struct text *reply)
{
    for (size_t sent = 0; sent < request.length;) {
        size_t cut = MIN(request.length, next_cut(request, sent) + request.length / 2);
        ssize_t count = send(fd, request.data + sent, cut - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        // A tap closes the connection if the client keeps sending.
        if (count < 0 && errno != EAGAIN)
            break;
        sent += (size_t)MAX(count, 0);
        run_loop_once();
    }
    shutdown(fd, SHUT_WR);
    for (ssize_t count = -1; count != 0;) {
        run_loop_once();
        tap_end_all(&test_daemon.proxy);
        char bytes[16 * KIB];
        count = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);
        text_add_bytes(reply, bytes, (size_t)MAX(count, 0));
    }
}

// A leaked descriptor takes one of the lowest free numbers.
static int sum_of_free_descriptors(void)
{
    int fds[8];
    int sum = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        sum += fds[i] = dup(server_fd);
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        close(fds[i]);
    return sum;
}

static bool has_http_clients(void)
{
    pthread_mutex_lock(&test_daemon.http.lock);
    bool has_any = !list_is_empty(&test_daemon.http.metrics.server.requests);
    pthread_mutex_unlock(&test_daemon.http.lock);
    return has_any;
}

void test_daemon_request(const char *socket_name, struct bytes request, struct text *reply)
{
    int free_before = sum_of_free_descriptors();
    int fd = connect_to(socket_name);
    exchange(fd, request, reply);
    close(fd);
    while (!list_is_empty(&test_daemon.control.requests) || has_http_clients())
        run_loop_once();
    require(sum_of_free_descriptors() <= free_before);
}
