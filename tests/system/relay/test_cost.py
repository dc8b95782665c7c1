"""Which path bytes take through the kernel, and what an idle connection holds."""

import resource

import pytest

from harness import build
from harness.process import anonymous_memory
from harness.strace import READS, Trace
from harness.streams import FLOOD, KIB, MIB, payload, reset, send_until_stalled, transfer
from harness.wait import wait_until


@pytest.fixture
def trace(pipe_quota, folder):
    return Trace(folder)


def finish(proxy, link):
    link.close()
    proxy.daemon.stop()


def stream_both_ways(proxy, size):
    link = proxy.link()
    transfer(link.client, link.server, payload(size))
    transfer(link.server, link.client, payload(size))
    finish(proxy, link)


@pytest.mark.parametrize("mirror", ["", "mirror file capture.pcapng"], ids=["plain", "mirror"])
def test_bulk_moves_by_splice(trace, default_relay, record_property, mirror):
    stream_both_ways(default_relay(mirror, prefix=trace.prefix), FLOOD)
    calls, total = trace.calls(), 2 * FLOOD
    record_property("share spliced", trace.bytes_spliced() / total)
    assert trace.bytes_spliced() + trace.bytes_copied() == total
    assert trace.bytes_spliced() > 0.98 * total
    assert sum(call.result for call in calls if call.name in READS and call.on_tcp()) < 0.02 * total
    assert any(call.name == "tee" for call in calls) == bool(mirror)


@pytest.mark.parametrize("relay_mode, spliced_bytes", [("auto", 0), ("splice", 6400)])
def test_small_messages_are_copied_unless_splice_is_demanded(trace, default_relay, relay_mode,
                                                             spliced_bytes):
    proxy = default_relay(f"relay {relay_mode}", prefix=trace.prefix)
    link = proxy.link()
    for _ in range(50):
        link.exchange(64)
    finish(proxy, link)
    assert (trace.bytes_spliced(), trace.bytes_copied()) == (spliced_bytes, 6400 - spliced_bytes)


def test_small_messages_after_a_stream_are_copied_again(trace, default_relay):
    proxy = default_relay(prefix=trace.prefix)
    link = proxy.link()
    link.exchange(4 * MIB)
    for _ in range(100):
        link.exchange(61)
    finish(proxy, link)
    assert trace.bytes_spliced() > 4 * MIB
    assert sum(call.splices_out() and call.result == 61 for call in trace.calls()) < 40


def test_relay_copy_never_splices(trace, default_relay):
    stream_both_ways(default_relay("relay copy", prefix=trace.prefix), 4 * MIB)
    assert (trace.bytes_spliced(), trace.bytes_copied()) == (0, 8 * MIB)


@pytest.mark.parametrize("directive, size", [("", MIB), ("pipe-size 256k", 256 * KIB)])
def test_pipes_are_sized_and_reused(trace, default_relay, directive, size):
    proxy = default_relay(top=directive, workers=1, prefix=trace.prefix)
    for _ in range(10):
        link = proxy.link()
        link.exchange(MIB)
        link.close()
    proxy.daemon.stop()
    sizes = [call.result for call in trace.calls() if "F_SETPIPE_SZ" in call.arguments]
    assert set(sizes) == {size}
    assert len(sizes) < 10


def test_a_full_pipe_is_sent_with_more_but_never_left_corked(trace, default_relay):
    """On loopback the next acknowledgement frees a corked tail, so no clock would show it."""
    proxy = default_relay("relay splice", top="pipe-size 64k", prefix=trace.prefix)
    link = proxy.link()
    for _ in range(50):
        link.exchange(64 * KIB)
    finish(proxy, link)
    assert any("SPLICE_F_MORE" in call.arguments for call in trace.calls())
    for calls in trace.iterations():
        sends = [call for call in calls if call.splices_out() or "TCP_NODELAY" in call.arguments]
        # After a short write the rest is still to come.
        if sends and sends[-1].result == 64 * KIB:
            assert "SPLICE_F_MORE" not in sends[-1].arguments


def test_a_stream_that_never_runs_dry_yields_its_worker(trace, default_relay):
    """Under strace the daemon is slower than its peers, so it always has more bytes to move."""
    stream_both_ways(default_relay(top="pipe-size 64k", prefix=trace.prefix), 24 * MIB)
    shares = [sum(call.result for call in calls if call.splices_out())
              for calls in trace.iterations()]
    assert 0 < max(shares) <= 4 * MIB


@pytest.mark.parametrize("has_company", [False, True], ids=["alone", "beside-messages"])
def test_a_stream_takes_shorter_turns_beside_small_messages(trace, default_relay, has_company):
    proxy = default_relay(workers=1, prefix=trace.prefix)
    bulk, chat = proxy.link(), proxy.link()
    for _ in range(60):
        if has_company:
            chat.exchange()
        transfer(*bulk, payload(512 * KIB))
    chat.close()
    finish(proxy, bulk)
    asked = [int(call.arguments.split(", ")[-2]) for call in trace.calls()
             if call.name == "splice" and call.on_tcp()]
    limits = ["[262144]" in call.arguments for call in trace.calls()
              if "TCP_NOTSENT_LOWAT" in call.arguments]
    assert any(limits) if has_company else limits[-1:] != [True]
    if has_company:
        assert asked.count(256 * KIB) >= 5
    else:
        assert asked.count(MIB) > 0.8 * len(asked)


def test_pipes_are_given_back_and_closed(pipe_quota, default_relay):
    proxy = default_relay("relay splice")
    at_rest = proxy.daemon.pipes()
    idle, aborted = proxy.link(), proxy.link()
    idle.exchange(4 * MIB)
    send_until_stalled(aborted.client, payload(FLOOD))
    assert proxy.daemon.pipes() > at_rest
    for peer in aborted:
        reset(peer)
    # A pipe that went back to the pool with bytes in it would spoil this.
    for _ in range(8):
        proxy.link().exchange(256 * KIB)
    wait_until(lambda: proxy.daemon.pipes() == at_rest, "idle pipes to be closed")
    idle.exchange(MIB)


@pytest.mark.parametrize("count", [500, 5000])
def test_an_idle_connection_is_cheap(default_relay, record_property, count):
    if build.sanitized():
        pytest.skip("the sanitizer's allocator pads every block")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 3 * count:
        pytest.skip(f"needs a limit of {3 * count} descriptors")
    proxy = default_relay(log_level="info")
    daemon, links = proxy.daemon, []

    def add_links(number):
        for _ in range(number):
            links.append(proxy.link())
            links[-1].exchange()

    # These stay open. Otherwise the measured connections would reuse their memory.
    add_links(50)
    memory, pipes = anonymous_memory(daemon.pid), daemon.pipes()
    add_links(count)
    cost = (anonymous_memory(daemon.pid) - memory) / count
    record_property("bytes per connection", cost)
    assert daemon.extra_descriptors() == 2 * len(links)
    assert daemon.pipes() <= pipes
    assert cost <= 512
    # A reset leaves no ports in TIME_WAIT for the tests that follow.
    for link in links:
        reset(link.client)
    daemon.wait_for_baseline()
