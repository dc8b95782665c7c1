"""A finisher takes over its connections' timers, whatever else the old loop was waiting for."""

from harness.control import Control
from harness.streams import KIB, background, payload, transfer
from harness.tls import TlsMode, TlsRelays


def test_an_upgrade_meets_a_timer_that_is_about_to_fire(default_relay, authority):
    """A limit on bandwidth keeps the connection's timer ahead of the worker's own."""
    relays = TlsRelays(default_relay, authority, TlsMode("client"))
    proxy = relays("bandwidth 1m/s; idle-timeout 10m", workers=1)
    for _ in range(4):
        link = proxy.link()
        link.exchange(100)
        moving = background(transfer, *link, payload(600 * KIB))
        Control(proxy.daemon).upgrade()
        moving.result()
