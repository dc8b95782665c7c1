// One mistake causes exactly one message, at the right location.
#include "spliced/conf/conf.h"

#include <string.h>

#include "spliced/base/map.h"

#include "unit.h"

// Each puts the mistake on line 2.
#define AT_TOP(line) "listen a { bind :1; to b:2 }\n" line "\n"
#define IN_LISTEN(line) "listen a { bind :1; to b:2\n" line "\n}"
#define AS_TARGET(line) "listen a { bind :1\n" line "\n}"
#define IN_UPSTREAM(line) "listen a { bind :1; to u }; upstream u {\n" line "\n}"

struct mistake {
    const char *conf, *location, *words;
};

static void assert_one_message_each(const struct mistake *mistakes, size_t count)
{
    for (const struct mistake *mistake = mistakes; mistake < mistakes + count; mistake++) {
        AUTO_TEXT struct text report = {0};
        AUTO_TEXT struct text start = {0};
        text_printf(&start, "/tmp/c:%s: ", mistake->location);
        assert_null(conf_parse("/tmp/c", mistake->conf, strlen(mistake->conf), false, &report));
        if (strncmp(report.data, start.data, start.length) != 0 ||
            !strstr(report.data, mistake->words) || strchr(report.data, '\n')[1])
            fail_msg("%s\ngave\n%s", mistake->conf, report.data);
    }
}

static const struct mistake spelling[] = {
    {AT_TOP("pid-file \"a"), "2:10", "no closing \""},
    {AT_TOP("listen b { bind :3; to \"c:4 }\nworkers 1"), "2:24", "no closing \""},
    {AT_TOP("pid-file \"\\q\""), "2:11", "unknown escape"},
    {AT_TOP("pid-file \"a\\x00\""), "2:10", "NUL"},
    {AT_TOP("pid-file \u00e9${SPLICED_UNSET}"), "2:11", "SPLICED_UNSET is not set"},
    {AT_TOP("pid-file ${A"), "2:10", "no closing }"},
    {AT_TOP("pid-file ${A-b}"), "2:10", "${NAME:-default}"},
    {AT_TOP("pid-file ${file:/dev/null/x}"), "2:10", "cannot read \"/dev/null/x\""},
    {AT_TOP("pid-file \u201ca b\u201d"), "2:10", "curly quote"},
    {AT_TOP("pid-file 'a b'"), "2:10", "single quotes"},
    {AT_TOP("pid-file ~/a"), "2:10", "${HOME}"},
    {AT_TOP("workers \033[1m"), "2:9", "control character"},
    {AT_TOP("workers $N"), "2:9", "${NAME}"},
    {AS_TARGET("to\u00a0b:2"), "2:3", "no-break space"},
    {AT_TOP("workers = 4"), "2:9", "no '='"},
    {AT_TOP("workers=4"), "2:1", "no '='"},
    {AS_TARGET("to: b:2"), "2:1", "no ':'"},
    {AT_TOP("workers 4 // four"), "2:11", "starts with #"},
    {AT_TOP("drain-timeout 5 s"), "2:15", "write \"5s\""},
    {IN_LISTEN("mirror file f buffer=16 MB"), "2:15", "write \"16MB\""},
    {IN_LISTEN("mirror file f format = hex"), "2:15", "format=VALUE"},
    {IN_LISTEN("mirror file f format= hex"), "2:15", "format is empty"},
};

