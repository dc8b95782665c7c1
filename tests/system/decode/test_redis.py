"""The Redis decoder, judged by the server's own counts."""

import json
from collections import Counter

import pytest

from harness.addresses import port_of
from harness.capture_tools import splicectl
from harness.relay import listener_conf
from harness.services import run


@pytest.fixture
def site(spliced, services, addresses, folder):
    """The proxy's port, and a function that ends the capture and checks its counts."""
    server, address, path = services.redis(), addresses.new(), folder / "redis.pcapng"
    daemon = spliced.start(listener_conf(address, server.address, listen=f"mirror file {path}"))

    def finish():
        daemon.stop()
        found = list(map(json.loads, splicectl("requests", "--json", path).stdout.splitlines()))
        counted = Counter()
        stats = run("redis-cli", "-p", str(port_of(server.address)), "info", "commandstats")
        for line in stats.split()[2:]:
            name, figures = line.removeprefix("cmdstat_").split(":")
            figures = dict(pair.split("=") for pair in figures.split(","))
            counted[name.upper().replace("|", " ")] = (
                int(figures["calls"]) + int(figures["rejected_calls"]))
        assert Counter(each["shape"] for each in found) == counted
        return found
    return port_of(address), finish


def test_redis_benchmark_with_and_without_pipelines(site):
    port, finish = site
    for depth in ("1", "16"):
        run("redis-benchmark", "-p", str(port), "-n", "64", "-c", "2", "-P", depth, "-d", "900",
            "-t", "ping,set,get,incr,mset,lrange_100")
    found = finish()
    assert len(found) > 1000 and {each["outcome"] for each in found} == {"ok"}


def test_a_driver_with_passwords_transactions_and_subscriptions(site):
    redis = pytest.importorskip("redis")
    port, finish = site
    with redis.Redis("127.0.0.1", port) as client:
        client.execute_command("ACL", "SETUSER", "me", "on", ">hunter2", "+@all", "~*", "&*")
        with pytest.raises(redis.ResponseError, match="hunter2"):
            client.execute_command("ACL", "SETUSER", "me", "hunter2")
        client.connection_pool.disconnect()
    with redis.Redis("127.0.0.1", port, username="me", password="hunter2") as client:
        client.set("k", b"\r\n*1\r\n$4\r\nPING\r\n" * 5000)
        client.pipeline().get("k").lpush("k", 1).execute(raise_on_error=False)
        with client.pubsub() as listener:
            listener.subscribe("a", "b")
            assert all(listener.get_message(timeout=10) for _ in range(2))
            client.publish("a", "hello")
            listener.unsubscribe()
            assert all(listener.get_message(timeout=10) for _ in range(3))
        client.connection_pool.disconnect()
    found = finish()
    assert [(each["shape"], each["error"].split()[0]) for each in found
            if each["outcome"] != "ok"] == [("ACL SETUSER", "ERR"), ("EXEC", "WRONGTYPE")]
    assert "hunter2" not in json.dumps(found)
