"""A capture blames no peer for a connection that spliced itself ended."""

import re

import pytest

from harness.capture import Capture
from harness.capture_tools import flows, splicectl
from harness.control import Control
from harness.streams import RESET, expect_end


@pytest.mark.parametrize("reason", ["idle-timeout", "killed"])
def test_our_own_reset_is_the_proxys(default_relay, tap, peers, addresses, folder, reason):
    pcapng, text, hexadecimal, tapped = (folder / name for name in ("pcapng", "text", "hex", "tap"))
    relay = default_relay(f"mirror file {pcapng}; mirror file {text} format=text; "
                          f"mirror file {hexadecimal} format=hex; "
                          f"idle-timeout {'300ms' if reason == 'idle-timeout' else '1h'}")
    running = tap(relay.daemon, "-w", tapped)
    link = relay.link()
    if reason == "killed":
        link.exchange()
        Control(relay.daemon).run("kill", "--all")
    expect_end(link.client, RESET)
    assert relay.daemon.close_reason() == reason
    running.stop()
    relay.daemon.stop()
    for path in (text, hexadecimal):
        assert re.search(f" close id=\\d+ reason={reason} reset=proxy ", path.read_text())
    for path in (pcapng, tapped):
        (flow,) = Capture(path).flows
        assert (flow.closed["reset"], flow.reset_by) == ("proxy", "server")
        assert [each["end"] for each in flows(path)] == [reason]

    if reason == "idle-timeout":
        # Replay acts as the proxy did: it resets, and does not wait for the server to reset.
        server = peers.listen(addresses.new())
        splicectl("replay", pcapng, "--to", server.address, "--speed=max", "--wait=1h")
        with server.accept() as accepted:
            expect_end(accepted, RESET)
