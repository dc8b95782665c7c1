"""The listeners and servers of the soak, and the conf that joins them."""

import os
import shutil
import socket
from dataclasses import dataclass

from harness.addresses import parse, port_of
from harness.build import tool
from harness.dns import NameServer
from harness.streams import KIB, MIB, payload
from harness.tls import Authority, client_context, server_context
from harness.wait import TIME_SCALE

FILE_SIZE = 700_001
# DNS returns some of these hosts for the name, and a server listens on each.
NAME, HOSTS = "named.soak.test", ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
# SRV records give some of the ports of another upstream.
SERVICE, SERVICE_HOST = "_srv._tcp.soak.test", "srv.soak.test"
DENIED_CLIENT, TRANSPARENT_CLIENT = "127.0.0.7", "127.0.0.6"
# Only root can change its user, or connect from a client's address.
USER = "nobody" if os.geteuid() == 0 else None
# In seconds. It is long enough that only a pause by SIGSTOP can exceed it.
SHORT_TIMEOUT = round(2 * TIME_SCALE)
# The timeouts of UDP, in seconds. A quiet point waits for the brief one.
BRIEF, LASTING = 0.4, 24 * 3600


@dataclass(frozen=True)
class Upstream:
    name: str
    size: int = 1
    options: str = ""
    server_options: str = ""
    kind: str = "ipv4"  # "far" is across the veth
    tls: bool = False
    requires_certificate: bool = False
    proxy_header: bool = False
    faulty: bool = False
    udp: bool = False

    @property
    def servers(self):
        return [f"{self.name}-{number}" for number in range(self.size)]


@dataclass(frozen=True)
class Route:
    """A listener and its clients. Only connections on a faulty route may be reset. On a far route,
    whose clients and servers are across the veth, connections may be refused."""

    listener: str
    upstream: str | None  # None for the file
    options: str = ""
    kind: str = "ipv4"
    sni: str | None = None
    passes_tls: bool = False
    sends_certificate: bool = False
    host: str | None = None  # the client's, which its server must see too
    proxy_header: bool = False
    fallback: str | None = None
    largest: int = 6 * MIB
    clients: tuple[str, ...] = ("brief", "busy", "long")

    @property
    def faulty(self):
        return self.listener.startswith("faulty-")

    @property
    def far(self):
        return self.kind == "far"

    @property
    def servers(self):
        return [server for name in (self.upstream, self.fallback) if name
                for server in UPSTREAMS[name].servers]


@dataclass(frozen=True)
class DatagramRoute:
    """A UDP listener and its clients. Only a faulty or far one may lose a datagram uncounted."""

    listener: str
    upstream: str
    mode: str
    timeout: float = LASTING  # in seconds
    options: str = ""
    clients: int = 2

    @property
    def faulty(self):
        return UPSTREAMS[self.upstream].faulty

    @property
    def kind(self):
        return UPSTREAMS[self.upstream].kind

    @property
    def far(self):
        return self.kind == "far"

    @property
    def is_lasting(self):
        """Whether its sessions stay open for the whole run."""
        return self.mode == "session" and self.timeout == LASTING

    @property
    def largest(self):
        # A datagram is lost with any of its fragments.
        return 4000 if self.far else 65507

    @property
    def directive(self):
        key = {"session": "idle-timeout", "request": "timeout"}.get(self.mode)
        return f"datagrams {self.mode} " + (f"{key}={self.timeout * 1000:.0f}ms" if key else "")


# Timeouts are long, so that neither a stopped daemon nor a busy machine fails a check.
CHECK = "check tcp interval=1s timeout=30s"
QUICK_CHECK = "check tcp interval=150ms timeout=30s rise=1 fall=2"
OTHER_CHECKS = """check http / port={health} interval=300ms timeout=30s
    check script port={health} interval=300ms timeout=30s {{ send "GET /\\n\\n"; expect OK }}
    check exec true interval=1s timeout=30s"""
