#include "spliced/conf/conf.h"

#include <string.h>

#include "spliced/base/thread.h"

#include "unit.h"

#define HELD __attribute__((cleanup(release)))

static void release(const struct conf **conf)
{
    conf_release(*conf);
}

static const struct conf *load(const char *text)
{
    AUTO_TEXT struct text report = {0};
    const struct conf *conf = conf_parse("/tmp/test.conf", text, strlen(text), false, &report);
    assert_string_equal(text_string(&report), "");
    assert_non_null(conf);
    return conf;
}

UNIT_TEST(defaults_are_filled_in)
{
    HELD const struct conf *conf =
        load("listen a { bind :1; to b:2; mirror pipe spliced-test-pipe }");
    assert_int_equal(conf->workers, 0);
    assert_int_equal(conf->log_level, LOG_LEVEL_INFO);
    assert_null(conf->pid_file);
    assert_int_equal(conf->pipe_size, MIB);
    assert_int_equal(conf->drain_timeout, 30 * SECOND);
    assert_int_equal(conf->max_connections, 0);
    const struct listen_conf *listener = &conf->listeners[0];
    assert_int_equal(listener->relay.mode, RELAY_AUTO);
    assert_int_equal(listener->relay.idle_timeout, DURATION_OFF);
    assert_int_equal(listener->relay.half_close_timeout, 10 * MINUTE);
    assert_int_equal(listener->relay.keepalive, MINUTE);
    assert_int_equal(listener->to.upstream->connect_timeout, 5 * SECOND);
    assert_string_equal(listener->to.upstream->servers[0].name, "b:2");
    const struct mirror_conf *mirror = &listener->mirrors[0];
    assert_int_equal(mirror->sink.kind, MIRROR_PIPE);
    assert_int_equal(mirror->sink.format, MIRROR_PCAPNG);
    assert_int_equal(mirror->sink.buffer, 16 * MIB);
    assert_int_equal(mirror->selection.direction, MIRROR_BOTH);
    assert_int_equal(mirror->selection.sample, SAMPLE_ALL);
    assert_false(mirror->selection.has_client);
}

UNIT_TEST(each_mirror_option_reaches_its_member)
{
    HELD const struct conf *conf =
        load("listen a { bind :1; to b:2; mirror file ./f format=hex direction=server \\\n"
             "sample=0.0125% client=10.0.0.0/8 first=3k port=443 buffer=1m max-size=2m keep=7 }");
    const struct mirror_conf *mirror = &conf->listeners[0].mirrors[0];
    assert_int_equal(mirror->sink.kind, MIRROR_FILE);
    assert_string_equal(mirror->sink.path, "/tmp/f");
    assert_int_equal(mirror->sink.format, MIRROR_HEX);
    assert_int_equal(mirror->sink.buffer, MIB);
    assert_int_equal(mirror->sink.max_size, 2 * MIB);
    assert_int_equal(mirror->sink.keep, 7);
    assert_int_equal(mirror->selection.direction, MIRROR_FROM_SERVER);
    assert_int_equal(mirror->selection.sample, 125);
    assert_true(mirror->selection.has_client);
    assert_string_equal(cidr_text(&mirror->selection.client).text, "10.0.0.0/8");
    assert_int_equal(mirror->selection.first, 3 * KIB);
    assert_int_equal(mirror->selection.port, 443);
}

UNIT_TEST(top_level_defaults_apply_before_and_after_their_line)
{
    HELD const struct conf *conf = load("listen a { bind :1; to x:9 }\n"
                                        "idle-timeout 1m; relay copy\n"
                                        "listen b { bind :2; to x:9; relay splice\n"
                                        "           half-close-timeout 1h }\n"
                                        "connect-timeout 2s");
    assert_int_equal(conf->listeners[0].relay.mode, RELAY_COPY);
    assert_int_equal(conf->listeners[0].relay.half_close_timeout, MINUTE);
    assert_int_equal(conf->listeners[1].relay.mode, RELAY_SPLICE);
    assert_int_equal(conf->listeners[1].relay.half_close_timeout, HOUR);
    assert_int_equal(conf->upstream_count, 1);
    assert_true(conf->upstreams[0].is_implicit);
    assert_ptr_equal(conf->listeners[1].to.upstream, &conf->upstreams[0]);
    assert_int_equal(conf->upstreams[0].connect_timeout, 2 * SECOND);
}

