"""A name server whose answers a test chooses."""

import collections
import contextlib
import socket
import struct
import threading

TYPE_A = 1
TYPE_CNAME = 5
TYPE_AAAA = 28
TYPE_SRV = 33
NO_SUCH_NAME = 3
RESPONSE_CODES = {"servfail": 2, "nxdomain": NO_SUCH_NAME, "refused": 5}


def encode_name(name: str) -> bytes:
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def encode_record(owner: bytes, kind: int, ttl: int, data: bytes) -> bytes:
    return owner + struct.pack("!HHIH", kind, 1, ttl, len(data)) + data


class NameServer:
    """Answers while `answering` is set.

    records   maps a name to its IP addresses
    services  maps a name to its SRV targets, each a host and a port
    aliases   maps a name to the target and TTL of its CNAME record; if `is_recursive` is set,
              the answer includes the target's records
    faults    maps a name and a type to a key of RESPONSE_CODES, "silent" or "malformed"
    delays    maps a name and a type to seconds
    """

    def __init__(self, bound: socket.socket) -> None:
        self.records: dict[str, list[str]] = {}
        self.services: dict[str, list[tuple[str, int]]] = {}
        self.aliases: dict[str, tuple[str, int]] = {}
        self.is_recursive = True
        self.faults: dict[tuple[str, int], str] = {}
        self.delays: dict[tuple[str, int], float] = {}
        self.ttl = 1
        self.counts: collections.Counter[tuple[str, int]] = collections.Counter()
        self.questions: list[str] = []
        self.answering = threading.Event()
        self.answering.set()
        self._socket = bound
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while (request := self._socket.recvfrom(4096))[0]:
                self._reply(*request)

    def _send(self, message: bytes, client: tuple[str, int]) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendto(message, client)

    def _reply(self, query: bytes, client: tuple[str, int]) -> None:
        labels, offset = [], 12
        while length := query[offset]:
            labels.append(query[offset + 1:offset + 1 + length].decode().lower())
            offset += 1 + length
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, offset + 1)
        self.questions.append(name)
        self.counts[name, kind] += 1
        self.answering.wait()

        code, answers = self._resolve(name, kind)
        fault = self.faults.get((name, kind))
        if fault == "silent":
            return
        if fault == "malformed":
            code, answers = 0, [encode_record(encode_name(name), kind, 1, b"\1")]
        elif fault:
            code, answers = RESPONSE_CODES[fault], []
        header = query[:2] + struct.pack("!5H", 0x8180 | code, 1, len(answers), 0, 0)
        message = header + query[12:offset + 5] + b"".join(answers)
        if delay := self.delays.get((name, kind)):
            threading.Timer(delay, self._send, [message, client]).start()
        else:
            self._send(message, client)

    def _resolve(self, name: str, kind: int) -> tuple[int, list[bytes]]:
        # This points back to the name in the question.
        owner = b"\xc0\x0c"
        answers, seen = [], set()
        while name in self.aliases:
            seen.add(name)
            name, ttl = self.aliases[name]
            answers.append(encode_record(owner, TYPE_CNAME, ttl, encode_name(name)))
            owner = encode_name(name)
            if name in seen or not self.is_recursive:
                return 0, answers
        answers += [encode_record(owner, kind, self.ttl, data) for data in self._data(name, kind)]
        return 0 if name in self.records or name in self.services else NO_SUCH_NAME, answers

    def _data(self, name: str, kind: int) -> list[bytes]:
        if kind == TYPE_SRV:
            return [struct.pack("!HHH", 0, 1, port) + encode_name(host)
                    for host, port in self.services.get(name, [])]
        return [socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
                for address in self.records.get(name, [])
                if kind == (TYPE_AAAA if ":" in address else TYPE_A)]

    def close(self) -> None:
        self.answering.set()
        # This fails on an unconnected socket, but still wakes the thread.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
