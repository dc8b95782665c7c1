"""A name server whose answers a test chooses."""

import contextlib
import socket
import struct
import threading

TYPE_A = 1
TYPE_AAAA = 28
TYPE_SRV = 33
NO_SUCH_NAME = 3


class NameServer:
    """Answers while answering is set. Records maps a name to its IP addresses, and services maps
    one to its SRV targets, each a host and a port."""

    def __init__(self, bound: socket.socket) -> None:
        self.records: dict[str, list[str]] = {}
        self.services: dict[str, list[tuple[str, int]]] = {}
        self.ttl = 1
        self.questions: list[str] = []
        self.answering = threading.Event()
        self.answering.set()
        self._socket = bound
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while (request := self._socket.recvfrom(4096))[0]:
                self._socket.sendto(self._answer(request[0]), request[1])

    def _answer(self, query: bytes) -> bytes:
        labels, offset = [], 12
        while length := query[offset]:
            labels.append(query[offset + 1:offset + 1 + length].decode().lower())
            offset += 1 + length
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, offset + 1)
        self.questions.append(name)
        self.answering.wait()

        # 0xc00c points back to the name in the question.
        answers = [struct.pack("!HHHIH", 0xc00c, kind, 1, self.ttl, len(data)) + data
                   for data in self._data(name, kind)]
        flags = 0x8180 | (0 if name in self.records or name in self.services else NO_SUCH_NAME)
        header = query[:2] + struct.pack("!5H", flags, 1, len(answers), 0, 0)
        return header + query[12:offset + 5] + b"".join(answers)

    def _data(self, name: str, kind: int) -> list[bytes]:
        if kind == TYPE_SRV:
            return [struct.pack("!HHH", 0, 1, port)
                    + b"".join(bytes([len(label)]) + label.encode() for label in host.split("."))
                    + b"\0" for host, port in self.services.get(name, [])]
        return [socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
                for address in self.records.get(name, [])
                if kind == (TYPE_AAAA if ":" in address else TYPE_A)]

    def close(self) -> None:
        self.answering.set()
        # This fails on an unconnected socket, but still wakes the thread.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
