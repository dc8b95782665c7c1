"""Hints for lines copied from other proxies, and for words that mean something else here."""

import pytest

from harness.conf import LISTENER, run, with_upstream


def in_listener(line):
    return LISTENER.replace("}", f"\n{line}\n}}")


def in_script(line):
    return with_upstream(f"check script {{ {line} }}")


@pytest.mark.parametrize("text, words", [
    (with_upstream("server db1 10.0.0.1:80 check"), "server 10.0.0.1:80 name=db1"),
    (with_upstream("server c:1 10.0.0.1:80"), "name=NAME"),
    (with_upstream("server c:1 check inter 2s"), "check tcp interval=2s"),
    (with_upstream("server c:1 maxconn 100"), "max-connections=N"),
    (with_upstream("server c:1 max_fails=3 fail_timeout=30s;"), "check tcp fall=3"),
    (with_upstream("check inter 2s"), "check tcp interval=2s"),
    (with_upstream("check tcp inter 2s"), "check tcp interval=2s"),
    (with_upstream("balance leastconn"), '"balance least-connections"'),
    (with_upstream("balance source"), '"balance hash"'),
    (with_upstream("least_conn;"), "balance least-connections"),
    (with_upstream("hash $remote_addr consistent;"), "balance hash"),
    (with_upstream("option httpchk GET /health"), "check http /PATH"),
    (with_upstream("timeout connect 5s"), "connect-timeout 5s"),
    (with_upstream("mode tcp"), "delete the line"),
    (in_listener("timeout client 30s"), "idle-timeout 30s"),
    (in_listener("timeout client-fin 30s"), "half-close-timeout"),
    (in_listener("tcp-request connection expect-proxy layer4"), "accept-proxy from="),
    (in_listener("listen 80;"), "bind *:80"),
    (in_listener("listen 53 udp reuseport;"), "bind udp:*:53"),
    (in_listener("proxy_responses 1;"), "datagrams request responses=1"),
    (in_listener("proxy_requests 1;"), "datagrams request"),
    (LISTENER + "listen 80;", "bind *:80"),
    (LISTENER + "ssl_protocols TLSv1.2;", "always speaks TLS 1.2 and 1.3"),
    (with_upstream("cookie ID insert"), "does not read HTTP"),
    (with_upstream("server c:1 slowstart 5s"), "slow-start 30s"),
    (with_upstream("server c:1 proxy-v2-options authority"), "send-proxy v2 tlvs=authority"),
    (with_upstream("send-proxy v2 tlv=ssl"), 'takes only "once" and one tlvs='),
    (in_listener("use_backend web if is_web"), "route host=NAME"),
    (in_listener("route host=a.test:80 to=c:1"), "with no port"),
    (LISTENER + "maxconn 100", "max-connections N"),
    (LISTENER + "stats socket /run/s", "control PATH"),
    (LISTENER + "access-log stderr", "/dev/stderr"),
    ("server { listen 80; proxy_pass b:2; }", "listen NAME { bind ADDR; to TARGET }"),
], ids=lambda value: value.replace(LISTENER, "")[-40:].replace("\n", " "))
def test_a_foreign_line_gets_our_way_to_write_it(conf, text, words):
    assert words in conf.errors(text)[0]


def test_each_line_of_a_whole_haproxy_conf_gets_its_own_hint(conf):
    errors = conf.errors("global\n maxconn 9\nfrontend db\n bind :5432\n default_backend dbs\n"
                         "backend dbs\n balance leastconn\n server db1 10.0.0.1:5432 check\n")
    hints = ["no sections", "max-connections", "listen NAME", "to TARGET", "upstream NAME",
             "least-connections", "name=db1"]
    assert len(errors) == len(hints) and all(map(str.__contains__, errors, hints)), errors


def test_a_bad_tlv_list_is_not_blamed_on_the_version(conf):
    error = conf.error(with_upstream("send-proxy v2 tlvs=ssl, alpn"))
    assert "no spaces" in error and '"v2"' not in error


def test_a_hint_shows_no_secret(conf):
    conf.write("secret", "hunter2.example")
    for line in "server ${file:secret} b:2", "server db ${file:secret}":
        assert "hunter2" not in conf.error(with_upstream(line))


@pytest.mark.parametrize("text, kept, words", [
    (LISTENER + "access-log none", "/none", '"access-log off"'),
    (LISTENER + "access-log syslog", "/syslog", '"access-log stdout"'),
    (LISTENER + "access_log syslog:server=a;", "/syslog:server=a", '"access-log stdout"'),
    (LISTENER + "control None", "/None", '"control off"'),
    (LISTENER + "pid-file off", "/off", "leave the line out"),
    (in_listener("mirror file stdout"), "/stdout", '"mirror stdout"'),
    (in_script(r"send PING\r\n"), r'"PING\\r\\n"', "double quotes"),
    (in_script(r'expect "+PONG"\r\n'), r'"+PONG\\r\\n"', "double quotes"),
    (in_script(r"expect a fail=\x00"), r'"\\x00"', "double quotes"),
    (in_listener("route prefix=0x1603 to=c:1"), "0x1603", r'prefix="\x16\x03"'),
    (in_listener('route prefix="0x16 0x03" to=c:1'), "0x16 0x03", "not bytes in hex"),
    (in_listener("route prefix=0xygen to=c:1"), "0xygen", None),
    (LISTENER + "access-log ./none", "/none", None),
    (in_script(r'send "PING\r\n"; expect C:\dir'), r'"PING\r\n"', None),
], ids=lambda value: str(value)[-24:].replace("\n", " "))
def test_a_misleading_word_keeps_its_meaning_and_gets_a_warning(conf, text, kept, words):
    done = run("-T", "--show-secrets", "-c", conf.write(conf.path, text))
    assert done.returncode == 0 and kept in done.stdout, done.stderr
    warnings = [line for line in done.stderr.splitlines() if "is not used" not in line]
    assert [words in line for line in warnings] == ([True] if words else []), warnings
    assert "PING" not in done.stderr


@pytest.mark.parametrize("route, has_tls, warns", [
    ("sni=x.test passthrough", True, True),
    ("sni=x.test passthrough", False, False),
    ("sni=x.test", True, False),
    ("protocol=ssh passthrough", True, False),
])
def test_tls_inside_tls_gets_a_warning(conf, authority, route, has_tls, warns):
    text = in_listener(f"tls {authority.issue()}; route {route} to=u")
    tls = f"tls ca={authority.path}" if has_tls else ""
    upstream = f"upstream u {{ server b:1; {tls} }}"
    done = run("-t", "-c", conf.write(conf.path, text + upstream))
    assert (done.returncode, "TLS inside TLS" in done.stderr) == (0, warns), done.stderr


def test_no_is_not_taken_for_on(conf):
    assert conf.error("sandbox no\n" + LISTENER).endswith("write off or on")