# The server replies slowly, so that a check is nearly always in progress when SIGSTOP arrives.
TIGHT_CHECK = (f"check script port={{slow}} interval=150ms timeout={SHORT_TIMEOUT}s fall=1 "
               "{{ expect OK }}")
TIGHT_TIMEOUTS = "; ".join(f"{kind}-timeout {SHORT_TIMEOUT}s" for kind in ("idle", "handshake"))
LIMITS = (f"deny {DENIED_CLIENT}; allow 127.0.0.0/8; max-connections 500 per-client=400; "
          "connection-rate 10000/s")
TLS_OUT = "tls ca={ca} name=localhost"
TLS_IN = "tls {identity}"
FILE_MIRROR = "mirror file {folder}/mirror.pcapng max-size=4m keep=3 buffer=256k"
DUMP_MIRROR = "mirror file {folder}/dump format=hex first=1k max-size=1m keep=2 buffer=256k"
PIPE_MIRROR = "mirror pipe {folder}/mirror.fifo buffer=256k"
SHADOW = "mirror shadow shadow buffer=1m"
WITH_PERSISTENT = ("brief", "busy", "long", "persistent")

UPSTREAMS = {each.name: each for each in [
    Upstream("plain", 2, f"balance least-connections; {CHECK}"),
    Upstream("secure", 1, f"{TLS_OUT}; {CHECK}", tls=True),
    Upstream("mutual", 1, f"{TLS_OUT} {{identity}}; {CHECK}", tls=True, requires_certificate=True),
    Upstream("proxied", 1, f"send-proxy v{{one_or_two}}; {CHECK}", proxy_header=True),
    Upstream("named", len(HOSTS), f"balance {{method}}; {CHECK}"),
    Upstream("from-srv", 3, f"balance {{method}}; {CHECK}"),
    *([Upstream("transparent", 1, f"source client; {CHECK}")] if USER else []),
    Upstream("checked", 2, f"balance {{method}}; source 127.0.0.8 127.0.0.9; {OTHER_CHECKS}"),
    Upstream("local", kind="unix"),
    Upstream("limited", server_options="max-connections=1"),
    Upstream("left", 2, "balance hash sni", tls=True),
    Upstream("right", tls=True),
    Upstream("tight", 1, f"on-down close; {TIGHT_CHECK}"),
    Upstream("far", 2, f"on-down close; {QUICK_CHECK}", kind="far"),
    Upstream("far-secure", 1, f"{TLS_OUT}; {CHECK}", kind="far", tls=True),
    Upstream("far-unchecked", 2, kind="far"),
    Upstream("pair", 2, f"on-down close; {QUICK_CHECK}", "weight={one_or_two}", faulty=True),
    Upstream("secure-pair", 2, f"{TLS_OUT}; {QUICK_CHECK} tls=off", tls=True, faulty=True),
    Upstream("solo", 1, QUICK_CHECK, faulty=True),
    Upstream("shadow", 1, QUICK_CHECK, faulty=True),
    Upstream("udp", 2, "balance {method}", udp=True),
    Upstream("udp-sink", 2, udp=True),
    Upstream("udp-far", 2, kind="far", udp=True),
    Upstream("udp-pair", 2, f"{QUICK_CHECK} port={{health}}", faulty=True, udp=True),
    Upstream("udp-sink-pair", 2, f"{QUICK_CHECK} port={{health}}", faulty=True, udp=True),
]}

