"""Where the kernel has TLS it does the encrypting, and every stream still arrives as it was sent.

`./run test vm` runs these on kernels that have it. Emulation is slow, so the streams are short.
More tests with the mark `ktls` are in test_tls_streams.py and relay/test_relay_endings.py.
"""

import hashlib
import itertools
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from harness.build import tool
from harness.control import Control
from harness.kernel import kernel_has_tls
from harness.process import assert_idle
from harness.relay import Mode, listener_conf
from harness.strace import Trace
from harness.streams import (
    EOF, KIB, MIB, assert_same, background, expect_end, payload, read_exactly, read_to_end,
    send_and_finish, transfer)
from harness.tls import RECORD, VERSIONS, TlsMode, TlsPeer, TlsRelays, client_context

pytestmark = [pytest.mark.vm, pytest.mark.ktls]

BULK = MIB + 1
# TCP holds a corked tail for 200 ms, and the kernel an unfinished record for ever.
STALL = 0.15


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def one_sided(kernel_tls, default_relay, authority, side, version):
    """Only the side's peer speaks TLS, so what goes towards it is spliced."""
    return TlsRelays(default_relay, authority, TlsMode(side, version, Mode("splice")))


def tls_stat():
    """The peers encrypt in memory, so only daemons count here."""
    rows = map(str.split, Path("/proc/net/tls_stat").read_text().splitlines())
    return Counter({name: int(value) for name, value in rows})


def expect_hash(peer, data):
    received, ending = read_to_end(peer)
    assert (ending, len(received)) == (EOF, len(data))
    assert hashlib.sha256(received).hexdigest() == hashlib.sha256(data).hexdigest()


def test_status_says_who_encrypts(default_relay, authority):
    proxy = TlsRelays(default_relay, authority, TlsMode("both"))()
    proxy.link().exchange()
    word, other = ("kernel", "openssl") if kernel_has_tls() else ("openssl", "kernel")
    control = Control(proxy.daemon)
    status, [connection] = control.status(), control.connections()
    assert status["tls"] == connection["client_tls"] == connection["server_tls"] == word
    assert status["listeners"][0]["tls_sessions"] == {word: 2, other: 0}


def test_bytes_towards_a_tls_peer_are_spliced(one_sided, side, version, folder):
    trace, before = Trace(folder), tls_stat()
    proxy = one_sided(prefix=trace.prefix)
    secure, plain = proxy.link().starting_with(side)
    background(send_and_finish, plain, payload(BULK))
    expect_hash(secure, payload(BULK))
    background(send_and_finish, secure, payload(BULK, seed=1))
    expect_hash(plain, payload(BULK, seed=1))
    assert proxy.daemon.close_reason() == "done"
    proxy.daemon.stop()

    growth = tls_stat() - before
    assert growth["TlsTxSw"] >= 1
    # A kernel that decrypted would fail on the peer's next key update.
    assert growth["TlsRxSw"] == 0
    # Nothing is spliced from a TLS peer, so all of these went towards it.
    assert trace.bytes_spliced() == BULK


def test_a_file_goes_by_sendfile(kernel_tls, spliced, addresses, peers, authority, folder, version):
    path, address, before = folder / "answer", addresses.new(), tls_stat()
    path.write_bytes(payload(BULK))
    daemon = spliced.start(
        listener_conf(address, f"file:{path}", listen=f"tls {authority.issue()}"),
        prefix=[*Trace(folder).prefix, "-etrace=sendfile"])
    for window in (None, 4 * KIB):
        raw = peers.connect(address, window=window)
        with TlsPeer(raw, client_context(authority, version=version)) as client:
            expect_hash(client, payload(BULK))
    daemon.wait_for_baseline()
    daemon.stop()
    assert (tls_stat() - before)["TlsTxSw"] >= 2
    assert sum(call.result for call in Trace(folder).calls()
               if call.name == "sendfile" and call.on_tcp()) == 2 * BULK


@pytest.mark.parametrize("version, cipher, how", [
    ("1.3", "AES128", "splice"), ("1.2", "AES256", "copy"), ("1.2", "CHACHA20", "splice")])
