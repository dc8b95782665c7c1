// The table of states, and real connections that go through them. The worker has no thread: the
// test runs its loop, and plays both peers over abstract unix sockets.
#include "spliced/proxy/connection/stream.h"

#include <signal.h>
#include <stdio.h>

#include "spliced/base/loop.h"
#include "spliced/base/socket.h"
#include "spliced/proxy/lifecycle.h"
#include "spliced/proxy/plan.h"
#include "unit.h"

#define CLOSED (-1)
#define HEADER "PROXY TCP4 192.0.2.1 192.0.2.9 1000 80\r\n"

static struct proxy proxy;
static int server_listener;

static int start_proxy(UNUSED void **state)
{
    AUTO_TEXT struct text text = {0};
    AUTO_TEXT struct text report = {0};
    text_printf(&text,
                "listen a { bind unix:@spliced-a-%1$d; accept-proxy from=unix\n"
                "           route protocol=ssh to=one; to one }\n"
                "upstream one { server unix:@spliced-server-%1$d max-connections=1 }\n",
                getpid());
    signal(SIGPIPE, SIG_IGN);
    log_init(LOG_LEVEL_ERROR);
    const struct conf *conf = conf_parse("/test.conf", text.data, text.length, false, &report);
    assert_non_null(conf);
    struct loaded_conf *loaded = loaded_conf_load(conf, &report);
    struct failure failure;
    struct plan *plan;
    assert_int_equal(proxy_init(&proxy, loop_new(), 1), 0);
    assert_int_equal(plan_new(&proxy, loaded, &plan, &failure), 0);
    assert_int_equal(plan_bind(plan, &failure), 0);
    assert_int_equal(plan_open_sinks(plan, &failure), 0);
    assert_int_equal(plan_build(plan, &failure), 0);
    plan_commit(plan);
    loaded_conf_drop(loaded);
    conf_release(conf);

    char name[64];
    struct address_spec spec;
    snprintf(name, sizeof(name), "unix:@spliced-server-%d", getpid());
    assert_int_equal(address_spec_parse(name, NULL, &spec, &failure), 0);
    server_listener = socket_listen(&spec.address, 0600);
    return server_listener < 0;
}

static int stop_proxy(UNUSED void **state)
{
    close(server_listener);
    proxy_free(&proxy);
    ev_loop_destroy(proxy.loop);
    return 0;
}

struct client {
    int fd;
    uint64_t id;
};

static struct client connect_client(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    proxy.connections++;
    stream_open(proxy.workers[0], proxy.plan->listener_settings[0], ends[1],
                &(struct endpoint){.family = AF_UNIX}, NULL);
    return (struct client){ends[0], proxy.last_connection_id};
}

static int state_of(struct client client)
{
    list_for_each (const struct connection, connection, &proxy.workers[0]->connections, node)
        if (connection->id == client.id)
            return connection->state;
    return CLOSED;
}

// Runs the loop until the state changes.
static int next_state(struct client client)
{
    int before = state_of(client);
    nanoseconds deadline = clock_now() + 10 * SECOND;
    while (state_of(client) == before && clock_now() < deadline)
        ev_run(proxy.workers[0]->loop, EVRUN_NOWAIT);
    return state_of(client);
}