ROUTES = [
    Route("auto", "plain", clients=WITH_PERSISTENT),
    Route("splice", "plain", "relay splice", clients=WITH_PERSISTENT),
    Route("copy", "plain", "relay copy", clients=WITH_PERSISTENT),
    Route("kernel", "plain", "relay kernel", clients=WITH_PERSISTENT),
    Route("changing", "plain", "relay {relay}"),
    Route("coalesce", "plain", "coalesce 10ms", clients=WITH_PERSISTENT),
    Route("bandwidth", "plain", "bandwidth 1m/s", largest=256 * KIB, clients=WITH_PERSISTENT),
    Route("mirrored", "plain", f"{FILE_MIRROR} first=256k; {PIPE_MIRROR}", clients=WITH_PERSISTENT),
    Route("named", "named", DUMP_MIRROR),
    Route("from-srv", "from-srv"),
    Route("activated", "plain"),
    *([Route("transparent", "transparent", host=TRANSPARENT_CLIENT)] if USER else []),
    Route("checked", "checked", LIMITS),
    Route("shadowed", "plain", SHADOW),
    Route("tls-in", "plain", f"{TLS_IN}; {FILE_MIRROR} first=64k", sni="localhost"),
    Route("tls-out", "secure"),
    Route("tls-both", "secure", TLS_IN, sni="localhost"),
    Route("tls-mutual", "mutual", f"{TLS_IN} client-ca={{ca}}", sni="localhost",
          sends_certificate=True),
    *(Route("sni", side, "route sni=*.left.test to=left; route sni=*.right.test to=right",
            sni=f"www.{side}.test", passes_tls=True, clients=("busy", "long"))
      for side in ("left", "right")),
    Route("proxy-header", "proxied", "accept-proxy from=127.0.0.1", proxy_header=True),
    Route("unix", "local", kind="unix", clients=WITH_PERSISTENT),
    Route("file", None, clients=("brief",)),
    Route("queue", "limited", clients=("brief",) * 4),
    Route("tight", "tight", TIGHT_TIMEOUTS, clients=("ping-pong",) * 2),
    Route("tight-tls", "tight", f"{TLS_IN}; {TIGHT_TIMEOUTS}", sni="localhost", clients=("brief",)),
    Route("far-auto", "far", kind="far", largest=MIB, clients=WITH_PERSISTENT),
    Route("far-kernel", "far", "relay kernel", kind="far", largest=MIB, clients=WITH_PERSISTENT),
    Route("far-tls", "far-secure", TLS_IN, kind="far", sni="localhost", largest=MIB),
    Route("far-brief", "far-unchecked", kind="far", clients=("brief",) * 4),
    Route("faulty-auto", "pair", f"{PIPE_MIRROR}; {SHADOW} sample=50%; {LIMITS}"),
    Route("faulty-splice", "pair", f"relay splice; {FILE_MIRROR} first=64k"),
    Route("faulty-kernel", "pair", "relay kernel"),
    Route("faulty-tls", "secure-pair", TLS_IN, sni="localhost"),
    Route("faulty-fallback", "solo", "fallback plain", fallback="plain"),
    Route("faulty-refusing", "solo", "coalesce 5ms"),
]

DATAGRAM_ROUTES = [
    DatagramRoute("udp-lasting", "udp", "session", options=f"{FILE_MIRROR} first=64k", clients=3),
    DatagramRoute("udp-brief", "udp", "session", BRIEF, "coalesce 1ms"),
    DatagramRoute("udp-request", "udp", "request", options=PIPE_MIRROR),
    DatagramRoute("udp-one-way", "udp-sink", "one-way", options="coalesce 1ms"),
    DatagramRoute("udp-far-lasting", "udp-far", "session"),
    DatagramRoute("udp-far-request", "udp-far", "request", BRIEF, clients=1),
    DatagramRoute("udp-faulty-lasting", "udp-pair", "session"),
    DatagramRoute("udp-faulty-brief", "udp-pair", "session", BRIEF, clients=1),
    DatagramRoute("udp-faulty-request", "udp-pair", "request", BRIEF, clients=1),
    DatagramRoute("udp-faulty-one-way", "udp-sink-pair", "one-way", clients=1),
]