static const struct mistake structure[] = {
    {"", "1:1", "no listener"},
    {AT_TOP("Wrokers 4"), "2:1", "did you mean \"workers\""},
    {AT_TOP("gzip on"), "2:1", "unknown directive \"gzip\""},
    {AT_TOP("stream { server { listen 1; } }"), "2:1", "no sections"},
    {AS_TARGET("proxy_pass b:2;"), "2:1", "did you mean \"to\""},
    {"listen a { bind :1; to u }\nbackend u { server b:2 }", "2:1", "mean \"upstream\""},
    {"listen a { to b:2\nlisten 80; }", "2:1", "did you mean \"bind\""},
    {AT_TOP("bind :2"), "2:1", "belongs in a listen block"},
    {IN_LISTEN("connect-timeout 1s"), "2:1", "belongs in an upstream block, or at the top"},
    {IN_LISTEN("workers 1"), "2:1", "belongs at the top level"},
    {IN_LISTEN("  to c:3"), "2:3", "the first is at /tmp/c:1:21"},
    {IN_LISTEN("mirror file f port=1 PORT=2"), "2:22", "the first is at /tmp/c:2:15"},
    {IN_LISTEN("mirror file f formt=hex"), "2:15", "did you mean \"format\""},
    {IN_LISTEN("mirror pipe f keep=1"), "2:15", "not an option of \"mirror pipe\""},
    {IN_LISTEN("mirror file format=hex"), "2:1", "needs a path"},
    {IN_LISTEN("mirror /tmp/f"), "2:8", "stdout, shadow or recent"},
    {IN_UPSTREAM("server one 192.0.2.1:80 check"), "2:8", "port is missing"},
    {IN_UPSTREAM("server b:2 colour=1"), "2:12", "takes name="},
    {IN_UPSTREAM("server srv:a.example:80"), "2:8", "SRV records give the port"},
    {IN_UPSTREAM("backups all; balance single; server b:2"), "2:1", "several servers at once"},
    {IN_UPSTREAM("server b:2 check-port=1"), "2:12", "needs a check"},
    {IN_UPSTREAM(""), "1:29", "needs \"server\""},
    {AS_TARGET(""), "1:1", "needs \"to\""},
    {AT_TOP("}"), "2:1", "no matching {"},
    {AT_TOP("workers 1 { a }"), "2:1", "takes no { } block"},
    {"listen a {\nbind :1; to b:2", "1:1", "no closing }"},
    {"listen a\nbind :1; to b:2 }", "1:1", "needs a block"},
    {"listen {\nbind :1; to b:2 }", "1:1", "needs a name"},
    {"listen a { bind :1; to u\nupstream u { server b:2 }\nworkers 1", "2:1",
     "at /tmp/c:1:1 missing"},
    {"listen a { bind :1\nupstream u { server b:2 }\nto u }", "2:1", "top level"},
    {"listen a { bind :1; to u }\ninclude /dev/null/x", "2:1", "cannot include"},
};

static const struct mistake meaning[] = {
    {IN_UPSTREAM("server b:2; check oracle"), "2:19",
     "unknown check kind \"oracle\"; write tcp, http, script, exec, dns, postgres, mysql, redis or "
     "ldap"},
    {IN_UPSTREAM("server b:2; check udp"), "2:19", "check script transport=udp"},
    {IN_UPSTREAM("server b:2; check dns"), "2:13", "needs a name to ask for"},
    {IN_UPSTREAM("server b:2; check dns 10.0.0.1"), "2:23", "not an address"},
    {IN_UPSTREAM("server b:2; check dns a..b"), "2:23", "1 to 63"},
    {IN_UPSTREAM("server b:2; check dns . type=AXFR"), "2:25", "write one of A AAAA"},
    {IN_UPSTREAM("server b:2; check dns . tls=on"), "2:13", "cannot use TLS"},
    {IN_UPSTREAM("server b:2; check dns . name=a"), "2:13", "cannot use TLS"},
    {IN_UPSTREAM("server b:2; check dns . port=2; tls"), "2:13", "add tls=off"},
    {IN_UPSTREAM("server b:2; check dns . send-proxy=v1"), "2:25", "write send-proxy=v2"},
    {IN_UPSTREAM("server b:2; check dns .; send-proxy v1"), "2:13", "add send-proxy=v2"},
    {IN_UPSTREAM("server unix:s; check dns ."), "2:16", "unix socket of the server at /tmp/c:2:1"},
    {IN_UPSTREAM("server b:*; check dns ."), "2:1", "add port= to the check"},
    {IN_UPSTREAM("server b:2; check tcp transport=udp"), "2:23", "not an option of \"check tcp\""},
    {IN_UPSTREAM("server b:2; check script transport=udp { send a }"), "2:13", "is silent too"},
    {IN_UPSTREAM("server b:2; check script transport=udp { expect a }"), "2:42", "must start with"},
    {IN_UPSTREAM("server b:2; check script transport=udp { send \"a\"; expct b }"), "2:52",
     "did you"},
    {IN_LISTEN("bind 80"), "2:6", "bind address cannot be \"80\""},
    {AT_TOP("drain-timeout 30"), "2:15", "needs a unit"},
    {AT_TOP("log-level warning"), "2:11", "did you mean \"warn\""},
    {AT_TOP("idle-timeout 0s"), "2:14", "or off"},
    {IN_LISTEN("mirror file f sample=5"), "2:15", "with the % sign"},
    {IN_LISTEN("mirror file f sample=0.00001%"), "2:15", "four decimals"},
    {IN_LISTEN("mirror file f keep=1"), "2:15", "needs max-size"},
    {IN_LISTEN("mirror file -"), "2:13", "mirror stdout"},
    {IN_LISTEN("mirror pipe /dev/null"), "2:13", "not a FIFO"},
    {IN_LISTEN("mirror file f; mirror file ../tmp/f format=raw"), "2:16", "format differs"},
    {AT_TOP("pid-file /tmp"), "2:1", "is a folder"},
    {AT_TOP("listen a { bind :3; to b:2 }"), "2:1", "the first is at /tmp/c:1:1"},
    {IN_UPSTREAM("server b:2; server b:02"), "2:13", "duplicate server"},
    {AS_TARGET("to nowhere"), "2:1", "no upstream is named \"nowhere\""},
    {AS_TARGET("to web") " upstream Web { server b:2 }", "2:1", "did you mean \"Web\""},
    {AS_TARGET("to :2"), "2:4", "needs a host"},
    {IN_LISTEN("bind [::1]:1"), "2:1", "overlaps \"*:1\" at /tmp/c:1:12"},
    {IN_LISTEN("bind 127.0.0.1:3; bind 0.0.0.0:3"), "2:19", "overlaps"},
    {IN_LISTEN("bind unix:s; bind unix:/tmp/./s"), "2:14", "overlaps"},
    {IN_LISTEN("bind host:3; bind HOST:3"), "2:14", "overlaps"},
    {AS_TARGET("to LocalHost:1"), "2:1", "points at itself"},
    {AS_TARGET("to 127.1.2.3:1"), "2:1", "points at itself"},
    {AS_TARGET("to unix:@s; bind unix:@s"), "2:1", "points at itself"},
    {IN_UPSTREAM("server b:2; server [::]:1"), "2:13", "points at itself"},
    {"listen a { bind :1; to [::1]:2 }\nlisten b { bind :2; to [::1]:1 }", "2:21", "through other"},
};

