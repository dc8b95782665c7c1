"""What holds for plain streams holds with TLS towards the client, the server or both."""

import socket
import threading

import pytest

from harness.process import assert_rests
from harness.relay import Mode
from harness.streams import (
    EOF, KIB, MIB, RESET, background, expect_end, payload, send_and_finish, transfer)
from harness.tls import RECORD, TlsMode, TlsRelays

# These run again here, on this file's relay fixture.
from test_relay_endings import (  # noqa: F401
    test_a_close_towards_a_tiny_window_loses_nothing,
    test_a_reset_after_a_half_close_is_passed_on,
    test_a_reset_in_mid_stream_is_passed_on,
    test_a_reset_of_a_quiet_connection_is_passed_on,
    test_a_reset_reaches_a_sender_that_it_had_stalled,
    test_a_reset_that_the_proxy_meets_in_a_write_is_passed_on,
    test_an_answer_before_a_reset_reaches_a_slow_reader,
    test_an_answer_seconds_after_a_half_close_arrives_whole,
    test_killing_the_proxy_resets_both_peers,
    test_writing_to_a_peer_that_has_closed_ends_in_a_reset)
from test_relay_flow import (  # noqa: F401
    assert_no_stall, timed,
    test_a_stalled_direction_leaves_the_other_free,
    test_a_stalled_reader_costs_no_cpu_and_little_memory,
    test_both_directions_carry_bulk_at_once,
    test_the_server_may_speak_first)
from test_relay_property import test_streams_arrive_as_they_were_sent  # noqa: F401
from test_timeouts import (  # noqa: F401
    test_a_peer_that_never_closes_is_reaped,
    test_keepalive_finds_a_peer_that_vanished,
    test_the_half_close_timeout_spares_an_answer_and_ends_silence,
    test_the_idle_timeout_spares_one_way_traffic_and_ends_silence)

MODES = [TlsMode("client"), TlsMode("server", mode=Mode("splice")),
         TlsMode("both", "1.2", Mode(mirror=True))]


@pytest.fixture(params=MODES, ids=str)
def relay(request, default_relay, authority):
    return TlsRelays(default_relay, authority, request.param)


@pytest.fixture(params=["1.2", "1.3"])
def one_sided(request, default_relay, authority, side):
    """Only the side's peer speaks TLS, so the other shows what TCP was told."""
    return TlsRelays(default_relay, authority, TlsMode(side, request.param))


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
            assert_rests(proxy.daemon.pid, 0.05)
    expect_end(plain, EOF, b"slowly")
    plain.shutdown(socket.SHUT_WR)
    expect_end(secure, EOF)
