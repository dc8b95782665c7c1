"""A daemon whose routes lead to several upstreams."""

from .preread import hello, send_apart
from .streams import EOF, expect_end, read_exactly, read_to_end, send_and_finish


class Router:
    """Each upstream's server answers with its name and, at the end, all that it was sent."""

    def __init__(self, spliced, addresses, peers):
        self.spliced, self.peers, self.address = spliced, peers, addresses.new()
        self.servers = {name: peers.serve(lambda peer, name=name: self.answer(peer, name)).address
                        for name in "abcdez"}

    @staticmethod
    def answer(peer, name):
        peer.sendall(name.encode())
        peer.sendall(read_to_end(peer)[0])

    def conf(self, *lines, to="to z", top="", timeout="1h"):
        return "\n".join([f"workers 2; log-level debug; {top}", "listen main {", *lines,
                          f"bind {self.address}; {to}; handshake-timeout {timeout} }}",
                          *(f"upstream {n} {{ server {a} }}" for n, a in self.servers.items())])

    def start(self, *lines, **options):
        self.daemon = self.spliced.start(self.conf(*lines, **options))

    def reached(self, *pieces, source=None):
        """Returns the upstream reached.

        Its name must come before the client closes, and every byte must arrive.
        """
        with self.peers.connect(self.address, source=source) as client:
            send_apart(client, pieces)
            name = read_exactly(client, 1).decode()
            send_and_finish(client, b"rest")
            expect_end(client, EOF, b"".join(pieces) + b"rest")
        return name

    def by_name(self, *names):
        return "".join(self.reached(hello(name)) for name in names)