UNIT_TEST(mistakes_of_spelling)
{
    assert_one_message_each(spelling, ARRAY_LENGTH(spelling));
}

UNIT_TEST(mistakes_of_structure)
{
    assert_one_message_each(structure, ARRAY_LENGTH(structure));
}

UNIT_TEST(mistakes_of_meaning)
{
    assert_one_message_each(meaning, ARRAY_LENGTH(meaning));
}

// The text is either rejected with a printable message, or prints as a conf that prints the same
// again. Returns whether it was accepted.
static bool check_any_text(const struct text *text)
{
    AUTO_TEXT struct text printed = {0};
    const struct conf *conf =
        conf_parse("/tmp/c", text_string(text), text->length, false, &printed);
    if (!conf) {
        assert_true(printed.length > 0);
        assert_null(strpbrk(printed.data, "\033\r"));
        return false;
    }
    text_clear(&printed);
    conf_print(conf, false, &printed);
    conf_release(conf);
    AUTO_TEXT struct text again = {0};
    conf = conf_parse("/tmp/c", printed.data, printed.length, false, &again);
    assert_non_null(conf);
    conf_print(conf, false, &again);
    conf_release(conf);
    assert_string_equal(printed.data, again.data);
    return true;
}

UNIT_TEST(damaged_confs_are_refused_or_read_back)
{
    static const char whole[] =
        "workers 2; keepalive 5s\nlisten \"a\\x41\" {\n bind :1; to ${SPLICED_UNSET:-u}\n"
        " mirror file f sample=1.5% max-size=1m keep=2 }\nlisten b { bind unix:s; to h:3 }\n"
        "upstream u {\n server [::1]:2 name=n\\\n}";
    static const char *const pieces[] = {"",     "{",    "}",          "\"",  "\\", "${",
                                         ";",    "\n",   "\r",         " ",   "=",  "#",
                                         "\033", "\xe2", "listen x {", "to ", "$"};
    size_t accepted = 0;
    for (uint64_t round = 0; round < 20000; round++) {
        AUTO_TEXT struct text text = {0};
        for (size_t at = 0; at < strlen(whole); at++) {
            uint64_t dice = hash_bytes(&round, sizeof(round), at << 32);
            bool is_hit = dice % 64 == 0;
            if (is_hit)
                text_add(&text, pieces[(dice >> 8) % ARRAY_LENGTH(pieces)]);
            text_add_bytes(&text, &whole[at], !is_hit || dice >> 63);
        }
        accepted += check_any_text(&text);
    }
    assert_in_range(accepted, 1000, 19000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mistakes_of_spelling),
        cmocka_unit_test(mistakes_of_structure),
        cmocka_unit_test(mistakes_of_meaning),
        cmocka_unit_test(damaged_confs_are_refused_or_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
