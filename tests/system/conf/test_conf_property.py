"""Any spelling of a conf means the same, and `-T` prints that meaning.

Each value is a pair: one way to type it, and how -T must print it.
"""

import re
import string

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.tls import Authority

PLAIN = set(string.ascii_letters + string.digits + "!%&()*+,-./:<>?@[]^_`|~")
TIME_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
ENVIRONMENT = {"BLANK": "", "ODD": '; } "#${BLANK}'}


def escaped(text):
    return re.sub(r'([\\"$])', r"\\\1", text)


def word(text):
    return text if set(text) <= PLAIN else f'"{escaped(text)}"'


def keyword(rng, text):
    return "".join(rng.choice("-_" if c == "-" else [c, c.upper()]) for c in text)


def disguised(rng, text):
    def piece(part):
        as_bytes = "".join(f"\\x{byte:02x}" for byte in part.encode())
        ways = [f'"{escaped(part)}"', f'"{as_bytes}"', f'${{BLANK:-"{escaped(part)}"}}']
        return "${ODD}" if part == ENVIRONMENT["ODD"] else rng.choice(ways + [word(part)] * 3)

    cut = rng.randint(0, len(text))
    parts = [text] if text == ENVIRONMENT["ODD"] else [text[:cut], text[cut:]]
    return "".join(piece(part) for part in parts if part)


def same(text):
    return text, text


def choice(rng, choices):
    chosen = rng.choice(choices.split())
    return keyword(rng, chosen), chosen


def duration(rng, least, most):
    """Returns the typed form, the printed form and the milliseconds."""
    if rng.random() < 0.2:
        return keyword(rng, "off"), "off", float("inf")
    total = left = rng.randint(least, most)
    printed = ""
    for unit, length in TIME_UNITS.items():
        count, left = divmod(left, length)
        printed += f"{count}{unit}" if count else ""
    typed = rng.choice([printed, f"{total}ms", f"{total // 1000}.{total % 1000:03}s"])
    return typed, printed, total


def size(rng):
    kib = rng.randrange(65, 1 << 20, 2)
    return rng.choice([f"{kib * 1024}", f"{kib}K", f"{kib}KiB", f"{kib}kb"]), f"{kib}k"


def address(rng, port):
    return rng.choice(
        [
            same(f"192.0.2.{rng.randint(0, 255)}:{port}"),
            (f"[2001:DB8:0::1]:{port}", f"[2001:db8::1]:{port}"),
            same(f"host.example:{port}"),
            same(f"unix:@a b{port}"),
        ]
    )


