"""The harness's checks can fail. A shell script plays the part of a faulty daemon."""

import os
import signal
import socket

import pytest

from harness import process
from harness.addresses import try_lock
from harness.streams import EOF, RESET, assert_same, expect_end, reset, transfer
from harness.wait import wait_until


@pytest.fixture
def fake_daemon(spliced, folder):
    """Starts a script that runs one command on USR1 and another on TERM."""
    def start(fault=":", on_term="exit 0", **options):
        script = folder / "spliced"
        script.write_text(f"""#!/bin/bash
            exec 3<> <(:)
            trap '{fault}; echo "time info: done" >&2' USR1
            trap '{on_term}' TERM
            echo "time info: ready: stand-in" >&2
            while :; do read -t 0.01 -u 3; done
        """)
        script.chmod(0o755)
        daemon = spliced.start(program=script, **options)
        daemon.signal(signal.SIGUSR1)
        daemon.log.wait_for("info: done")
        return daemon
    return start


@pytest.mark.parametrize("behaviour, complaint", [
    ({"fault": 'echo "time error: broken" >&2'}, "undeclared errors"),
    ({"on_term": 'echo "time error: at exit" >&2; exit 0'}, "undeclared errors"),
    ({"fault": 'echo "==1==ERROR: AddressSanitizer: use-after-free" >&2'}, "sanitizer report"),
    ({"fault": 'echo "WARNING: ThreadSanitizer: data race (pid=1)" >&2'}, "sanitizer report"),
    ({"fault": 'echo "a.c:1:2: runtime error: signed integer overflow" >&2'}, "sanitizer report"),
    ({"fault": "exec 7</dev/zero"}, "leaked descriptors.*/dev/zero"),
    ({"on_term": "exit 3"}, "exit status 3"),
])
def test_a_faulty_daemon_fails_the_check(fake_daemon, behaviour, complaint):
    daemon = fake_daemon(**behaviour)
    with pytest.raises(AssertionError, match=complaint):
        daemon.check(timeout=0.1)
    assert not daemon.running()


def test_a_daemon_that_died_unnoticed_fails_the_check(fake_daemon):
    daemon = fake_daemon()
    daemon.signal(signal.SIGKILL)
    wait_until(lambda: not daemon.running(), "its death")
    with pytest.raises(AssertionError, match="has exited"):
        daemon.check()


def test_a_declared_error_passes(fake_daemon):
    daemon = fake_daemon('echo "time error: broken" >&2', errors=["broken"])
    daemon.check()
    assert daemon.process.returncode == 0


def test_a_line_that_never_comes_fails_the_wait(fake_daemon):
    with pytest.raises(AssertionError, match="0 of 1 lines"):
        fake_daemon().log.wait_for("absent", timeout=0.01)


def test_a_spinning_process_is_told_from_an_idle_one(services):
    process.assert_idle(services.start(["sleep", "60"]).process.pid, period=0.03)
    with pytest.raises(AssertionError, match="spins"):
        process.assert_idle(services.start(["sh", "-c", "while :; do :; done"]).process.pid, 0.1)


def test_a_port_is_reserved_until_the_end_of_its_test(addresses):
    assert try_lock(f"port-{addresses.port()}") is None


def test_differing_streams_and_endings_are_noticed(peers):
    with pytest.raises(AssertionError, match="offset 2"):
        assert_same(b"abc", b"abd")
    server = peers.listen()
    for end, wrong in (reset, EOF), (socket.socket.close, RESET):
        client = peers.connect(server.address)
        end(server.accept())
        with pytest.raises(AssertionError, match="came after"):
            expect_end(client, wrong)


def test_a_namespace_has_its_own_network_and_files(namespace, peers):
    address = namespace.peers.echo_server().address
    client = namespace.peers.connect(address)
    transfer(client, client, b"inside")
    assert peers.refused(address)

    before = os.stat("/etc/hosts")
    namespace.replace_file("/etc/hosts", "127.0.0.9 private.test\n")
    assert namespace.run("cat", "/etc/hosts") == "127.0.0.9 private.test\n"
    assert os.stat("/etc/hosts").st_mtime_ns == before.st_mtime_ns


def test_real_servers_start(services, peers):
    for service, request, answer in [(services.redis(), b"PING\r\n", b"+PONG"),
                                     (services.nginx(), b"GET /nginx.conf\r\n", b"daemon off")]:
        client = peers.connect(service.address)
        client.sendall(request)
        assert answer in client.recv(4096)
