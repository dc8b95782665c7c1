"""The behaviour of Linux that the relay and the mirror rely on. No daemon runs here."""

import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import time

import pytest

from harness.streams import (
    KIB, MIB, RESET, events, payload, read_exactly, read_to_end, reset, unacknowledged, unread,
    wait_for_reset)
from harness.udp import UDP_GRO, exchange
from harness.wait import MAX_WAIT, wait_until

PAGE = os.sysconf("SC_PAGE_SIZE")
SIOCOUTQNSD = 0x894B
IP_RECVERR, SO_MEMINFO = 11, 55

libc = ctypes.CDLL(None, use_errno=True)
libc.tee.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_size_t, ctypes.c_uint]
libc.tee.restype = ctypes.c_ssize_t


def tee(source, target, size=MIB):
    count = libc.tee(source.out, target.into, size, os.SPLICE_F_NONBLOCK)
    if count < 0:
        raise OSError(ctypes.get_errno(), "tee")
    return count


class Pipe:
    def __init__(self, slots):
        self.out, self.into = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        fcntl.fcntl(self.into, fcntl.F_SETPIPE_SZ, slots * PAGE)

    def fill(self, peer):
        return os.splice(peer.fileno(), self.into, MIB, flags=os.SPLICE_F_NONBLOCK)

    def drain(self, peer, size, flags=0):
        return os.splice(self.out, peer.fileno(), size, flags=os.SPLICE_F_NONBLOCK | flags)

    def read(self):
        return os.read(self.out, MIB)


@pytest.fixture
def pipe(pipe_quota):
    made = []

    def make(slots=16):
        made.append(Pipe(slots))
        return made[-1]

    yield make
    for each in made:
        os.close(each.out)
        os.close(each.into)


@pytest.fixture
def pair(peers):
    """Makes two connected sockets: the relay's, and its peer's."""
    def make(window=None):
        server = peers.listen()
        theirs = peers.connect(server.address, window=window)
        return server.accept(), theirs
    return make


def deliver(sender, receiver, data):
    expected = unread(receiver) + len(data)
    sender.sendall(data)
    wait_until(lambda: unread(receiver) == expected, "the bytes to arrive")


def fill_slots(target, ours, theirs, count):
    """Each splice uses one slot of the pipe, however few bytes it moves."""
    for _ in range(count):
        deliver(theirs, ours, b"x")
        assert target.fill(ours) == 1


def unsent(peer):
    return int.from_bytes(fcntl.ioctl(peer, SIOCOUTQNSD, bytes(4)), sys.byteorder)


def test_more_holds_a_tail_back_until_nodelay_is_set_again(pipe, pair):
    (ours, theirs), through = pair(), pipe()

    def held_and_pushed():
        os.write(through.into, b"tail")
        start = time.monotonic()
        through.drain(ours, 4, os.SPLICE_F_MORE)
        held = unsent(ours)
        ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outcome, quick = (held, unsent(ours)), time.monotonic() - start < 0.1
        assert read_exactly(theirs, 4) == b"tail"
        # After 200 ms the kernel sends the bytes anyway, so a slow attempt proves nothing.
        return quick and outcome

    assert wait_until(held_and_pushed, "an undisturbed try") == (4, 0)


@pytest.mark.parametrize("slots", [1, 15, 16, 17, 32])
def test_splicing_the_exact_count_holds_nothing_back(pipe, pair, slots):
    (source, sender), (ours, _), through = pair(), pair(), pipe(32)
    fill_slots(through, source, sender, slots)
    assert through.drain(ours, slots) == slots
    assert unsent(ours) == 0


def test_a_pipe_fills_by_slots_and_then_looks_like_an_empty_socket(pipe, pair):
    (ours, theirs), through = pair(), pipe(16)
    fill_slots(through, ours, theirs, 16)
    deliver(theirs, ours, b"x")
    with pytest.raises(BlockingIOError):
        through.fill(ours)
    assert events(ours) == select.POLLIN


@pytest.mark.parametrize("finished", [False, True])
def test_splice_stops_at_an_urgent_byte_and_recv_gets_past(pipe, pair, finished):
    (ours, theirs), through = pair(), pipe()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
    theirs.sendall(b"aaa")
    theirs.send(b"!", socket.MSG_OOB)
    theirs.sendall(b"bbb")
    wait_until(lambda: unread(ours) == 7, "the bytes to arrive")
    assert through.fill(ours) == 3
    if finished:
        theirs.shutdown(socket.SHUT_WR)
        assert events(ours, select.POLLRDHUP, MAX_WAIT)
        assert through.fill(ours) == 0
    else:
        with pytest.raises(BlockingIOError):
            through.fill(ours)
    assert events(ours) == select.POLLIN
    assert ours.recv(100) == b"!bbb"


def test_a_write_that_takes_a_reset_leaves_a_clean_end_to_read(pair):
    ours, theirs = pair()
    deliver(theirs, ours, b"last words")
    reset(theirs)
    wait_for_reset(ours)
    with pytest.raises(ConnectionResetError):
        ours.send(b"x")
    assert [ours.recv(100), ours.recv(100)] == [b"last words", b""]


def test_splice_yields_the_bytes_before_a_reset_and_then_the_reset(pipe, pair):
    (ours, theirs), through = pair(), pipe()
    deliver(theirs, ours, b"last words")
    reset(theirs)
    wait_for_reset(ours)
    assert through.fill(ours) == 10
    with pytest.raises(ConnectionResetError):
        through.fill(ours)


