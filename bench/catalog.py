"""The contenders (proxies with their confs) and the workloads. To add one, add an entry here."""

from dataclasses import dataclass, replace
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
# The largest factor by which a cost may grow when workers or connections are added.
MAX_GROWTH = 1.2
SUBJECT = "spliced"
BASELINE = "baseline"  # the contender that --baseline adds
MAX_REGRESSION = 0.02  # the share of CPU time that the subject may use beyond the baseline's


@dataclass(frozen=True)
class Workload:
    """Each connection repeats an exchange: it sends `request` bytes and gets `response` bytes. If
    `request` is 0, the server sends at each `interval`, and latency is the one-way delay.

    On UDP, a connection is a client's socket and the sizes are those of single datagrams. If
    `response` is 0, the clients send at each `interval`, or else as fast as `window` allows."""

    name: str
    about: str
    connections: int
    request: int
    response: int
    target: float | None = None  # the max ratio of the subject's `figure` to the best peer's
    aim: float | None = None
    contenders: tuple[str, ...] = ()
    subject: str = SUBJECT
    figure: str = "proxy_cpu_ns"  # the best peer is the one with the lowest of this figure
    default_target: float | None = None  # as `target`, against the peers that are not tuned
    # A smaller workload, measured in the same rounds. This one may cost MAX_GROWTH times as much.
    baseline: str = ""
    depth: int = 1  # exchanges in flight on each connection
    bulk: bool = False  # costs are per GiB, not per exchange
    tls: bool = False  # the proxy terminates TLS
    reconnect: bool = False  # each exchange has a new connection
    server_closes: bool = False  # and the server closes it first
    interval: float = 0  # seconds between a connection's exchanges, which fixes the work done
    beside: "Workload | None" = None  # background traffic; its latency is not recorded
    stretch: float = 1  # multiplies the length of a measurement
    datagrams: str = ""  # the subject's mode on a UDP workload; empty on TCP
    window: int = 0  # datagrams in flight from each client
    burst: int = 1  # datagrams that a client sends at once
    offload: bool = False  # the clients use GSO, and the server uses GRO
    aim_subject: str = ""  # the contender that `aim` is for, if not the subject


@dataclass(frozen=True)
class Bound:
    """A limit on the ratio of a contender's figure to the subject's."""

    figure: str
    about: str
    ratio: float  # a minimum if below 1, else a maximum


@dataclass(frozen=True)
class Contender:
    """A proxy and its conf.

    In `command` and `conf`, $listen, $server, $conf, $folder, $fifo, $descriptors, $build, $spliced
    and $nginx_modules are filled in. A conf that names $fifo gets a reader to drain it.
    $datagrams is the workload's, and $responses the number of answers to each datagram.

    On TLS workloads, $tls is replaced by `tls`, in which $pem is a file with certificate and
    key."""

    name: str
    command: tuple[str, ...] = ()  # none: the client talks straight to the server
    conf: str = ""
    peer: bool = False
    tap: str = ""  # runs a tap whose output is "stalled" (never read) or "draining"
    bound: Bound | None = None
    tls: str = ""
    tuned: bool = False
    check: str = ""  # the flag that makes `command` only check its conf
    workers: int = 1
    in_kernel: bool = False  # it is left out if it falls back to user space
    build: Path | None = None  # the folder of its $spliced, if not the one of --build


def haproxy(name: str, tuning: str = "", options: str = "") -> Contender:
    return Contender(name, ("haproxy", "-db", "-f", "$conf"), peer=True, check="-c",
                     tuned=bool(tuning), tls="ssl crt $pem", conf=f"""
global
    nbthread 1
    {tuning}
listen bench
    mode tcp
    timeout connect 5s
    timeout client 1m
    timeout server 1m
    {options}
    bind $listen $tls
    server load $server
""")


def nginx(name: str, options: str = "", listen: str = "backlog=16384") -> Contender:
    return Contender(name, ("nginx", "-p", "$folder", "-c", "$conf"), peer=True, check="-t",
                     tuned=bool(options),
                     tls="ssl; ssl_protocols TLSv1.3; ssl_certificate $pem;"
                         "ssl_certificate_key $pem", conf=f"""
$nginx_modules
daemon off;
worker_processes 1;
pid $folder/nginx.pid;
error_log stderr;
events {{ worker_connections $descriptors; }}
stream {{ server {{ listen $listen {listen} $tls; proxy_pass $server; {options} }} }}
""")