class Writer:
    """Makes a random conf, and the lines that -T must print for it."""

    def __init__(self, rng, folder):
        self.rng = rng
        self.folder = folder
        self.ports = iter(range(1000, 9000))
        self.defaults = {name: self.setting(name) for name in self.some(self.PRESETS)}

    PRESETS = {
        "handshake-timeout": same("5s"),
        "relay": same("auto"),
        "coalesce": same("off"),
        "idle-timeout": ("off", "off", float("inf")),
        "half-close-timeout": None,
        "keepalive": same("1m"),
        "balance": same("round-robin"),
        "connect-timeout": same("5s"),
        "retries": same("2"),
        "queue-timeout": same("5s"),
    }

    def some(self, names):
        return [name for name in names if self.rng.random() < 0.5]

    def setting(self, name):
        if name == "relay":
            return choice(self.rng, "auto splice copy")
        if name == "coalesce":
            return duration(self.rng, 2, 60_000)
        if name == "balance":
            return choice(self.rng, "round-robin least-connections random first single")
        if name == "retries":
            return same(str(self.rng.randint(0, 100)))
        return duration(self.rng, 1000, 1_200_000)

    def line(self, name, words, options=None):
        rng = self.rng
        pairs = [f"{keyword(rng, k)}={disguised(rng, v[0])}" for k, v in (options or {}).items()]
        rng.shuffle(pairs)
        typed = [keyword(rng, name), *(disguised(rng, value[0]) for value in words), *pairs]
        return rng.choice([" ", "\t", "  ", " \\\n "]).join(typed)

    def shuffled(self, *groups):
        """Mixes the groups, keeping the order within each."""
        groups = [list(group) for group in groups]
        text = ""
        while groups := [group for group in groups if group]:
            text += self.rng.choice(groups).pop(0)
            text += self.rng.choice(["\n", ";", ";\n\n", ' # "{ \\\n', "\n\t"])
        return text

    def block(self, kind, name, settings, *groups):
        own = {setting: self.setting(setting) for setting in self.some(settings)}
        body = self.shuffled(*groups, *([self.line(k, [v])] for k, v in own.items()))
        brace = self.rng.choice(["{", " { ", "\n{\n"])
        values = {**self.PRESETS, **self.defaults, **own}
        if not values["half-close-timeout"]:
            idle = values["idle-timeout"]
            values["half-close-timeout"] = idle if idle[2] < 600_000 else same("10m")
        typed = self.line(kind, [same(name)]) + brace + body + "}"
        return typed, [f"{setting} {values[setting][1]}" for setting in settings]

    def mirror(self):
        rng = self.rng
        share = f"{rng.randint(0, 999_999) / 10000:.4f}"
        options = {
            "format": choice(rng, "pcapng text hex raw"),
            "direction": choice(rng, "both client server"),
            "sample": (f"{share}%", share.rstrip("0").rstrip(".") + "%"),
            "client": ("10.1.2.3/16", "10.1.0.0/16"),
            "first": size(rng),
            "port": same(str(rng.randint(1, 65535))),
            "buffer": size(rng),
            "max-size": size(rng),
        }
        own = {name: options[name] for name in self.some(options)}
        presets = {"format": "pcapng", "direction": "both", "sample": "100%", "buffer": "16m"}
        values = {**presets, **{name: value[1] for name, value in own.items()}}
        kind = choice(rng, "file" if "max-size" in own else "file pipe")
        file = f"capture {next(self.ports)}"
        shown = " ".join(f"{name}={values[name]}" for name in options if name in values)
        path = word(f"{self.folder}/{file}")
        return self.line("mirror", [kind, same(file)], own), f"mirror {kind[1]} {path} {shown}"

    def addresses(self, directive):
        made = [address(self.rng, next(self.ports)) for _ in range(self.rng.randint(1, 3))]
        if directive == "bind" and self.rng.random() < 0.3:
            low, high = next(self.ports), next(self.ports)
            made.append(same(f"{self.rng.choice(['*', '[::1]', 'host.example'])}:{low}-{high}"))
        return (
            [self.line(directive, [one]) for one in made],
            [f"{directive} {word(one[1])}" for one in made],
        )

    def options(self, name, options, required=(), words=()):
        """A line with some of these options."""
        chosen = [*required, *self.some(options)]
        own = {key: value for key, value in options.items() if key in chosen}
        shown = [f"{key}={word(value[1])}" for key, value in own.items()]
        return self.line(name, words, own), " ".join([name, *(one[1] for one in words), *shown])

    def file(self, name):
        return name, f"{self.folder}/{name}"

    def route(self, upstream):
        options = {
            "sni": self.rng.choice([("*.Example.COM.", "*.example.com"), same("db.example")]),
            "alpn": same("http/1.1"),
            "protocol": choice(self.rng, "tls ssh http"),
            "client": ("10.1.2.3/16", "10.1.0.0/16"),
            "to": same(upstream),
        }
        return self.options("route", options, ["to"])

    def rule(self):
        clients = [choice(self.rng, "all"), ("192.0.2.1", "192.0.2.1/32"),
                   ("2001:DB8::1/32", "2001:db8::/32"),
                   ("file:networks", f"file:{word(self.file('networks')[1])}")]
        return self.options(self.rng.choice(["allow", "deny"]), {},
                            words=self.rng.sample(clients, self.rng.randint(1, 3)))

    def edge(self, upstream):
        """Groups of client-side directives, in the order in which -T prints them."""
        rng = self.rng
        number = same(str(rng.randint(1, 10**6)))
        tls = {"cert": self.file("cert.pem"), "key": self.file("key.pem"),
               "client-ca": self.file("cert.pem"), "alpn": same("h2,http/1.1"),
               "tickets": choice(rng, "on off"), "close-notify": choice(rng, "required optional")}
        sources = {"from": ("UNIX,10.1.2.3/8,::1", "10.0.0.0/8,::1/128,unix")}
        singles = [
            self.options("max-connections", {"per-client": same("3")}, words=[number]),
            self.options("connection-rate", {}, words=[same(f"{number[0]}/s")]),
            self.options("bandwidth", {}, words=[[f"{one}/s" for one in size(rng)]]),
            self.options("accept-proxy", sources, ["from"]),
        ]
        return [
            [self.route(upstream) for _ in range(rng.randint(0, 3))],
            [self.rule() for _ in range(rng.randint(0, 5))],
            *([one] for one in self.some(singles)),
            [self.options("tls", tls, ["cert", "key", "tickets", "close-notify"])
             for _ in range(rng.randint(0, 2))],
        ]

    def listener(self, name, upstream):
        binds, bound = self.addresses("bind")
        mirrors = [self.mirror() for _ in range(self.rng.randint(0, 2))]
        to = [self.line("to", [same(upstream)])]
        edge = self.edge(upstream)
        typed, lines = self.block("listen", name, list(self.PRESETS)[:6], binds, to,
                                  *([one[0] for one in group] for group in [mirrors, *edge]))
        lines = [*bound, f"to {word(upstream)}", *(one[1] for group in edge for one in group),
                 *lines, *(one[1] for one in mirrors)]
        return typed, [f"listen {word(name)} {{", *lines, "}"]

    def numbers(self, presets):
        """Picks some of these options. Also returns how -T prints every option that has a value."""
        own = {name: same(str(self.rng.randint(1, 200))) for name in self.some(presets)}
        values = {**presets, **{name: value[1] for name, value in own.items()}}
        return own, "".join(f" {name}={value}" for name, value in values.items() if value)

    def server(self, may_shift):
        port = next(self.ports)
        where = self.rng.choice([address(self.rng, port), same(f"srv:_s{port}._tcp.example")])
        if may_shift and self.rng.random() < 0.7:
            where = self.rng.choice([same(f"192.0.2.1:*+{port}"), same(f"[2001:db8::1]:*-{port}"),
                                     (f"h{port}.example:*+0", f"h{port}.example:*")])
        own, shown = self.numbers({"weight": "1", "max-connections": None})
        return self.line("server", [where], own), f"server {word(where[1])}{shown}"

    def step(self):
        kind = self.rng.choice(["send", "expect"])
        text = "".join(self.rng.choices('aZ $"\\;{}#', k=self.rng.randint(1, 6)))
        return self.line(kind, [same(text)]), f'{kind} "{escaped(text)}"'

    def check(self):
        rng = self.rng
        kind = choice(rng, "tcp http script exec")
        words = {"http": ["/a?b"], "exec": ["/bin/true", "a b", "-c"]}.get(kind[1], [])
        own, shown = self.numbers({"rise": "2", "fall": "3"})
        own["interval"] = "3000ms", "3s"
        printed = " ".join(["check", kind[1], *map(word, words)])
        if kind[1] == "http":
            own["status"] = same("429,201-204,200")
            printed += " status=200-204,429 method=GET"
        if kind[1] != "exec":
            transport = {"send-proxy": choice(rng, "off v1 v2"), "tls": choice(rng, "no-verify"),
                         "ca": self.file("cert.pem"), "name": same("db.example")}
            for name in self.some(["send-proxy"]) + rng.choice([[], ["tls"], ["ca", "name"]]):
                own[name] = transport[name]
                printed += f" {name}={word(transport[name][1])}"
        printed += f" interval=3s timeout=3s{shown}"
        last = ("close", "reset fin") if kind[1] == "tcp" else None
        for name, values in filter(None, [("wrong-answer", "down count"), last]):
            own[name] = choice(rng, values)
            printed += f" {name}={own[name][1]}"
        typed = self.line("check", [kind, *map(same, words)], own)
        if kind[1] != "script":
            return typed, [printed]
        steps, lines = zip(*(self.step() for _ in range(rng.randint(1, 5))))
        return f"{typed} {{ {self.shuffled(steps)}}}", [printed + " {", *lines, "}"]

    def upstream(self, name, is_used):
        checks = [self.check() for _ in range(self.rng.randint(0, 2))]
        # A `:*` server does not go with a unix bind, or with a check that names no port.
        may_shift = not is_used and not checks
        servers, served = zip(*(self.server(may_shift) for _ in range(self.rng.randint(1, 3))))
        on_down = choice(self.rng, "keep close")
        tls = {"ca": self.file("cert.pem"), "name": ("::0:1", "::1"),
               "verify": choice(self.rng, "on off"),
               "close-notify": choice(self.rng, "required optional")}
        last = [
            *self.some([self.options("source", {}, words=[choice(self.rng, "client")])]),
            self.options("send-proxy", {}, words=[choice(self.rng, "off v1 v2")]),
            *self.some([self.options("tls", tls, ["ca", "verify", "close-notify"])]),
        ]
        typed, lines = self.block("upstream", name, list(self.PRESETS)[6:], servers,
                                  [one[0] for one in checks], [self.line("on-down", [on_down])],
                                  *([one[0]] for one in last))
        lines += [line for one in checks for line in one[1]]
        lines += [f"on-down {on_down[1]}", "on-up keep", *(one[1] for one in last)]
        return typed, [f"upstream {word(name)} {{", *served, *lines, "}"]

    def conf(self, names):
        rng = self.rng
        top = {
            "workers": choice(rng, "auto 1 7"),
            "log-level": choice(rng, "error warn info debug"),
            "sandbox": choice(rng, "on off"),
            "pipe-size": size(rng),
            "drain-delay": duration(rng, 1, 10**6),
            "drain-timeout": duration(rng, 1, 10**9),
        }
        used = [rng.choice(names) for _ in names]
        listeners = [self.listener(name, upstream) for name, upstream in zip(names, used)]
        upstreams = [self.upstream(name, name in used) for name in [*names, "an unused one"]]
        text = self.shuffled(
            *([self.line(k, [v])] for k, v in {**top, **self.defaults}.items()),
            [one[0] for one in listeners],
            [one[0] for one in upstreams],
        )
        text = rng.choice(["", "\ufeff"]) + text.rstrip().replace("\n", rng.choice(["\n", "\r\n"]))
        lines = [f"{name} {value[1]}" for name, value in top.items()]
        return text, lines + [line for one in listeners + upstreams for line in one[1]]


@pytest.fixture
def named_files(conf):
    authority = Authority(conf.folder)
    identity = authority.issue()
    identity.cert.rename(conf.folder / "cert.pem")
    identity.key.rename(conf.folder / "key.pem")
    conf.write("networks", "198.51.100.0/24")


NAMES = st.just(ENVIRONMENT["ODD"]) | st.text("aB7-_. #;{}\"'\\$=é“\xa0字🙂", min_size=1, max_size=8)


@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    rng=st.randoms(use_true_random=True),
    names=st.lists(NAMES, min_size=1, max_size=3, unique=True),
)
def test_any_spelling_gives_the_meant_conf_and_printing_keeps_it(conf, named_files, rng, names):
    text, expected = Writer(rng, conf.folder).conf(names)
    printed = conf.printed(text, "--show-secrets", env=ENVIRONMENT)
    assert [line.strip(" ") for line in printed.split("\n") if line] == expected
    assert conf.printed(printed, "--show-secrets") == printed
