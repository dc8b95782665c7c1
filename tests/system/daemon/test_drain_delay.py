"""After TERM, drain-delay fails /healthz first and closes the listeners later."""

import signal
import socket

import pytest

from harness.control import Control
from harness.farm import assert_alive
from harness.streams import RESET, expect_end, read_to_end

STILL_ACCEPTING = "still accepting"


def health(site, peers):
    with peers.connect(site.metrics) as client:
        client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        return int(read_to_end(client)[0].split()[1])


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_clients_are_accepted_while_healthz_fails(site, peers, second):
    site.start(site.conf("drain-delay 1h"), errors=["shutting down"])
    assert health(site, peers) == 200
    site.daemon.signal(signal.SIGTERM)
    site.daemon.log.wait_for(STILL_ACCEPTING)
    assert health(site, peers) == 503
    # A drain would already have ended, since no connection is left.
    site.visit()
    site.wait_for("connections_closed_total", 1)
    client, control = site.connect(), Control(site.daemon)
    assert control.status()["state"] == "draining"
    for command in "reload", "upgrade":
        assert "shutting down" in control.run(command, status=1).stderr
    site.daemon.signal(second)
    expect_end(client, RESET)
    site.daemon.wait()


@pytest.mark.parametrize("delay", ["100ms", "0s", "off"])
def test_the_drain_follows(site, peers, delay):
    site.start(site.conf(f"drain-delay {delay}"))
    client = site.connect()
    site.daemon.signal(signal.SIGTERM)
    site.daemon.log.wait_for("draining 1 conn")
    assert bool(site.daemon.log.find(STILL_ACCEPTING)) == (delay == "100ms")
    with pytest.raises(ConnectionRefusedError):
        peers.connect(site.address)
    assert health(site, peers) == 503
    assert_alive(client)
    client.shutdown(socket.SHUT_WR)
    site.daemon.wait()
