"""All pipes share the user's quota, and the relay's pipes have priority."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import build, process
from harness.streams import KIB, MIB, background, payload, transfer
from harness.wait import wait_until

QUOTA = int(Path("/proc/sys/fs/pipe-user-pages-soft").read_text()) * os.sysconf("SC_PAGESIZE")
USER = "nobody" if os.geteuid() == 0 else None

pytestmark = pytest.mark.skipif(not 0 < QUOTA <= 256 * MIB, reason="no quota that a test can reach")


def pipe_memory(daemon):
    return sum(process.pipe_sizes(daemon.pid).values())


def assert_splices(site, client):
    before = site.total("bytes_total", path="splice"), site.total("copy_fallbacks_total")
    transfer(client, client, payload(4 * MIB))
    assert site.total("bytes_total", path="splice") >= before[0] + 4 * MIB
    assert site.total("copy_fallbacks_total") == before[1]


def test_idle_mirrors_leave_the_quota_alone(pipe_quota, site, folder, addresses):
    mirrors = "\n".join(f"mirror file {folder}/{number} format=raw"
                        for number in range(QUOTA // (8 * MIB) + 2))
    mirrored = addresses.new()
    site.start(site.conf(f"listen mirrored {{ bind {mirrored}; to {site.server}\n{mirrors} }}",
                         workers=8), user=USER)
    assert_splices(site, site.connect())
    client = site.connect(mirrored)
    transfer(client, client, payload(MIB))
    wait_until(lambda: pipe_memory(site.daemon) < 3 * MIB, "the pipes to shrink again")


def test_stalled_mirrors_get_only_their_part(pipe_quota, site, folder, addresses):
    fifos = [folder / str(number) for number in range(QUOTA // (2 * MIB))]
    mirrors = "\n".join(f"mirror pipe {fifo} buffer=64k" for fifo in fifos)
    mirrored = addresses.new()
    site.start(site.conf(f"listen mirrored {{ bind {mirrored}; to {site.server}\n{mirrors} }}",
                         workers=1), user=USER)
    readers = [os.open(fifo, os.O_RDONLY | os.O_NONBLOCK) for fifo in fifos]
    try:
        site.daemon.log.wait_for("a reader has joined", len(fifos))
        client = site.connect(mirrored)
        transfer(client, client, payload(2 * MIB))
        assert pipe_memory(site.daemon) < QUOTA / 2
        assert_splices(site, site.connect())
    finally:
        for reader in readers:
            os.close(reader)


def test_root_of_a_user_namespace_keeps_to_the_quota(site):
    prefix = [build.tool("unshare"), "--map-root-user"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a user namespace")
    site.start(site.conf("pipe-size 1g"), prefix=prefix)
    size = site.total("pipe_size_bytes")
    assert size == int(Path("/proc/sys/fs/pipe-max-size").read_text())
    assert site.total("pipes_limit") * size <= QUOTA * 3 / 4


def test_stalled_streams_cost_another_listener_only_the_splice(pipe_quota, site, peers, addresses):
    stalled, deaf = addresses.new(), peers.listen(addresses.new("abstract"))
    site.start(site.conf(f"listen stalled {{ bind {stalled}; to {deaf.address} }}"),
               descriptor_limit=512)
    for _ in range(60):
        background(peers.connect(stalled).sendall, payload(MIB))
    wait_until(lambda: site.total("copy_fallbacks_total"), "the pipes to run out")
    for size in 4 * KIB, 8 * MIB:
        client = site.connect()
        transfer(client, client, payload(size))