def test_a_reset_discards_what_a_writable_socket_still_holds(pair):
    ours, theirs = pair(window=4 * KIB)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200 * KIB)
    ours.sendall(payload(50_000))
    assert events(ours, select.POLLOUT) == select.POLLOUT
    assert unacknowledged(ours) > 0
    reset(ours)
    received, ending = read_to_end(theirs)
    assert ending == RESET
    assert len(received) < 50_000


def test_splice_raises_sigpipe(pipe, pair):
    (ours, _), through = pair(), pipe()
    ours.shutdown(socket.SHUT_WR)
    os.write(through.into, b"x")
    script = "import os, signal as s; s.signal(s.SIGPIPE, s.SIG_DFL); os.splice(0, 1, 1)"
    child = subprocess.run([sys.executable, "-c", script], stdin=through.out, stdout=ours.fileno())
    assert child.returncode == -signal.SIGPIPE


def test_a_finished_socket_is_ready_for_ever(pair):
    ours, theirs = pair()
    theirs.shutdown(socket.SHUT_WR)
    assert ours.recv(1) == b""
    assert events(ours, select.POLLIN) == select.POLLIN

    ours, _ = pair(window=4 * KIB)
    while events(ours, select.POLLOUT):
        ours.send(payload(MIB))
    ours.shutdown(socket.SHUT_WR)
    assert events(ours, select.POLLOUT) == select.POLLOUT


QUOTA_SCRIPT = """
import fcntl, os
if os.geteuid() == 0:
    os.setuid(65534)
try:
    while True:
        fcntl.fcntl(os.pipe()[1], fcntl.F_SETPIPE_SZ, 1 << 20)
except PermissionError:
    print(min(fcntl.fcntl(os.pipe()[1], fcntl.F_GETPIPE_SZ) for _ in range(32)))
"""


def test_past_the_quota_pipes_cannot_grow_and_new_ones_are_tiny(pipe_quota):
    with open("/proc/sys/fs/pipe-user-pages-soft") as file:
        if not 0 < int(file.read()) * PAGE <= 4096 * MIB:
            pytest.skip("fs.pipe-user-pages-soft sets no quota that a test can reach")
    assert int(subprocess.check_output([sys.executable, "-c", QUOTA_SCRIPT])) <= 2 * PAGE


def test_tee_consumes_nothing_and_starts_at_the_head_each_time(pipe):
    source, target = pipe(), pipe()
    os.write(source.into, b"abcdef")
    assert [tee(source, target, 4), tee(source, target)] == [4, 6]
    assert (target.read(), source.read()) == (b"abcdabcdef", b"abcdef")


def test_tee_is_short_when_slots_run_out_but_whole_into_an_equal_empty_pipe(pipe, pair):
    source, small, equal = pipe(16), pipe(4), pipe(16)
    fill_slots(source, *pair(), 16)
    assert tee(source, equal) == 16
    assert tee(source, small) == 4
    with pytest.raises(BlockingIOError):
        tee(source, small)


def test_a_fifo_tells_of_an_absent_and_of_a_departed_reader(pipe, folder):
    path, source = folder / "fifo", pipe()
    os.mkfifo(path)
    with pytest.raises(OSError, match=os.strerror(errno.ENXIO)):
        os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with open(path, "wb") as writer:
        os.close(reader)
        os.write(source.into, b"x")
        with pytest.raises(BrokenPipeError):
            source.drain(writer, 1)


def test_splice_refuses_a_file_opened_for_appending(pipe, folder):
    source = pipe()
    os.write(source.into, b"x")
    with open(folder / "file", "ab") as file:
        with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
            source.drain(file, 1)


def udp_link(udp):
    receiver = udp.server()
    return udp.client(receiver.address), receiver


@pytest.mark.vm
def test_port_unreachable_fails_one_send_and_stays_in_the_error_queue(udp):
    sender, receiver = udp_link(udp)
    address = receiver.address
    sender.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
    receiver.close()
    sender.send(b"refused")
    wait_until(sender.has_data, "the error")
    receiver = udp.peer(address)
    with pytest.raises(ConnectionRefusedError):
        sender.send(b"not sent")
    sender.send(b"sent")
    assert receiver.take() == b"sent"
    assert sender.recvmsg(64, 256, socket.MSG_ERRQUEUE)[0] == b"refused"


@pytest.mark.vm
def test_gso_takes_64_segments_and_gro_reports_their_size(udp):
    sender, receiver = udp_link(udp)
    receiver.setsockopt(socket.IPPROTO_UDP, UDP_GRO, 1)
    with pytest.raises(OSError) as refusal:
        sender.send_run(bytes(1000), 1)
    assert refusal.value.errno == errno.EINVAL
    sender.send_run(payload(6350), 100)
    data, [(_, kind, size)], _, _ = receiver.recvmsg(1 << 16, 64)
    assert (data, kind, int.from_bytes(size, sys.byteorder)) == (payload(6350), UDP_GRO, 100)


@pytest.mark.vm
def test_a_disconnect_frees_a_udp_port_but_keeps_what_is_queued(udp):
    sender, receiver = udp_link(udp)
    exchange(sender, receiver)
    receiver.answer(b"queued")
    wait_until(sender.has_data, "the datagram")
    assert libc.connect(sender.fileno(), bytes(16), 16) == 0
    assert (sender.getsockname()[1], sender.take()) == (0, b"queued")


@pytest.mark.vm
def test_meminfo_counts_udp_drops_at_once(udp):
    sender, receiver = udp_link(udp)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    for _ in range(50):
        sender.send(bytes(500))
    drops = int.from_bytes(receiver.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36)[32:],
                           sys.byteorder)
    assert 0 < drops == 50 - len(receiver.take_all())