def spliced(name: str, options: str = "", tap: str = "", bound: Bound | None = None,
            workers: int = 1, bind: str = "$listen") -> Contender:
    return Contender(name, ("$spliced", "-c", "$conf"), tap=tap, bound=bound, check="-t",
                     workers=workers, in_kernel=options == "relay kernel",
                     tls='tls cert="$pem"' if name == SUBJECT else "", conf=f"""
workers {workers}
control "$folder/control"
listen bench {{
    bind {bind}
    to $server
    $tls
    {options}
}}
""")


def udp_nginx(name: str, options: str = "", multi_accept: bool = False) -> Contender:
    """Large socket buffers, a small buffer for each session, and no timeout on each wait."""
    return replace(nginx(name), tuned=True, conf=f"""
$nginx_modules
daemon off;
worker_processes 1;
timer_resolution 100ms;
pid $folder/nginx.pid;
error_log stderr;
events {{ worker_connections $descriptors; multi_accept {"on" if multi_accept else "off"}; }}
stream {{
    server {{
        listen $listen udp reuseport rcvbuf=4m sndbuf=4m;
        proxy_pass $server;
        proxy_buffer_size 2k;
        {options}
    }}
}}
""")


def baseline_contender(subject: Contender, build: Path) -> Contender:
    """The subject's conf, run by another build of spliced."""
    return replace(subject, name=BASELINE, build=build)


CONTENDERS = [
    Contender("direct"),
    haproxy("haproxy"),
    haproxy("haproxy-splice", f"tune.pipesize {MIB}",
            "option splice-request\n    option splice-response"),
    haproxy("haproxy-256k", f"tune.bufsize {256 * KIB}"),  # for TLS, which it cannot splice
    nginx("nginx"),
    nginx("nginx-256k", "proxy_buffer_size 256k;"),
    Contender("go", ("env", "GOMAXPROCS=1", "$build/bench/go-copy", "$listen", "$server"),
              peer=True, tuned=True),  # it splices, so it does not count for `default_target`
    spliced(SUBJECT),
    spliced("spliced-splice", "relay splice"),
    spliced("spliced-copy", "relay copy"),
    spliced("spliced-kernel", "relay kernel"),
    spliced("spliced-coalesce", "coalesce 50ms"),
    spliced("spliced-2-workers", workers=2, bound=Bound("proxy_cpu_ns", "CPU", MAX_GROWTH)),
    spliced("spliced-mirror", 'mirror pipe "$fifo"'),
    spliced("spliced-recent", "mirror recent", bound=Bound("proxy_cpu_ns", "CPU", 1.05)),
    spliced("spliced-tap-stalled", tap="stalled", bound=Bound("rate", "throughput", 0.95)),
    spliced("spliced-tap-draining", tap="draining",
            bound=Bound("worker_cpu_ns", "worker's CPU", 1.15)),
]

UNTUNED = ("haproxy", "nginx", SUBJECT)
COMMON = (*UNTUNED, "direct", "haproxy-splice", "nginx-256k", "go")
MODES = (*COMMON, "spliced-splice", "spliced-copy", "spliced-kernel")