UNIT_TEST(words_are_unquoted_and_expanded_once)
{
    setenv("TRICKY", "a b;} \"${EMPTY}\" #", 1);
    setenv("EMPTY", "", 1);
    unsetenv("UNSET");
    const char *cases[][2] = {
        {"a#b", "a#b"},
        {"a\"; {}\"b", "a; {}b"},
        {"\"\\x41\\\\\\\"\\${x}\"", "A\\\"${x}"},
        {"a\\b$c", "a\\b$c"},
        {"\"a\\\r\nb\"", "ab"},
        {"${TRICKY}", "a b;} \"${EMPTY}\" #"},
        {"x${EMPTY}y", "xy"},
        {"\"${UNSET:-a b}\"", "a b"},
        {"${EMPTY:-${UNSET:-\"}\"}}", "}"},
        {"${TRICKY:-${UNSET}}", "a b;} \"${EMPTY}\" #"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        AUTO_TEXT struct text text = {0};
        text_printf(&text, "listen %s # name\n\n{bind :1;to b:2}", cases[i][0]);
        HELD const struct conf *conf = load(text.data);
        assert_string_equal(conf->listeners[0].name, cases[i][1]);
    }
}

UNIT_TEST(flags_make_a_conf_that_prints)
{
    const char *listen[] = {"127.0.0.1:1", "unix:/tmp/a ${b}"};
    const char *to[] = {"a:1", "b:2"};
    AUTO_TEXT struct text text = {0};
    HELD const struct conf *conf =
        conf_from_flags(&(struct conf_flags){listen, 2, to, 2, "-", NULL}, &text);
    assert_non_null(conf);
    conf_print(conf, false, &text);
    HELD const struct conf *again = load(text.data);
    const struct listen_conf *listener = &again->listeners[0];
    assert_string_equal(listener->name, "main");
    assert_string_equal(address_spec_text(&listener->binds[1].address).text, listen[1]);
    assert_string_equal(listener->to.upstream->name, "main");
    assert_int_equal(listener->to.upstream->server_count, 2);
    assert_int_equal(listener->mirrors[0].sink.kind, MIRROR_STDOUT);
    assert_int_equal(listener->mirrors[0].sink.format, MIRROR_TEXT);
    assert_string_equal(listener->mirrors[0].sink.path, "-");
}

UNIT_TEST(errors_in_flags_name_the_flag)
{
    const char *bad[] = {"80"};
    AUTO_TEXT struct text report = {0};
    assert_null(conf_from_flags(&(struct conf_flags){bad, 1, bad, 1, "/", "80"}, &report));
    assert_ptr_equal(strstr(report.data, "--listen: "), report.data);
    assert_non_null(strstr(report.data, "\n--mirror: "));
    assert_non_null(strstr(report.data, "\n--to: "));
    assert_non_null(strstr(report.data, "\n--metrics: "));
}

static void *hold_and_release(void *conf)
{
    for (int i = 0; i < 100000; i++)
        conf_release(conf_hold(conf));
    conf_release(conf);
    return NULL;
}

UNIT_TEST(references_may_be_taken_on_any_thread)
{
    HELD const struct conf *conf = load("listen a { bind :1; to b:2 }");
    pthread_t thread;
    assert_int_equal(thread_start(&thread, "holder", hold_and_release, (void *)conf_hold(conf)), 0);
    hold_and_release((void *)conf_hold(conf));
    pthread_join(thread, NULL);
    assert_string_equal(conf->listeners[0].name, "a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_filled_in),
        cmocka_unit_test(each_mirror_option_reaches_its_member),
        cmocka_unit_test(top_level_defaults_apply_before_and_after_their_line),
        cmocka_unit_test(words_are_unquoted_and_expanded_once),
        cmocka_unit_test(flags_make_a_conf_that_prints),
        cmocka_unit_test(errors_in_flags_name_the_flag),
        cmocka_unit_test(references_may_be_taken_on_any_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
