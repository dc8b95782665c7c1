// The conf language for UDP: its values, how it prints, and its mistakes.
#include "spliced/conf/conf.h"

#include <string.h>

#include "unit.h"

#define HELD __attribute__((cleanup(release)))

// Each puts its lines on line 2.
#define TCP(lines) "listen a { bind :1; to b:2\n" lines "\n}"
#define UDP(lines) "listen a { bind udp::1; to b:2\n" lines "\n}"
#define BOTH(lines) "listen a { bind :1; bind udp::1; to b:2\n" lines "\n}"
#define SYSTEMD(lines) "listen a { bind systemd:s; to b:2\n" lines "\n}"
#define POOL(lines) "upstream u { server c:3; " lines " }"

static void release(const struct conf **conf)
{
    conf_release(*conf);
}

static const struct conf *load_quietly(const char *text)
{
    AUTO_TEXT struct text report = {0};
    const struct conf *conf = conf_parse("/tmp/c", text, strlen(text), false, &report);
    if (report.length)
        fail_msg("%s\ngave\n%s", text, report.data);
    return conf;
}

// Loads the text as a rollback does, from its printed form.
static const struct conf *load(const char *text)
{
    AUTO_TEXT struct text printed = {0};
    AUTO_TEXT struct text again = {0};
    HELD const struct conf *first = load_quietly(text);
    conf_print(first, true, &printed);
    const struct conf *second = load_quietly(printed.data);
    conf_print(second, true, &again);
    assert_string_equal(printed.data, again.data);
    return second;
}

static bool prints(const char *text, const char *words)
{
    AUTO_TEXT struct text printed = {0};
    HELD const struct conf *conf = load(text);
    conf_print(conf, true, &printed);
    return strstr(printed.data, words);
}

UNIT_TEST(every_form_of_bind_takes_the_prefix)
{
    assert_true(prints(TCP("bind UDP::53"), "bind udp:*:53\n"));
    assert_true(prints(TCP("bind udp:[::1]:53-55"), "bind udp:[::1]:53-55\n"));
    assert_true(prints(TCP("bind udp:192.0.2.1:53"), "bind udp:192.0.2.1:53\n"));
    assert_true(prints(TCP("bind udp:udp:53"), "bind udp:udp:53\n"));
    HELD const struct conf *conf =
        load("listen a { bind udp:h:7-9; to udp:53; fallback udp:*+1; mirror shadow tcp:1 }");
    const struct listen_conf *listener = conf->listeners;
    assert_true(listener->binds->address.is_udp);
    assert_string_equal(listener->binds->address.host, "h");
    assert_int_equal(listener->binds->address.last_port, 9);
    assert_false(listener->to.address->is_udp);
    assert_string_equal(listener->to.address->host, "udp");
    assert_string_equal(listener->fallback.address->host, "udp");
}

UNIT_TEST(datagram_settings_are_always_resolved)
{
    static const struct {
        const char *text;
        struct datagram_conf datagrams;
        nanoseconds stream_coalesce;
    } cases[] = {
        {UDP(""), {DATAGRAMS_SESSION, 2 * MINUTE, 0, DURATION_OFF}, DURATION_OFF},
        {SYSTEMD("coalesce 1ms"), {DATAGRAMS_SESSION, 2 * MINUTE, 0, MILLISECOND}, DURATION_OFF},
        {BOTH("datagrams session idle-timeout=off; coalesce 2ms"),
         {DATAGRAMS_SESSION, DURATION_OFF, 0, 2 * MILLISECOND},
         2 * MILLISECOND},
        {BOTH("datagrams request; coalesce 0.1ms"),
         {DATAGRAMS_REQUEST, 5 * SECOND, 1, 100 * MICROSECOND},
         DURATION_OFF},
        {SYSTEMD("datagrams request timeout=1s responses=3"),
         {DATAGRAMS_REQUEST, SECOND, 3, DURATION_OFF},
         DURATION_OFF},
        {UDP("datagrams one-way") "coalesce 1.5ms; listen t { bind :1; to b:2 }",
         {DATAGRAMS_ONE_WAY, 0, 0, 1500 * MICROSECOND},
         DURATION_OFF},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        HELD const struct conf *conf = load(cases[i].text);
        const struct datagram_conf *got = &conf->listeners->datagrams;
        assert_int_equal(got->mode, cases[i].datagrams.mode);
        assert_int_equal(got->timeout, cases[i].datagrams.timeout);
        assert_int_equal(got->responses, cases[i].datagrams.responses);
        assert_int_equal(got->coalesce, cases[i].datagrams.coalesce);
        for (size_t j = 0; j < conf->listener_count; j++)
            assert_int_equal(conf->listeners[j].relay.coalesce, cases[i].stream_coalesce);
    }
}

