"""Signals that come in the middle of an upgrade."""

import signal
import time

from harness.control import Control
from harness.streams import background
from harness.tls import TlsMode, TlsRelays


def test_children_that_end_do_not_fail_the_start_of_a_finisher(default_relay, authority):
    proxy = TlsRelays(default_relay, authority, TlsMode("client"))()
    # One finisher may be ready before any signal comes.
    for count in range(1, 11):
        link = proxy.link()
        upgrading = background(Control(proxy.daemon).upgrade)
        while not upgrading.done():
            proxy.daemon.signal(signal.SIGCHLD)
            time.sleep(0.0001)
        assert upgrading.result()["connections"] == count
        link.exchange()
