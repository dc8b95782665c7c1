#include "spliced/conf/conf.h"

#include "unit.h"

#define UPSTREAM(lines) "listen a { bind :1; to u }; upstream u { server b:2\n" lines "\n}"

static const struct conf *load(const char *text)
{
    AUTO_TEXT struct text report = {0};
    const struct conf *conf = conf_parse("/tmp/c", text, strlen(text), false, &report);
    assert_string_equal(text_string(&report), "");
    return conf;
}

// An upgrade compares these with the old binary's, and ignores the failures of a changed check.
UNIT_TEST(released_checks_keep_their_hashes)
{
    static const uint64_t hashes[] = {0x1a7e3436084b3fd, 0x1920ea48f0ff90db, 0x7f67bd70c315d47,
                                      0xe7475bc91cd9d53d};
    const struct conf *conf = load(UPSTREAM("check tcp port=1; check http /; check exec /bin/sh\n"
                                            "check script { send a; expect b }"));
    for (size_t i = 0; i < ARRAY_LENGTH(hashes); i++)
        assert_int_equal(conf->upstreams[0].checks[i].probe_hash, hashes[i]);
    conf_release(conf);
}

UNIT_TEST(checks_over_udp_print_and_differ)
{
    const struct conf *conf = load(UPSTREAM("check dns .; check dns . type=soa; check dns a.\n"
                                            "check script { send a; expect b }\n"
                                            "check script transport=udp { send a; expect b }"));
    const struct upstream_conf *upstream = &conf->upstreams[0];
    for (size_t i = 0; i < upstream->check_count; i++)
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(upstream->checks[i].probe_hash, upstream->checks[j].probe_hash);
    AUTO_TEXT struct text printed = {0};
    conf_print(conf, true, &printed);
    conf_release(conf);
    assert_non_null(strstr(printed.data, "check dns . type=A interval="));
    assert_non_null(strstr(printed.data, "check dns . type=SOA interval="));
    assert_non_null(strstr(printed.data, "check script transport=udp interval="));
    conf_release(load(printed.data));
}

UNIT_TEST(a_check_over_udp_may_leave_tls_and_version_1_to_the_traffic)
{
    conf_release(load(UPSTREAM("tls; send-proxy v1; check dns . port=53\n"
                               "check dns . tls=off send-proxy=v2")));
}

UNIT_TEST(a_send_must_fit_a_datagram)
{
    for (int length = 65491; length <= 65492; length++) {
        AUTO_TEXT struct text text = {0};
        AUTO_TEXT struct text report = {0};
        text_printf(&text, UPSTREAM("check script transport=udp { send %0*d; expect b }"), length,
                    0);
        conf_release(conf_parse("/tmp/c", text.data, text.length, false, &report));
        assert_int_equal(strstr(text_string(&report), "at most 65491 bytes") != NULL,
                         length == 65492);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(released_checks_keep_their_hashes),
        cmocka_unit_test(checks_over_udp_print_and_differ),
        cmocka_unit_test(a_check_over_udp_may_leave_tls_and_version_1_to_the_traffic),
        cmocka_unit_test(a_send_must_fit_a_datagram),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
