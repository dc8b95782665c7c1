"""Clients that write to Redis all the time, and record each answer."""

import socket
import threading
import time

from .addresses import parse
from .streams import background
from .wait import MAX_WAIT, wait_until


def increment(address):
    """Redis's answer to one write on a new connection, or why there was none."""
    try:
        with socket.create_connection(parse(address)[1], MAX_WAIT) as client:
            client.sendall(b"INCR n\r\n")
            return client.recv(4096).decode() or "closed"
    except OSError as error:
        return repr(error)


class Load:
    """Clients that write without pause. Each record has a start, an end and an answer."""

    def __init__(self, address):
        self.records = []
        self._done = threading.Event()
        self._clients = [background(self._write, address) for _ in range(4)]

    def _write(self, address):
        while not self._done.wait(0.002):
            start, answer = time.monotonic(), increment(address)
            self.records.append((start, time.monotonic(), answer))

    def wait_for_writes(self, count):
        start = len(self.records)
        wait_until(lambda: sum(answer[0] == ":" for *_, answer in self.records[start:]) >= count,
                   lambda: f"{count} writes; the latest is {self.records[-1:]}")

    def close(self):
        self._done.set()
        for client in self._clients:
            client.result()