static void send_text(int fd, const char *text)
{
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

// Returns the state in which routing leaves it.
static int send_header_and_hello(struct client client)
{
    assert_int_equal(state_of(client), CONNECTION_READING_HEADER);
    send_text(client.fd, HEADER);
    assert_int_equal(next_state(client), CONNECTION_READING_HELLO);
    send_text(client.fd, "SSH-2.0-test\r\n");
    return next_state(client);
}

static int accept_server(void)
{
    int fd = accept4(server_listener, NULL, NULL, SOCK_NONBLOCK);
    assert_true(fd >= 0);
    return fd;
}

static uint64_t closed_as(enum close_reason reason)
{
    return counter_read(&proxy.plan->listener_settings[0]->listener->counts[0].closed[reason]);
}

UNIT_TEST(states_only_go_forward_and_each_can_be_reached)
{
    for (unsigned to = 0; to < CONNECTION_STATE_COUNT; to++) {
        bool is_reached = to == CONNECTION_ACCEPTED;
        for (unsigned from = 0; from < CONNECTION_STATE_COUNT; from++) {
            bool may_change = connection_state_may_change(from, to);
            assert_false(may_change && from >= to);
            is_reached |= may_change;
        }
        assert_true(is_reached);
    }
}

UNIT_TEST(no_connection_opens_without_connecting)
{
    for (unsigned from = 0; from < CONNECTION_CONNECTING; from++)
        for (unsigned to = CONNECTION_OPEN; to < CONNECTION_STATE_COUNT; to++)
            assert_false(connection_state_may_change(from, to));
}

UNIT_TEST(the_words_are_those_of_the_first_release)
{
    const char *const words[CONNECTION_STATE_COUNT] = {"handshaking", "handshaking", "handshaking",
                                                       "handshaking", "connecting",  "open",
                                                       "half-closed", "aborting"};
    for (unsigned i = 0; i < CONNECTION_STATE_COUNT; i++) {
        assert_string_equal(connection_state_word(i), words[i]);
        assert_string_equal(connection_state_word(connection_state_of_word(words[i])), words[i]);
    }
    assert_int_equal(connection_state_of_word(NULL), CONNECTION_OPEN);
    assert_int_equal(connection_state_of_word("from-a-later-release"), CONNECTION_OPEN);
}

UNIT_TEST(a_queued_connection_opens_half_closes_and_ends)
{
    struct client first = connect_client(), second = connect_client();
    assert_int_equal(send_header_and_hello(first), CONNECTION_OPEN);
    AUTO_CLOSE int server = accept_server();
    // The server takes one connection at a time.
    assert_int_equal(send_header_and_hello(second), CONNECTION_CONNECTING);

    shutdown(first.fd, SHUT_WR);
    assert_int_equal(next_state(first), CONNECTION_HALF_CLOSED);
    assert_int_equal(state_of(second), CONNECTION_CONNECTING);
    shutdown(server, SHUT_WR);
    assert_int_equal(next_state(first), CLOSED);
    assert_int_equal(closed_as(CLOSE_DONE), 1);
    if (state_of(second) == CONNECTION_CONNECTING)
        next_state(second);
    assert_int_equal(state_of(second), CONNECTION_OPEN);
    close(first.fd);
    close(second.fd);
}

UNIT_TEST(an_abort_lasts_until_the_survivor_has_taken_the_rest)
{
    struct client client = connect_client();
    assert_int_equal(send_header_and_hello(client), CONNECTION_OPEN);
    int server = accept_server();
    // Until the proxy reads no more, because the client does not.
    static char bytes[64 * KIB];
    for (int idle = 0; idle < 10; ev_run(proxy.workers[0]->loop, EVRUN_NOWAIT))
        idle = write(server, bytes, sizeof(bytes)) > 0 ? 0 : idle + 1;
    close(server);
    send_text(client.fd, "more");
    assert_int_equal(next_state(client), CONNECTION_ABORTING);

    nanoseconds deadline = clock_now() + 10 * SECOND;
    while (read(client.fd, bytes, sizeof(bytes)) != 0 && state_of(client) != CLOSED &&
           clock_now() < deadline)
        ev_run(proxy.workers[0]->loop, EVRUN_NOWAIT);
    assert_int_equal(state_of(client), CLOSED);
    assert_int_equal(closed_as(CLOSE_SERVER_RESET), 1);
    close(client.fd);
}

UNIT_TEST(a_bad_header_closes_it_and_frees_its_slot)
{
    struct client client = connect_client();
    send_text(client.fd, "GET / HTTP/1.0\r\n\r\n");
    assert_int_equal(next_state(client), CLOSED);
    assert_int_equal(closed_as(CLOSE_BAD_PROXY_HEADER), 1);
    assert_int_equal(proxy.connections, 0);
    close(client.fd);
}

#define WITH_PROXY(name) cmocka_unit_test_setup_teardown(name, start_proxy, stop_proxy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(states_only_go_forward_and_each_can_be_reached),
        cmocka_unit_test(no_connection_opens_without_connecting),
        cmocka_unit_test(the_words_are_those_of_the_first_release),
        WITH_PROXY(a_queued_connection_opens_half_closes_and_ends),
        WITH_PROXY(an_abort_lasts_until_the_survivor_has_taken_the_rest),
        WITH_PROXY(a_bad_header_closes_it_and_frees_its_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