class Layout:
    """Gives the listeners and servers their addresses, certificates and files."""

    def __init__(self, folder, addresses, network, seed):
        def new(kind, veth_host):
            return f"{veth_host}:{addresses.port()}" if kind == "far" else addresses.new(kind)

        self.folder, self.addresses, self.network = folder, addresses, network
        self.listeners = {route.listener: new(route.kind, network.near)
                          for route in ROUTES + DATAGRAM_ROUTES}
        self.servers = {name: new(upstream.kind, network.far)
                        for upstream in UPSTREAMS.values() for name in upstream.servers}
        self._named_port = addresses.port()
        self.servers |= {name: f"{host}:{self._named_port}"
                         for name, host in zip(UPSTREAMS["named"].servers, HOSTS)}
        self._resolver = socket.socket(type=socket.SOCK_DGRAM)
        self._resolver.bind(("127.0.0.1", 0))
        self.dns = NameServer(self._resolver)
        self.dns.records |= {NAME: HOSTS, SERVICE_HOST: ["127.0.0.1"]}
        self.service_targets = [(SERVICE_HOST, port_of(self.servers[name]))
                                for name in UPSTREAMS["from-srv"].servers]
        self.dns.services[SERVICE] = self.service_targets
        self._activated = socket.create_server(parse(self.listeners["activated"])[1], backlog=1024)
        self.health_port, self.slow_health_port = addresses.port(), addresses.port()
        self.metrics = addresses.new()
        self._spares = [addresses.new() for _ in range(3)]
        self._authority = Authority(folder)
        self._identities = [self._authority.issue() for _ in range(2)]
        # By whether the client shows a certificate.
        self.client_tls = {False: client_context(version="1.3"),
                           True: client_context(identity=self._identities[1], version="1.3")}
        self.server_tls = {
            mutual: server_context(self._identities[0], version="1.3",
                                   trusts=self._authority if mutual else None)
            for mutual in (False, True)}
        self.file = payload(FILE_SIZE, seed)
        (folder / "file").write_bytes(self.file)
        if USER:
            shutil.chown(folder, USER)

    def activation(self):
        """The options of a launch that hands the daemon a listening socket, as systemd does."""
        fd = self._activated.fileno()
        script = f'LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=activated exec "$@" 3<&{fd}-'
        return {"prefix": [tool("bash"), "-c", script, "bash"], "pass_fds": [fd]}

    def _server_lines(self, upstream):
        if upstream.name == "named":
            return [f"server {NAME}:{self._named_port}"]
        if upstream.name == "from-srv":
            return [f"server srv:{SERVICE}"]
        return [f"server {self.servers[server]} name={server} {upstream.server_options}"
                for server in upstream.servers]

    def conf(self, random):
        """Returns a random variant of the conf. All variants need the same number of
        descriptors."""
        lines = ["workers 2", "max-connections 1000", f"metrics {self.metrics}",
                 "access-log {folder}/access.log format=json", "handshake-timeout 50s",
                 "connect-timeout 50s", "queue-timeout 50s",
                 f"user {USER}" if USER else "",
                 f"resolver 127.0.0.1:{self._resolver.getsockname()[1]}",
                 f"idle-timeout {random.choice(['off', '10m', '1h'])}",
                 f"listen spare-{random.randrange(1000)} {{{{ "
                 f"bind {random.choice(self._spares)}; to plain }}}}"]
        for name, route in {route.listener: route for route in ROUTES}.items():
            target = "" if route.passes_tls else f"to {route.upstream or 'file:{folder}/file'}"
            bind = "systemd:activated" if name == "activated" else self.listeners[name]
            lines += [f"listen {name} {{{{", f"bind {bind}", target, route.options, "}}"]
        for route in DATAGRAM_ROUTES:
            lines += [f"listen {route.listener} {{{{", f"bind udp:{self.listeners[route.listener]}",
                      f"to {route.upstream}", route.directive, route.options, "}}"]
        for name, upstream in UPSTREAMS.items():
            lines += [f"upstream {name} {{{{", upstream.options, *self._server_lines(upstream),
                      "}}"]
        return "\n".join([*lines, ""]).format(
            folder=self.folder, ca=self._authority.path, identity=random.choice(self._identities),
            one_or_two=random.choice([1, 2]), health=self.health_port, slow=self.slow_health_port,
            method=random.choice(["round-robin", "random", "first", "single", "hash"]),
            relay=random.choice(["auto", "splice", "copy", "kernel"]))
