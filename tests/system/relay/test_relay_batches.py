"""Small messages that share a round of the loop, and answers that share a packet with the FIN."""

import random

from harness.latency import STALL, timed
from harness.streams import (
    EOF, KIB, RESET, expect_end, payload, read_exactly, reset, segments_received, send_and_finish,
    transfer, wait_until_acknowledged)


def test_messages_that_are_ready_together_each_reach_their_own_peer(default_relay):
    """There are more than one batch holds, by number and by size."""
    proxy = default_relay(workers=1)
    links = [proxy.link() for _ in range(150)]
    chance = random.Random(1)
    for sizes in [(1, 64), (2 * KIB - 1, 2 * KIB, 2 * KIB + 1)]:
        sent = []
        with proxy.daemon.paused():
            for link in links:
                for sender, receiver in chance.sample([link, link[::-1]], chance.choice([1, 1, 2])):
                    sent.append((receiver, chance.randbytes(chance.choice(sizes))))
                    sender.sendall(sent[-1][1])
        for receiver, message in sent:
            assert read_exactly(receiver, len(message)) == message


def test_a_failed_send_in_a_batch_ends_only_its_own_connection(default_relay):
    proxy = default_relay(workers=1)
    links = [proxy.link() for _ in range(9)]
    for link in links:
        link.exchange()
    with proxy.daemon.paused():
        for number, (client, server) in enumerate(links):
            client.sendall(payload(64, seed=number))
            if number % 3 == 1:
                reset(server)
            elif number % 3 == 2:
                reset(client)
    for number, (client, server) in enumerate(links):
        if number % 3 == 0:
            assert read_exactly(server, 64) == payload(64, seed=number)
            transfer(server, client, b"answer")
        elif number % 3 == 1:
            expect_end(client, RESET)
        else:
            expect_end(server, RESET, payload(64, seed=number))


def answer_and_close(proxy):
    """Returns how many packets the client got for the answer and its end."""
    client, server = proxy.link()
    transfer(client, server, b"request")
    wait_until_acknowledged(client)
    before = segments_received(client)
    with proxy.daemon.paused():
        send_and_finish(server, b"answer")
    expect_end(client, EOF, b"answer")
    return segments_received(client) - before


def test_the_answer_carries_the_fin_once_a_server_has_closed_first(default_relay):
    proxy = default_relay(workers=1)
    assert [answer_and_close(proxy) for _ in range(3)] == [2, 1, 1]


def test_an_answer_does_not_wait_for_a_fin_that_was_expected(default_relay):
    proxy = default_relay(workers=1)
    answer_and_close(proxy)
    links = [proxy.link() for _ in range(10)]
    assert min(timed(transfer, server, client, b"answer") for client, server in links) < STALL