def test_a_tiny_window_gets_the_whole_tail_before_close_notify(kernel_tls, default_relay, namespace,
                                                               authority, version, cipher, how):
    """Records wait in the kernel for a small send buffer, and the daemon outruns their sender."""
    hurry = [tool("chrt"), "--fifo", "1"]
    if subprocess.run([*hurry, "true"], capture_output=True).returncode != 0:
        hurry = []
    namespace.run("sh", "-c", "echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_wmem")
    proxy = TlsRelays(default_relay, authority, TlsMode("client", version, Mode(how)))(
        window=4 * KIB, peers=namespace.peers, prefix=[*namespace.prefix, *hurry])
    proxy.client_tls.set_ciphers(f"ECDHE+{cipher}")
    for has_finished, size in zip(itertools.cycle([False, True]), (24_000, 32_768, 40_000, 66_000)):
        client, server = proxy.link()
        if has_finished:
            client.shutdown(socket.SHUT_WR)
            expect_end(server, EOF)
        background(send_and_finish, server, payload(size))
        assert_idle(proxy.daemon.pid, 0.05)
        expect_end(client, EOF, payload(size))
        expect_end(client.raw, EOF)


def test_a_slow_peer_gets_a_long_stream_whole(one_sided, side):
    secure, plain = one_sided(window=4 * KIB).link().starting_with(side)
    background(send_and_finish, plain, payload(BULK))
    expect_hash(secure, payload(BULK))
    expect_end(secure.raw, EOF)


def longest_pause(sender, receiver, data):
    background(sender.sendall, data)
    received, longest = bytearray(), 0
    while len(received) < len(data):
        start = time.monotonic()
        received += read_exactly(receiver, min(RECORD, len(data) - len(received)))
        longest = max(longest, time.monotonic() - start)
    assert_same(received, data)
    return longest


def test_no_tail_stalls(one_sided, side):
    secure, plain = one_sided(top="pipe-size 128k").link().starting_with(side)
    edges = (4 * KIB, RECORD, 64 * KIB, 128 * KIB)
    for size in [1, *(edge + step for edge in edges for step in (-1, 0, 1)), 1]:
        # A busy machine delays some rounds, but a stall recurs.
        assert any(all(longest_pause(plain, secure, payload(size)) < STALL for _ in range(2))
                   for _ in range(30)), f"messages of {size} bytes stall"
        transfer(secure, plain, payload(size))


def test_a_mirror_sees_the_plain_text_of_a_spliced_stream(one_sided, side, folder):
    proxy = one_sided(f"mirror file {folder}/capture format=raw")
    secure, plain = proxy.link().starting_with(side)
    sent = [payload(200_000, seed) for seed in (1, 2)]
    for sender, receiver, data in [(plain, secure, sent[0]), (secure, plain, sent[1])]:
        background(send_and_finish, sender, data)
        expect_end(receiver, EOF, data)
    proxy.daemon.stop()
    assert_same((folder / "capture").read_bytes(), b"".join(sent))


def converse_with_key_updates(type_line, output, confirmation, plain):
    """Python cannot update a key, but openssl can: `k` updates its own, and `K` also asks for
    ours."""
    plain.sendall(b"hello\n")
    output.wait_for("hello")
    for count, letter in enumerate("kKKkK", 1):
        type_line(letter)
        output.wait_for(confirmation, count)
        type_line("a question")
        assert read_exactly(plain, 11) == b"a question\n"
        plain.sendall(f"answer {count}\n".encode())
        output.wait_for(f"answer {count}")
    plain.shutdown(socket.SHUT_WR)
    expect_end(plain, EOF)


def test_a_client_may_update_its_key(kernel_tls, default_relay, authority, openssl):
    proxy = default_relay(f"relay splice\ntls {authority.issue()}")
    client = openssl("s_client", "-tls1_3", "-brief", "-connect", proxy.address)
    converse_with_key_updates(*client, "KEYUPDATE", proxy.server.accept())


def test_a_server_may_update_its_key(kernel_tls, spliced, addresses, peers, authority, openssl):
    identity, bind, to = authority.issue(), addresses.new(), addresses.new()
    top = f"upstream secure {{\nserver {to}\ntls ca={authority.path} name=localhost\n}}"
    spliced.start(listener_conf(bind, "secure", listen="relay splice", top=top))
    type_line, output = openssl("s_server", "-tls1_3", "-accept", to, "-cert", identity.cert,
                                "-key", identity.key)
    output.wait_for("ACCEPT")
    converse_with_key_updates(type_line, output, "SSL_do_handshake -> 1", peers.connect(bind))
