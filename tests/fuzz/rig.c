#include "rig.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>

#include "daemon/control/control.h"
#include "daemon/http/endpoints.h"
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

static const char *const greetings[RIG_CONNECTIONS] = {
    "PROXY TCP4 192.0.2.1 192.0.2.9 1000 80\r\n!",
    "PROXY TCP6 2001:db8::1 2001:db8::9 2000 80\r\n!",
    "PROXY UNKNOWN\r\n!",
};

struct daemon rig;
static int server_fd;
static int ends[RIG_CONNECTIONS][2];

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

static void turn(void)
{
    ev_run(rig.loop, EVRUN_NOWAIT);
}

void rig_fill(void)
{
    if (rig.proxy.connections == RIG_CONNECTIONS)
        return;
    for (size_t i = 0; i < RIG_CONNECTIONS; i++) {
        close_fd(&ends[i][SIDE_CLIENT]);
        close_fd(&ends[i][SIDE_SERVER]);
    }
    while (rig.proxy.connections > 0)
        sched_yield();
    // The same ids each time, so that an input does the same when it is run again.
    rig.proxy.last_connection_id = 0;
    for (size_t i = 0; i < RIG_CONNECTIONS; i++) {
        ends[i][SIDE_CLIENT] = connect_to("web");
        require(write(ends[i][SIDE_CLIENT], greetings[i], strlen(greetings[i])) > 0);
        ends[i][SIDE_SERVER] =
            (int)TEMP_FAILURE_RETRY(accept4(server_fd, NULL, NULL, SOCK_CLOEXEC));
        char byte;
        require(TEMP_FAILURE_RETRY(read(ends[i][SIDE_SERVER], &byte, 1)) == 1);
    }
}

static void stop(void)
{
    request_server_free(&rig.control);
    request_server_free(&rig.metrics);
    proxy_free(&rig.proxy);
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

void rig_start(void)
{
    static const struct options options = {.conf_path = "spliced.conf"};
    signal(SIGPIPE, SIG_IGN);
    log_init(LOG_LEVEL_ERROR);
    rig = (struct daemon){.options = &options, .loop = ev_default_loop(EVBACKEND_EPOLL)};
    request_server_init(&rig.control, rig.loop, &control_protocol, &rig);
    request_server_init(&rig.metrics, rig.loop, &metrics_protocol, &rig);
    reload_init(&rig.reload, &rig);
    upgrade_init(&rig.upgrade, &rig);
    struct change change;
    change_init(&change, &rig, load());
    require(proxy_init(&rig.proxy, rig.loop, 1) == 0);
    require(change_resolve(&change) == 0 && change_bind(&change) == 0);
    require(proxy_start_workers(&rig.proxy) == 0);
    require(change_open_files(&change) == 0 && change_commit(&change) == 0);
    change_free(&change);
    log_set_level(LOG_LEVEL_ERROR);
    atexit(stop);

    struct address address = address_of("server");
    server_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(bind(server_fd, &address.any, address.length) == 0 && listen(server_fd, 8) == 0);
    memset(ends, -1, sizeof(ends));
    turn();
    rig_fill();
}

static void exchange(int fd, struct bytes request, struct text *reply)
{
    for (size_t sent = 0; sent < request.length;) {
        size_t cut = MIN(request.length, next_cut(request, sent) + request.length / 2);
        ssize_t count = send(fd, request.data + sent, cut - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        // A tap hangs up on a client that goes on talking.
        if (count < 0 && errno != EAGAIN)
            break;
        sent += (size_t)MAX(count, 0);
        turn();
    }
    shutdown(fd, SHUT_WR);
    for (ssize_t count = -1; count != 0;) {
        turn();
        tap_end_all(&rig.proxy);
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

void rig_ask(const char *socket_name, struct bytes request, struct text *reply)
{
    int free_before = sum_of_free_descriptors();
    int fd = connect_to(socket_name);
    exchange(fd, request, reply);
    close(fd);
    while (!list_is_empty(&rig.control.requests) || !list_is_empty(&rig.metrics.requests))
        turn();
    require(sum_of_free_descriptors() <= free_before);
}
