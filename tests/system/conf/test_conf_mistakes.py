"""The values that each directive accepts, and the error for any other value."""

import re

import pytest

from harness.conf import LISTENER, with_upstream


def test_errors_come_in_one_pass_in_file_order(conf):
    conf.write("part.conf", "\n  keepalive never\n")
    errors = conf.errors(
        "listen a { bind :1; to nowhere }\n"
        "include part.conf\n"
        "listen b { bind :1 }\n"
        "wokers 2\n"
    )
    assert [error.split(": ")[0] for error in errors] == [
        "main.conf:1:21",
        "part.conf:2:13",
        "main.conf:3:1",
        "main.conf:3:12",
        "main.conf:4:1",
    ]


@pytest.mark.parametrize("line, words", [
    ("balance roundrobin", "round-robin"),
    ("balance hash port", 'only "client" or "sni" may follow'),
    ("balance first client", "unexpected"),
    ("retries 101", "100"),
    ("source 127.0.0.1:80", "no port"),
    ("server c:1 backup=yes", "backup"),
    ("check", "needs"),
    ("check tpc", "tcp"),
    ("check tcp status=200", "status"),
    ("check tcp interval=off", "interval cannot be off"),
    ("check tcp timeout=off", "timeout cannot be off"),
    ("check tcp rise=0", "rise"),
    ("check http", "needs a path"),
    ("check http GET /", "method="),
    ("check http / status=299-200", "ranges"),
    ("check http / status=200,", "ranges"),
    ('check http / header="A: b\\r\\nC: d"', "one line"),
    ("check http / header=Host:a", "host="),
    ('check exec "true now"', "no shell"),
    ("check script { }", 'needs a "send"'),
    ('check script { expect "" }', "empty"),
    ("send-proxy on", "v1 or v2"),
    ("send-proxy-v2", 'did you mean "send-proxy"'),
    ("server c:1 send-proxy-v2-ssl-cn", 'write "send-proxy v2 tlvs=ssl" on its own line'),
    ("server c:1 send-proxy-v2", 'write "send-proxy v2" on its own line'),
    ("server c:1 ssl verify none", 'write "tls" on its own line'),
    ("proxy_ssl on", 'did you mean "tls"'),
    ("tls off", "only these options: ca= name= cert= key= verify="),
    ("tls client-ca=a", 'unknown option "client-ca"'),
    ("tls key=a", "needs cert="),
    ("tls ca=none", "cannot read the CA file none"),
    ("check tcp tls=off ca=a", "no use with tls=off"),
    ("check exec /bin/true tls=on", 'not an option of "check exec"'),
    ("source client ::1", "either client or addresses"),
    ("max-connections 5", "belongs at the top level, or in a listen block"),
])
def test_mistakes_in_an_upstream(conf, line, words):
    assert re.match(rf"main.conf:4:\d+: .*{words}", conf.error(with_upstream(line)))


@pytest.mark.parametrize("line, words", [
    ("bind :3 ssl crt a.pem", 'write "tls cert=PATH key=PATH" on its own line'),
    ("bind :3 proxy_protocol", 'write "accept-proxy from=CIDR" on its own line'),
    ("ssl_certificate a.pem", 'did you mean "tls"'),
    ("ssl_preread on", 'did you mean "route"'),
    ("use_backend a if b", 'did you mean "route"'),
    ("set_real_ip_from 10.0.0.0/8", 'did you mean "accept-proxy"'),
    ("send-proxy v2", "belongs in an upstream block$"),
    ("accept-proxy", 'needs "from="'),
    ("accept-proxy 10.0.0.0/8", "only these options: from="),
    ("accept-proxy from=10.0.0.0/8,", "with commas and no spaces"),
    ("tls", 'needs "cert="'),
    ("tls cert=a verify=off", 'unknown option "verify"'),
    ("tls cert=a alpn=h2,", "with commas and no spaces"),
    ("allow 10.0.0.0/8,::1", "with spaces between"),
    ("deny file:none", "No such file"),
    ("route sni=a", 'needs "to="'),
    ("route sni=a.* to=b:1", "write a host name"),
    ("route sni=a to=nowhere", "no upstream is named"),
    ("route alpn=h2,h3 to=b:1", "a route for each"),
    ("route sni-map=/dev/null to=b:1", "leave out sni= and to="),
    ("max-connections 5 per-ip=3", "takes per-client="),
    ("connection-rate 60/m", "such as 20/s"),
    ("bandwidth 10m", "such as 10m/s"),
    ("bandwidth 10 MB/s", 'write "10MB/s"'),
    ("bandwidth 10Mb/s", "not bits"),
    ("bandwidth 10mbit/s", "not bits"),
])
def test_mistakes_in_a_listener(conf, line, words):
    assert re.match(rf"main.conf:2:\d+: .*{words}",
                    conf.error(LISTENER.replace("}", f"\n{line}\n}}")))


@pytest.mark.parametrize("line, words", [
    ("tls cert=a", "belongs in a listen block or an upstream block"),
    ("max-connections 5 per-client=1", "here it takes no options"),
    ("upstream u { server b:1; tls }; listen b { bind :3; to c:1; mirror shadow u }",
     "a shadow cannot speak TLS"),
])
def test_mistakes_at_the_top(conf, line, words):
    assert words in conf.error(LISTENER + line)


def test_max_connections_has_a_meaning_in_each_place(conf):
    printed = conf.printed("max-connections 9; upstream u { server b:1 max-connections=7 }\n"
                           "listen a { bind :1; to u; max-connections 8 per-client=2 }\n"
                           "listen b { bind :2; to u }")
    assert re.findall("max-connections(.*)", printed) == [" 9", " 8 per-client=2", "=7"]


@pytest.mark.parametrize("target, words", [
    ("file:none", "No such file"),
    ("file:.", "not a regular file"),
    ("file:", "a path must follow"),
    ("127.0.0.1:1", "points at itself"),
])
def test_a_bad_fallback(conf, target, words):
    assert words in conf.error(LISTENER.replace("}", f"; fallback {target} }}"))


@pytest.mark.parametrize(
    "line, good, bad",
    [
        ("workers {}", ["1", "1024"], ["0", "1025"]),
        ("pipe-size {}", ["4k", "1g"], ["4095", "1073741825"]),
        ("keepalive {}", ["1s", "9h", "off"], ["999ms", "9h1ns"]),
        ("idle-timeout {}", ["1ms", "3650d"], ["999us", "3650d1ns"]),
        ("mirror file f buffer={}", ["64k", "1g"], ["65535", "1073741825"]),
        ("mirror file f sample={}", ["0%", "100%"], ["-1%", "100.0001%"]),
        ("mirror file f port={}", ["1", "65535"], ["0", "65536"]),
    ],
)
def test_ranges(conf, line, good, bad):
    text = LISTENER.replace("}", "; @ }") if line.startswith("mirror") else LISTENER + "@"
    for value in good:
        assert line.split(" f ")[-1].format(value) in conf.printed(
            text.replace("@", line.format(value))
        )
    for value in bad:
        assert f'cannot be "{value}"' in conf.error(text.replace("@", line.format(value)))
