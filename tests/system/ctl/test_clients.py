"""The daemon's totals by client address."""

from concurrent.futures import ThreadPoolExecutor

from harness.control import Control
from harness.relay import Link
from harness.wait import wait_until

BUSY, QUIET = "127.0.0.7", "127.0.0.8"


def open_link(peers, address, server, source, size):
    link = Link(peers.connect(address, source=source), server.accept())
    link.exchange(size)
    return link


def totals(control, **conditions):
    """Each client's address, open and accepted connections, and bytes, in the daemon's order."""
    return [(row["address"], row["connections"], row["accepted"],
             row["client_bytes"] + row["server_bytes"])
            for row in control.ask({"command": "clients", "filter": conditions})["clients"]]


def test_ended_connections_count_once_and_obey_filters(default_relay, addresses, peers):
    bind, server = addresses.new(), peers.listen(None)
    relay = default_relay(top=f"listen other {{ bind {bind}; to pool }}\n"
                              f"upstream pool {{ server {server.address} name=db }}")
    control = Control(relay.daemon)
    for _ in range(20):
        open_link(peers, bind, server, BUSY, 1000).close()
    open_link(peers, relay.address, relay.server, BUSY, 50).close()
    open_link(peers, bind, server, BUSY, 5)
    open_link(peers, relay.address, relay.server, QUIET, 2000)
    quiet = (QUIET, 1, 1, 4000)
    wait_until(lambda: totals(control) == [(BUSY, 1, 22, 40110), quiet], lambda: totals(control))
    for key, name in [("listener", "other"), ("upstream", "pool"), ("server", "db"),
                      ("server", server.address)]:
        assert totals(control, **{key: name}) == [(BUSY, 1, 21, 40010)]
    assert totals(control, listener="main") == [quiet, (BUSY, 0, 1, 100)]
    assert totals(control, client=QUIET) == [quiet]
    assert totals(control, transport="udp") == []
    assert totals(control, idle="1h") == []
    assert "not the name of a listener" in control.run("top", "--listener", "x", status=1).stderr


def test_a_connection_that_ends_during_the_count_is_counted_once(default_relay):
    relay = default_relay(log_level="info")
    control = Control(relay.daemon)
    links = [relay.link() for _ in range(300)]
    for link in links:
        link.exchange(1)
    wait_until(lambda: totals(control)[0][1:] == (300, 300, 600), "all bytes to be counted")

    def has_none_open():
        [(_, still_open, accepted, size)] = totals(control)
        assert (accepted, size) == (300, 600)
        return still_open == 0

    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(lambda: [(link.close(), totals(control)) for link in links[::10]]
                              and [link.close() for link in links])
        while not closing.done():
            has_none_open()
        closing.result()
    wait_until(has_none_open, "all to end")
