"""A file of networks or an sni-map is read and held once, however many lines name it."""

import pytest

from harness.process import anonymous_memory

LINES = 30_000


@pytest.mark.parametrize("directive, line", [
    ("deny file:{}", lambda n: f"10.{n >> 8}.{n & 255}.0/24"),
    ("route sni-map={}", lambda n: f"n{n}.test 127.0.0.1:{n % 5 + 1}")], ids=["deny", "sni-map"])
def test_twenty_listeners_hold_a_list_once(spliced, addresses, folder, directive, line):
    def memory(listeners, lines):
        (folder / "list").write_text("".join(f"{line(n)}\n" for n in range(lines)))
        return anonymous_memory(spliced.start("workers 1\n" + "".join(
            f"listen l{n} {{ bind {addresses.new()}; to 127.0.0.1:1\n"
            f"{directive.format(folder / 'list')} }}\n" for n in range(listeners))).pid)

    cost_for_one = memory(1, LINES) - memory(1, 5)
    assert memory(20, LINES) - memory(20, 5) < 3 * cost_for_one


def test_each_listener_gives_a_shared_list_its_own_meaning(site, addresses, peers, folder):
    (folder / "list").write_text("127.0.3.0/24\n")
    other = addresses.new()
    site.start(site.conf(
        f"listen other {{ bind {other}; to {site.server}; allow file:{folder}/list }}",
        f"allow 127.0.3.1; deny file:{folder}/list; allow 127.0.0.0/8"))
    for address, source, is_allowed in [
            (site.address, "127.0.3.1", True), (site.address, "127.0.3.2", False),
            (site.address, "127.0.4.1", True), (other, "127.0.3.2", True),
            (other, "127.0.4.1", False)]:
        try:
            with peers.connect(address, source=source) as client:
                client.sendall(b"x")
                assert client.recv(1) == b"x" and is_allowed
        except ConnectionError:
            assert not is_allowed


def test_routes_share_a_map_and_keep_their_order(router, folder):
    (folder / "one").write_text("*.test b\nx.test a\n")
    (folder / "two").write_text("y.test c\nother d\nlast a\n")
    router.start(f"route alpn=h2 sni-map={folder}/two", "route sni=last to=e",
                 f"route sni-map={folder}/one", f"route sni-map={folder}/two")
    assert router.by_name("x.test", "y.test", "other", "last", "none") == "abdez"
    covered = router.daemon.log.find(r"/two:(\d+):\d+: .*can never match")
    assert [match[1] for match in covered] == ["1", "3"]


def test_a_mistake_in_a_shared_list_is_reported_once(spliced, folder):
    (folder / "list").write_text("nonsense\n")
    daemon = spliced.run("".join(
        f"listen l{n} {{ bind 127.0.0.1:{n}; to 127.0.0.1:9; deny file:{folder}/list }}\n"
        for n in (1, 2)), args=["-t"], status=78)
    assert len(daemon.log.find("not an IP address")) == 1
