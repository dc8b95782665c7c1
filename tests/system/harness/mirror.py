"""Steps that the tests of mirrors share."""

import os
import select
import socket

from .control import Control
from .relay import SIDES
from .streams import EOF, background, expect_end, transfer
from .wait import MAX_WAIT, wait_until

TOTAL = r"warn: mirror .* dropped (\d+) bytes in all, and wrote (\d+)"


def finish(link):
    for side in SIDES:
        sender, receiver = link.starting_with(side)
        sender.shutdown(socket.SHUT_WR)
        expect_end(receiver, EOF)


def open_fifo(path):
    """Opens the FIFO for reading, and waits for the capture's header."""
    reader = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
    assert select.select([reader], [], [], MAX_WAIT)[0], "no header came"
    os.set_blocking(reader.fileno(), True)
    return reader


def read_until_exit(reader, relay, link, path):
    with reader:
        reading = background(reader.read)
        link.close()
        relay.daemon.stop()
        copy = path.with_suffix(".read")
        copy.write_bytes(reading.result(MAX_WAIT))
    return copy


def upload(link, data):
    transfer(link.client, link.server, data)


def captures(path):
    """The rotated files and the current one, oldest first."""
    return [*sorted(path.parent.glob(f"{path.name}.0*")), path]


def wait_for_mirrors(daemon):
    control = Control(daemon)

    def have_caught_up():
        status = control.ask({"command": "status"})
        return all(mirror["bytes"] + mirror["dropped_bytes"] == sum(status["bytes"].values())
                   for mirror in status["mirrors"])

    wait_until(have_caught_up, "the mirrors")
