"""However a tap stalls or ends, traffic goes on and nothing is left behind."""

import os
import signal

import pytest

from harness import build, process
from harness.capture import Capture
from harness.control import Control
from harness.streams import FLOOD, KIB, MIB, background, payload, transfer
from harness.tap import threads
from harness.wait import wait_until


@pytest.mark.parametrize("ending", ["killed", "pipe closed", "stopped until its time is up"])
def test_a_stalled_tap_leaves_nothing_behind(default_relay, tap, ending):
    relay = default_relay()
    daemon, link = relay.daemon, relay.link()
    link.exchange(4 * MIB)
    pipes, thread_count = daemon.pipes(), threads(daemon)
    memory = process.anonymous_memory(daemon.pid)
    limit = Control(daemon).status()["max_connections"]
    running = tap(daemon, *(["--duration=500ms"] if "time" in ending else []))
    assert threads(daemon) == thread_count + 1
    if "stopped" in ending:
        running.process.send_signal(signal.SIGSTOP)
    transfer(link.client, link.server, payload(FLOOD))
    if ending == "killed":
        running.process.kill()
    elif ending == "pipe closed":
        running.process.stdout.close()
        running.wait("the output was closed")
    daemon.log.wait_for("tap 1 has ended")
    status = Control(daemon).status()
    assert (status["taps"], status["max_connections"]) == ([], limit)
    wait_until(lambda: threads(daemon) == thread_count and daemon.pipes() <= pipes, "the clean-up")
    assert build.sanitized() or process.anonymous_memory(daemon.pid) < memory + MIB
    link.exchange(MIB)


def test_what_a_stalled_tap_lost_is_said_and_shown(default_relay, tap, folder):
    relay = default_relay()
    link = relay.link()
    link.exchange()
    running = tap(relay.daemon, "--buffer=64k")
    transfer(link.client, link.server, payload(FLOOD))
    running.process.send_signal(signal.SIGINT)
    (folder / "capture").write_bytes(background(running.process.stdout.read).result(20))
    running.wait("interrupted")
    stream = Capture(folder / "capture").flows[0].streams["client"]
    assert stream.check(bytes(64) + payload(FLOOD)) == 64 + FLOOD
    assert (running.bytes, running.lost) == (len(stream.data), stream.lost) and stream.lost > 0


def test_a_second_interrupt_ends_a_tap_whose_output_is_stuck(site, tap):
    site.start()
    running = tap(site.daemon)
    client = site.connect()
    transfer(client, client, payload(MIB))
    wait_until(lambda: running.process.send_signal(signal.SIGINT) or running.process.poll(), "exit")
    running.wait("gave up waiting", status=1)


def test_a_silent_tap_notices_a_closed_pipe(site, tap):
    site.start()
    running = tap(site.daemon, "--format=text")
    assert running.process.stdout.readline().startswith(b"# spliced")
    running.process.stdout.close()
    running.wait("the output was closed")


def test_a_full_disk_is_a_failure(site, tap):
    site.start()
    tap(site.daemon, "-w", "/dev/full").wait("No space left", status=1)


def test_a_tap_sees_the_drain_and_ends_with_the_daemon(site, tap, folder):
    site.start()
    running = tap(site.daemon, "-w", folder / "capture")
    client = site.connect()
    site.daemon.signal(signal.SIGTERM)
    site.daemon.log.wait_for("draining")
    transfer(client, client, b"last")
    site.daemon.stop()
    running.wait("spliced has shut down")
    [flow] = Capture(folder / "capture").flows
    assert (flow.streams["server"].data, flow.closed["reason"]) == (b"pinglast", "shutdown")


def test_the_capture_is_whole_though_the_daemon_is_killed_in_mid_block(site, tap, folder):
    site.start()
    running = tap(site.daemon)
    client = site.connect()
    transfer(client, client, payload(2 * MIB))
    wait_until(lambda: Control(site.daemon).status()["taps"][0]["bytes"] > 128 * KIB, "a backlog")
    site.daemon.kill()
    (folder / "capture").write_bytes(running.process.stdout.read())
    running.wait("its loss is unknown", status=1)
    assert Capture(folder / "capture").flows[0].streams["client"].check(
        b"ping" + payload(2 * MIB)) > 4


def test_the_ninth_tap_is_refused_until_one_ends(pipe_quota, site, tap):
    site.start()
    taps = [tap(site.daemon) for _ in range(8)]
    assert "8 taps are running" in Control(site.daemon).run("tap", status=1).stderr
    taps.pop(3).stop()
    taps.append(tap(site.daemon))
    site.connect()
    for running in taps:
        running.stop()
        assert running.bytes == 8


def test_a_tap_takes_no_descriptor_that_connections_need(site):
    site.start(descriptor_limit=128)
    control = Control(site.daemon)
    clients = [site.connect() for _ in range(control.status()["max_connections"] - 1)]
    assert "no descriptors for a tap" in control.run("tap", status=1).stderr
    assert control.status()["max_connections"] == len(clients) + 1


def test_an_idle_scratch_pipe_shrinks_and_grows_again(pipe_quota, default_relay, tap):
    relay = default_relay("relay splice", workers=1)
    tap(relay.daemon, "-w", os.devnull)
    at_rest = process.pipe_sizes(relay.daemon.pid)
    link = relay.link()
    for _ in range(2):
        wait_until(lambda: at_rest.items() <= process.pipe_sizes(relay.daemon.pid).items(),
                   "small pipes")
        wait_until(lambda: link.exchange() or
                   not at_rest.items() <= process.pipe_sizes(relay.daemon.pid).items(),
                   "a pipe to grow")
