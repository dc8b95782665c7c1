"""Several capture files, read as one."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.capture_tools import splicectl
from harness.mirror import captures, finish
from harness.streams import payload
from harness.wait import MAX_WAIT

SIZE = 3000
ROUNDS = 6


@pytest.fixture
def rotated(default_relay, folder):
    """Two connections, each in all of the files. Only the second has bytes in every one."""
    path = folder / "capture"
    relay = default_relay(f"mirror file {path} max-size=8k")
    links = [relay.link(), relay.link()]
    links[0].exchange(5)
    for _ in range(ROUNDS):
        links[1].exchange(SIZE)
    for link in links:
        finish(link)
    relay.daemon.stop()
    files = captures(path)
    assert len(files) >= 4
    return files


def extract(files, side, number=2, **options):
    return splicectl("extract", *files, "--id", number, "--direction", side, **options)


def test_a_connection_stays_one_flow_whatever_the_order(rotated, folder):
    packed = folder / "packed.gz"
    packed.write_bytes(gzip.compress(rotated[1].read_bytes()))
    (folder / "empty").touch()
    files = [*rotated[:1:-1], rotated[0], folder / "empty", packed, rotated[0]]
    listed = json.loads(splicectl("--json", "flows", *files).stdout)["flows"]
    assert [(flow["id"], flow["from_client"]["bytes"], flow["gaps"], flow["end"])
            for flow in listed] == [(1, 5, 0, "done"), (2, ROUNDS * SIZE, 0, "done")]
    assert extract(files, "client").stdout == payload(SIZE, seed=1) * ROUNDS
    joined = b"".join(file.read_bytes() for file in rotated)
    assert extract(["-"], "server", input=joined).stdout == payload(SIZE, seed=2) * ROUNDS


def test_a_missing_file_is_a_gap_and_mistakes_are_named(rotated):
    done = extract([rotated[0], *rotated[3:]], "client", status=1)
    missing = ROUNDS * SIZE - len(done.stdout)
    assert missing > 0 and f"{missing} bytes are missing in 1 gap".encode() in done.stderr
    assert b"no connection with the id 9" in extract(rotated, "client", 9, status=1).stderr
    assert b"must be a regular file" in splicectl("flows", "-", *rotated, status=1).stderr
    assert b"gone: No such file" in splicectl("flows", *rotated, "gone", status=1).stderr
    assert b"not both" in extract([*rotated, "--flow=0"], "client", status=2).stderr


def test_replay_takes_one_connection_from_several_files(rotated):
    def serve():
        with server.accept()[0] as link, link.makefile("rb") as stream:
            for _ in range(ROUNDS):
                assert stream.read(SIZE) == payload(SIZE, seed=1)
                link.sendall(payload(SIZE, seed=2))
            assert stream.read() == b""

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(MAX_WAIT)
        served = pool.submit(serve)
        done = splicectl("--json", "replay", *rotated[::-1], "--id", 2, "--compare", "--speed=max",
                         "--to", f"127.0.0.1:{server.getsockname()[1]}")
        served.result()
    assert [flow["sent_bytes"] for flow in json.loads(done.stdout)["flows"]] == [ROUNDS * SIZE]
