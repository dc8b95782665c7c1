"""Real clients and servers work through it."""

import csv
import json

import pytest

from harness import kernel
from harness.addresses import port_of
from harness.relay import listener_conf
from harness.services import run
from harness.streams import MIB, assert_same, payload


@pytest.fixture
def in_front_of(spliced, addresses, mode):
    """Starts a daemon in front of a service, and returns its port."""
    def start(service):
        address = addresses.new()
        conf = listener_conf(address, service.address, listen=mode.directives())
        kernel.require(spliced.start(conf))
        return str(port_of(address))
    return start


def test_redis_benchmark(services, in_front_of):
    redis = services.redis()
    target = ["-h", "127.0.0.1", "-p", in_front_of(redis)]
    report = run("redis-benchmark", *target, "--csv", "-c", "20", "-n", "2000", "-t", "incr")
    report += run("redis-benchmark", *target, "--csv", "-c", "4", "-n", "96", "-P", "8",
                  "-d", "100000", "-t", "set,get")
    assert {row[0] for row in csv.reader(report.splitlines())} >= {"INCR", "SET", "GET"}
    assert run("redis-cli", *target, "get", "counter:__rand_int__") == "2000\n"
    assert run("redis-cli", *target, "strlen", "key:__rand_int__") == "100000\n"


def test_curl_uploads_and_downloads_on_one_connection(services, in_front_of, folder):
    nginx = services.nginx("dav_methods PUT; client_max_body_size 0;")
    url = f"http://127.0.0.1:{in_front_of(nginx)}/file"
    (folder / "sent").write_bytes(payload(8 * MIB))
    options = ["-sSf", "--noproxy", "*", "-w", "%{http_code}:%{num_connects} ", url]
    report = run("curl", "-q", *options, "-T", folder / "sent",
                 "--next", *options, "-o", folder / "fetched")
    assert report.split() == ["201:1", "200:0"]
    assert_same((folder / "fetched").read_bytes(), payload(8 * MIB))


@pytest.mark.parametrize("direction", [[], ["--reverse"]], ids=["up", "down"])
def test_iperf3(services, addresses, in_front_of, direction):
    address = addresses.new()
    server = services.start(["iperf3", "--server", "--one-off", "--forceflush", "--bind",
                             "127.0.0.1", "--port", str(port_of(address))], address)
    server.log.wait_for("Server listening")
    report = json.loads(run("iperf3", "--client", "127.0.0.1", "--port", in_front_of(server),
                            "--bytes", "128M", "--parallel", "2", "--json", *direction))
    assert "error" not in report
    # It stops counting when the sender is done, with some bytes still on their way.
    assert report["end"]["sum_received"]["bytes"] > 32 * MIB
