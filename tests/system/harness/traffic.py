"""Made-up captures for splicectl requests and digest, and both commands running live."""

import contextlib
import signal
import struct
import subprocess
from collections import Counter

from . import build
from .control import Control
from .daemon import SANITIZER_REPORT
from .log import Log
from .packets import ACK, LINK_RAW, SYN, TCP, ip, tcp
from .wait import MAX_WAIT


def command(*words):
    """A Redis command."""
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


class Traffic:
    """Builds a pcap file. A connection is the last byte of its client's address, and two ports."""

    def __init__(self):
        self.records = []
        self.microseconds = 0
        self.sent = Counter()

    def add(self, packet):
        self.records.append(struct.pack("<4I", *divmod(self.microseconds, 10**6), len(packet),
                                        len(packet)) + packet)

    def send(self, connection, side, data=b"", flags=ACK, is_lost=False):
        host, *ports = connection
        step, other = (1, "server") if side == "client" else (-1, "client")
        segment = tcp(self.sent[connection, side], flags, data, self.sent[connection, other],
                      tuple(ports[::step]))
        self.sent[connection, side] += len(data) + bool(flags & SYN)
        if not is_lost:
            self.add(ip(TCP, segment, hosts=(host, 200)[::step]))

    def connect(self, host=1, port=2000, server_port=999):
        connection = host, port, server_port
        self.send(connection, "client", flags=SYN)
        self.send(connection, "server", flags=SYN | ACK)
        return connection

    def ask(self, connection, request, answer=b"+OK\r\n", microseconds=100):
        self.send(connection, "client", request)
        self.microseconds += microseconds
        self.send(connection, "server", answer)

    def save(self, path):
        path.write_bytes(struct.pack("<IHH8xII", 0xa1b2c3d4, 2, 4, 262144, LINK_RAW) +
                         b"".join(self.records))
        return path


@contextlib.contextmanager
def running(daemon, *args, stdout=subprocess.PIPE):
    """Yields the logs of standard output and error. Leaving it is a Ctrl-C."""
    with subprocess.Popen([build.program("splicectl"), *args], stdin=subprocess.DEVNULL,
                          stdout=stdout, stderr=subprocess.PIPE,
                          env=Control(daemon).environment() | {"TERM": "xterm"}) as process:
        try:
            logs = process.stdout and Log(process.stdout), Log(process.stderr)
            logs[1].wait_for("tapping: ")
            yield logs
            process.send_signal(signal.SIGINT)
            assert process.wait(MAX_WAIT) == 0, logs[1].tail()
            for log in filter(None, logs):
                log.wait_for_end()
            assert not logs[1].find(SANITIZER_REPORT), logs[1].tail()
        finally:
            process.kill()
