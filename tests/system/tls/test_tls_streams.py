"""Streams with TLS towards the client, the server or both.

The tests in relay/ that have `@modes(tls=True)` run with TLS too.
"""

import socket
import threading

import pytest

from harness import kernel
from harness.latency import assert_no_stall, timed
from harness.modes import KTLS_MARKS, TLS_MODES
from harness.process import assert_idle
from harness.relay import Mode
from harness.streams import (
    EOF, KIB, MIB, RESET, background, expect_end, payload, send_and_finish, transfer)
from harness.tls import RECORD, VERSIONS, TlsMode, TlsRelays


@pytest.fixture(params=TLS_MODES, ids=str)
def relay(request, default_relay, authority):
    return TlsRelays(default_relay, authority, request.param)


@pytest.fixture(params=[*VERSIONS, *(pytest.param(version, marks=KTLS_MARKS, id=f"ktls-{version}")
                                     for version in VERSIONS)])
def one_sided(request, default_relay, authority, side):
    """Only the side's peer speaks TLS. The other peer shows how the plain TCP stream ends."""
    mode = Mode()
    if request.node.get_closest_marker("ktls"):
        kernel.require_tls()
        mode = Mode("splice")
    return TlsRelays(default_relay, authority, TlsMode(side, request.param, mode))


def test_ping_pong_never_stalls(relay):
    link = relay().link()
    for _ in range(40):
        link.exchange(1)
    for size in [1, 4 * KIB, RECORD - 1, RECORD, RECORD + 1, 64 * KIB, 256 * KIB + 1, 1]:
        assert_no_stall(link, size)


def test_a_bulk_stream_never_starves_a_ping_pong(relay):
    proxy = relay(workers=1)
    bulk, chat = proxy.link(), proxy.link()
    enough = threading.Event()

    def flood():
        while not enough.is_set():
            bulk.exchange(4 * MIB)

    flooding = background(flood)
    try:
        assert max(timed(chat.exchange) for _ in range(30)) < 2
    finally:
        enough.set()
    flooding.result()


def test_close_notify_in_one_segment_with_the_last_bytes_is_a_half_close(one_sided, side):
    proxy = one_sided()
    secure, plain = proxy.link().starting_with(side)
    secure.raw.sendall(secure.encrypt(b"question", finish=True))
    expect_end(plain, EOF, b"question")
    background(send_and_finish, plain, payload(MIB))
    expect_end(secure, EOF, payload(MIB))
    expect_end(secure.raw, EOF)
    assert proxy.daemon.close_reason() == "done"


@pytest.mark.parametrize("torn", [0, 20], ids=["between-records", "inside-a-record"])
def test_a_fin_without_close_notify_is_a_reset(one_sided, side, torn):
    proxy = one_sided()
    secure, plain = proxy.link().starting_with(side)
    send_and_finish(secure.raw, secure.encrypt(b"whole") + secure.encrypt(payload(100))[:torn])
    expect_end(plain, RESET, b"whole")
    assert proxy.daemon.close_reason() == f"{side}-reset"


def test_a_damaged_record_is_a_reset_after_the_good_ones(one_sided, side):
    secure, plain = one_sided().link().starting_with(side)
    records = bytearray(secure.encrypt(b"good") + secure.encrypt(b"damaged"))
    records[-1] ^= 1
    secure.raw.sendall(records)
    expect_end(plain, RESET, b"good")


def test_records_may_come_a_byte_at_a_time(one_sided, side):
    proxy = one_sided()
    secure, plain = proxy.link().starting_with(side)
    transfer(plain, secure, b"hello")
    records = secure.encrypt(b"slow") + secure.encrypt(b"ly", finish=True)
    for offset in range(len(records)):
        secure.raw.sendall(records[offset:offset + 1])
        if offset == 10:
            assert_idle(proxy.daemon.pid, 0.05)
    expect_end(plain, EOF, b"slowly")
    plain.shutdown(socket.SHUT_WR)
    expect_end(secure, EOF)
