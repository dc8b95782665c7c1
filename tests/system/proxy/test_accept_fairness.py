"""Which worker and which listener get the next client."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import process
from harness.strace import Trace
from harness.streams import events, reset, transfer
from harness.wait import wait_steady, wait_until

WORKERS = 4


def worker_threads(pid):
    return [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()
            if (task / "comm").read_text().startswith("worker-")]


def sockets_by_worker(pid):
    """How many descriptors each of the busiest epoll sets watches."""
    watched = [len(re.findall("^tfd:", Path(f"/proc/{pid}/fdinfo/{number}").read_text(), re.M))
               for number, name in process.descriptors(pid).items() if "eventpoll" in name]
    return sorted(watched)[-WORKERS:]


@pytest.mark.parametrize("kind", ["unix", "systemd"])
def test_workers_share_one_socket_evenly(site, peers, addresses, kind):
    server = peers.listen()
    if kind == "unix":
        address = addresses.new("unix")
        site.start(site.conf(bind=address, to=server.address, workers=WORKERS))
    else:
        passed = peers.listen()
        address, fd = passed.address, passed.listener.fileno()
        script = f'LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=front exec "$@" 3<&{fd}'
        site.start(site.conf(bind="systemd:front", to=server.address, workers=WORKERS),
                   prefix=["bash", "-c", script, "bash"], pass_fds=[fd])
    for _ in range(400):
        transfer(peers.connect(address), server.accept(), b"ping")
    counts = sockets_by_worker(site.daemon.pid)
    assert max(counts) <= 1.3 * min(counts), counts


def test_no_client_waits_for_a_worker_that_is_held_up(site, peers, addresses, folder):
    address = addresses.new("unix")
    site.start(site.conf(bind=address))
    held = worker_threads(site.daemon.pid)[0]
    # The worker stops just before its next wait, where it holds no client and no lock.
    command = [Trace(folder).prefix[0], f"-p{held}", f"-o{folder}/calls", "-etrace=/^epoll_p?wait",
               "-einject=/^epoll_p?wait:delay_enter=600s"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            if "attached" not in (line := tracer.stderr.readline()):
                pytest.skip(f"cannot trace a thread: {line}")
            wait_until(lambda: "wait(" in (folder / "calls").read_text(), "the worker to stop")
            for _ in range(100):
                site.connect(address)
        finally:
            tracer.kill()


@pytest.mark.parametrize("limits", [["process"], ["process", "listener"]], ids="+".join)
def test_a_newcomer_evicts_one_handshake(site, peers, addresses, folder, limits):
    address, most = addresses.new("unix"), "max-connections 8"
    # Each worker has time to see the newcomer before one has taken it.
    slow = [Trace(folder).prefix[0], "-f", f"-o{folder}/calls", "-etrace=accept4",
            "-einject=accept4:delay_enter=20ms"]
    site.start(site.conf(most, f"route sni=one.test to={site.server}; handshake-timeout 1h; "
                         + most * ("listener" in limits), bind=address, workers=WORKERS),
               prefix=slow)
    silent = [peers.connect(address) for _ in range(8)]
    site.wait_for("connections", 8)
    assert not events(silent[-1], timeout=0.6)
    for _ in range(3):
        site.connect(address)
    assert wait_steady(lambda: sum(bool(events(peer)) for peer in silent), "the evictions") == 3


@pytest.mark.parametrize("workers", [1, WORKERS])
def test_at_the_limit_listeners_take_turns(site, peers, addresses, workers):
    server, other = peers.listen(), addresses.new()
    site.start(site.conf(f"max-connections 1; listen other {{ bind {other}; to {server.address} }}",
                         to=server.address, workers=workers))
    peers.connect(site.address)
    occupant = server.accept()
    for address, name, count in (site.address, b"a", 200), (other, b"b", 100):
        for _ in range(count):
            peers.connect(address).sendall(name)
    served = b""
    for _ in range(60):
        reset(occupant)
        occupant = server.accept()
        served += occupant.recv(1)
    assert 20 <= served.count(b"a") <= 40, served
    site.daemon.kill()


def test_at_the_limit_workers_take_turns(site, peers):
    server = peers.listen()
    site.start(site.conf("max-connections 1", to=server.address, workers=2))
    peers.connect(site.address)
    occupant = server.accept()
    for number in range(200):
        peers.connect(site.address).sendall(bytes([number]))
    served = set()
    for _ in range(80):
        reset(occupant)
        occupant = server.accept()
        served.add(occupant.recv(1)[0])
    # The kernel spreads the clients over two queues. If one stalled, half of them would wait.
    assert served >= set(range(20))
    site.daemon.kill()