UNIT_TEST(a_conf_without_udp_prints_nothing_that_an_older_release_refuses)
{
    assert_true(prints(UDP(""), "datagrams session idle-timeout=2m\n"));
    assert_false(prints(TCP(""), "datagrams"));
    assert_false(prints(SYSTEMD(""), "datagrams"));
    assert_true(prints(SYSTEMD(""), "keepalive 1m\n"));
    assert_true(prints(TCP("") POOL("send-proxy v2"), "send-proxy v2\n"));
    assert_true(prints(TCP("") POOL("send-proxy v2 tlvs=ssl,alpn once"), "once tlvs=alpn,ssl\n"));
    assert_true(prints(TCP("route prefix=\"\\x00a\" to=u") POOL(""), "prefix=\"\\x00a\""));
    assert_true(prints(TCP("") POOL("send-proxy v2 once"), "send-proxy v2 once\n"));
}

UNIT_TEST(sound_confs_load_without_a_message)
{
    static const char *const texts[] = {
        UDP("mirror file f") "relay kernel; keepalive 5s; idle-timeout 1s; half-close-timeout 1s",
        UDP("socket-buffer 1m; handshake-timeout 1s; accept-proxy from=::1; deny ::2\n"
            "fallback c:3; max-connections 5; connection-rate 5/s; mirror shadow d:4\n"
            "route sni=x alpn=h3 to=e:5; route protocol=tls to=f:6"),
        UDP("datagrams one-way; route client=::1 to=c:3"),
        BOTH("datagrams one-way; max-connections 5; route sni=x to=u") POOL("tls"),
        BOTH("relay kernel; coalesce 1ms; keepalive 5s; fallback unix:s"),
        BOTH("bandwidth 1m/s; route protocol=ssh to=u") POOL("send-proxy v1"),
        BOTH("tls cert=c; route alpn=h3 to=c:3"),
        SYSTEMD("datagrams one-way; keepalive 5s; fallback u") POOL("tls"),
        // Neither transport reaches the other's binds.
        UDP("fallback 127.0.0.1:2") "listen t { bind :2; to 127.0.0.1:1 }; metrics :1",
        BOTH("bind udp::5; route protocol=ssh to=127.0.0.1:5"),
        "listen a { bind :10; bind udp::11; to 127.0.0.1:*+1 }",
        BOTH("bind udp::65535; route protocol=ssh to=c:*+1"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        conf_release(load(texts[i]));
}

UNIT_TEST(a_socket_from_systemd_is_checked_when_its_type_is_known)
{
    HELD const struct conf *plain = load(SYSTEMD("route protocol=ssh to=u") POOL("tls"));
    assert_null(listen_udp_problem(plain->listeners));
    HELD const struct conf *encrypted = load(SYSTEMD("route sni=x to=u") POOL("tls"));
    assert_non_null(strstr(listen_udp_problem(encrypted->listeners), "cannot encrypt"));
}

// The text causes one message, on line 2.
static const struct {
    const char *text, *words;
} messages[] = {
    {UDP("fallback udp:c:3"), "reaches its server over UDP"},
    {UDP("} upstream u { server udp:srv:c"), "only a bind takes udp:"},
    {UDP("} metrics udp::9; upstream u { server c:3"), "only a bind takes udp:"},
    {TCP("bind udp:unix:s"), "carries only streams"},
    {TCP("bind udp:systemd:s"), "ListenDatagram="},
    {TCP("bind udp://c:3"), "udp:HOST:PORT, not a URL"},
    {TCP("bind udp:192.0.2.1"), "port is missing"},
    {TCP("bind udp:53"), "warning: this binds TCP on a host named udp"},
    {TCP("bind tcp:*:3"), "leave out tcp:"},
    {TCP("bind *:3 udp; datagrams request"), "bind udp:*:53"},
    {TCP("bind 53 udp"), "write udp:HOST:PORT"},
    {TCP("bind *:53/udp"), "write udp:HOST:PORT"},
    {TCP("bind quic4@:443"), "write udp:HOST:PORT"},
    {TCP("datagrams request"), "needs a UDP bind"},
    {UDP("datagrams oneway"), "did you mean \"one-way\""},
    {UDP("datagrams session timeout=1s"), "not an option of \"datagrams session\""},
    {UDP("datagrams request responses=0"), "datagrams one-way"},
    {UDP("datagrams request timeout=off"), "cannot be off"},
    {UDP("coalesce 0.05ms"), "from 100us"},
    {TCP("coalesce 1ms"), "this listener has no udp: bind"},
    {TCP("} coalesce 1ms; upstream u { server c:3"), "this conf has no udp: bind"},
    {TCP("} upstream u { server c:3; send-proxy v1 once"), "needs v2"},
    {TCP("} upstream u { server c:3; send-proxy v1 tlvs=ssl"), "needs v2"},
    {TCP("} upstream u { server c:3; send-proxy v2 tlvs=none,ssl"), "takes none, or"},
    {TCP("} upstream u { server c:3; send-proxy v2 tlvs=cn"), "takes none, or"},
    {TCP("route passthrough to=c:3"), "every client passes through"},
    {TCP("starttls postgres; route prefix=a to=c:3"), "do not work with"},
    {UDP("route prefix=a to=c:3"), "match only streams"},

    {UDP("bind udp:127.0.0.1:1-5"), "overlaps \"udp:*:1\""},
    {UDP("bind udp:h:5; bind udp:H:5"), "overlaps"},
    {UDP("fallback localhost:1"), "each datagram would loop"},
    {UDP("bind udp:h:5; fallback h:5"), "each datagram would loop"},
    {UDP("bind udp::20-30; fallback 127.0.0.1:*+10"), "each datagram would loop"},
    {UDP("fallback 127.0.0.1:2 } listen b { bind udp::2; to [::1]:1"), "through other listeners"},

    {UDP("tls cert=c"), "pass through"},
    {UDP("relay copy"), "\"relay\" applies only to streams"},
    {UDP("bandwidth 1m/s"), "only to streams"},
    {UDP("idle-timeout 1s"), "datagrams session idle-timeout="},
    {UDP("half-close-timeout 1s"), "only to streams"},
    {UDP("keepalive 5s") "keepalive 6s", "only to streams"},
    {UDP("route protocol=http to=c:3"), "match only streams"},
    {UDP("datagrams request; route sni=x to=c:3"), "only \"datagrams session\""},
    {UDP("datagrams one-way; route alpn=h3 to=c:3"), "only \"datagrams session\""},
    {UDP("datagrams one-way; max-connections 5"), "nothing to count"},
    {UDP("datagrams one-way; connection-rate 5/s"), "nothing to count"},
    {UDP("fallback file:/etc/passwd"), "a file: target answers only streams"},
    {UDP("fallback u") POOL("server unix:s"), "the unix: server at /tmp/c:3"},

    {BOTH("fallback u") POOL("tls"), "cannot encrypt datagrams"},
    {BOTH("route protocol=ssh to=u; route sni=x to=u") POOL("tls"), "cannot encrypt"},
    {BOTH("mirror shadow u") POOL("send-proxy v1"), "no form for UDP"},
    {BOTH("mirror shadow u") POOL("tls"), "a shadow cannot speak TLS"},
    {BOTH("datagrams one-way; fallback u") POOL("send-proxy v2 once"), "without \"once\""},
    {"listen a { bind :1; to unix:s\nbind udp::1 }", "warning: every datagram will be dropped"},
    {TCP("bind udp::1; tls cert=c client-ca=d"), "warning: client-ca="},
};

UNIT_TEST(each_mistake_gets_one_message)
{
    for (size_t i = 0; i < ARRAY_LENGTH(messages); i++) {
        const char *text = messages[i].text;
        AUTO_TEXT struct text report = {0};
        HELD const struct conf *conf = conf_parse("/tmp/c", text, strlen(text), false, &report);
        const char *line = text_string(&report);
        if (strncmp(line, "/tmp/c:2:", 9) != 0 || !strstr(line, messages[i].words) ||
            strchr(line, '\n')[1] || !conf == !!strstr(line, "warning:"))
            fail_msg("%s\ngave\n%s", text, line);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_bind_takes_the_prefix),
        cmocka_unit_test(datagram_settings_are_always_resolved),
        cmocka_unit_test(a_conf_without_udp_prints_nothing_that_an_older_release_refuses),
        cmocka_unit_test(sound_confs_load_without_a_message),
        cmocka_unit_test(a_socket_from_systemd_is_checked_when_its_type_is_known),
        cmocka_unit_test(each_mistake_gets_one_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