# A download is a series of large responses. A depth of 2 avoids a gap between them.
WORKLOADS = [
    Workload("bulk-1", "one download", 1, 64, 32 * MIB, 0.98, 0.85,
             (*COMMON, "spliced-mirror", "spliced-tap-stalled", "spliced-tap-draining"),
             default_target=0.4, depth=2, bulk=True),
    Workload("bulk-16", "16 downloads", 16, 64, 4 * MIB, 0.98, 0.85,
             (*MODES, "spliced-2-workers"), default_target=0.4, depth=2, bulk=True),
    Workload("ping-pong", "64 connections, 64 bytes each way", 64, 64, 64, 0.97, 0.9,
             (*MODES, "spliced-2-workers", "spliced-mirror", "spliced-recent")),
    Workload("connect", "connect, 64 bytes each way, close; 16 at a time", 16, 64, 64, 1, 0.85,
             COMMON, reconnect=True),
    Workload("server-closes", "as connect, but the server closes first", 16, 64, 64, 1, 0.85,
             COMMON, reconnect=True, server_closes=True),
    Workload("mixed", "8,000 ping-pongs a second on 32 connections, beside 4 downloads of 200 "
             "MiB/s each; latency is the ping-pong's", 32, 64, 64, 0.9, 0.8, COMMON, bulk=True,
             interval=0.004,
             beside=Workload("downloads", "", 4, 64, 4 * MIB, depth=2, interval=0.02)),
    Workload("sparse", "the ping-pongs of mixed alone, where nearly each wakes the proxy", 32, 64,
             64, contenders=UNTUNED, interval=0.004),
    Workload("paced", "100 streams of 16 KiB every 10 ms; latency is the delay of delivery",
             100, 0, 16 * KIB, 0.4, 0.2, (*COMMON, "spliced-coalesce"), "spliced-coalesce",
             bulk=True, interval=0.01, stretch=2.5),
    Workload("round-trip", "one connection, 64 bytes each way", 1, 64, 64, 0.5, None,
             (*UNTUNED, "direct", "go", "spliced-kernel"), "spliced-kernel", "p50_ns", stretch=0.5),
    Workload("busy-500", "500 connections, 64 bytes each way", 500, 64, 64, contenders=UNTUNED),
    Workload("busy-5000", "5,000 connections, 64 bytes each way", 5000, 64, 64, 0.88, 0.8,
             UNTUNED, baseline="busy-500"),
    Workload("tls-bulk", "16 downloads over TLS 1.3 with AES-128-GCM", 16, 64, 2 * MIB, 0.9, 0.7,
             (*UNTUNED, "haproxy-256k", "nginx-256k"), depth=2, bulk=True, tls=True),
    Workload("tls-handshakes", "full TLS 1.3 handshakes with X25519 and ECDSA P-256, 16 at a time, "
             "then 64 bytes each way", 16, 64, 64, 1, 0.9, UNTUNED, tls=True, reconnect=True),
]

RESPONSES = "proxy_responses $responses;"  # ends a session when all its datagrams are answered
UDP_CONTENDERS = [
    nginx("nginx", listen="udp"),
    udp_nginx("nginx-tuned"),
    udp_nginx("nginx-multi", multi_accept=True),
    udp_nginx("nginx-responses", RESPONSES),
    udp_nginx("nginx-responses-multi", RESPONSES, multi_accept=True),
    udp_nginx("nginx-requests", f"{RESPONSES} proxy_requests 1;"),
    udp_nginx("nginx-requests-multi", f"{RESPONSES} proxy_requests 1;", multi_accept=True),
    spliced(SUBJECT, "datagrams $datagrams", bind="udp:$listen"),
    spliced("spliced-request", "datagrams request", bind="udp:$listen"),
    spliced("spliced-coalesce", "datagrams $datagrams\n    coalesce 0.2ms", bind="udp:$listen"),
]

SESSIONS = ("nginx", "nginx-tuned", "nginx-multi", SUBJECT)
FLOOD_RATE = 200_000


def flood(rate: int) -> Workload:
    return Workload("flood", f"{rate:,} one-way messages of 200 bytes a second, evenly paced, from "
                    "16 clients", 16, 200, 0, 0.8, 0.4,
                    (*SESSIONS, "nginx-responses-multi", "spliced-coalesce"), interval=16 / rate,
                    datagrams="one-way", aim_subject="spliced-coalesce")


# The bulk window fits in 416 KiB, the largest receive buffer that a stock kernel grants.
UDP_WORKLOADS = [
    Workload("dns", "64 clients on fixed ports, each with one query in flight; 40 bytes out and "
             "120 back", 64, 40, 120, 0.9, 0.8, (*SESSIONS, "nginx-responses", "spliced-request"),
             datagrams="session"),
    # An nginx that kept these sessions would run out of ports.
    Workload("dns-new-port", "the clients of dns, with a new port for each query", 64, 40, 120, 0.6,
             0.45, ("nginx-responses", "nginx-responses-multi", "nginx-requests",
                    "nginx-requests-multi", SUBJECT), reconnect=True, datagrams="request"),
    flood(FLOOD_RATE),
    Workload("bulk", "one client sends 1,200-byte datagrams, one for each call, in bursts of 50 "
             "within a window of 150", 1, 1200, 0, 0.65, 0.5, SESSIONS, datagrams="session",
             window=150, burst=50),
    Workload("bulk-gso", "as bulk, but each burst is one GSO send, and the server uses GRO", 1,
             1200, 0, 0.15, 0.07, SESSIONS, datagrams="session", window=150, burst=50,
             offload=True),
]


def contenders_for(workload: Workload) -> list[Contender]:
    return UDP_CONTENDERS if workload.datagrams else CONTENDERS
