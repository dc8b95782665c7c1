"""The flags for containers, and the Kubernetes example. test_package_image.py runs the image."""

import re
import shutil

import pytest

from harness.build import SOURCE
from harness.conf import run
from harness.control import Control
from harness.streams import transfer
from harness.wait import wait_until

FLAGS = ["--listen", ":1", "--to", "a:1"]


def test_flags_take_a_list_of_servers_and_a_metrics_address():
    printed = run("-T", *FLAGS, "--to", "b:2,[::1]:3,unix:/c,d", "--metrics", ":9").stdout
    assert re.findall(r'^ *server "?([^\s"]+)', printed, re.M) == [
        "a:1", "b:2", "[::1]:3", "unix:/c,d"]
    assert re.search(r"^metrics \*?:9$", printed, re.M)


@pytest.mark.parametrize("arguments, message", [
    ([*FLAGS, "--to", "b:2,"], "--to: "),
    ([*FLAGS, "--metrics", ":2", "--metrics", ":3"], "--metrics may be given once"),
    (["-c", "a.conf", "--metrics", ":2"], "in a conf, write `metrics ADDR`"),
    ([*FLAGS, "--watch"], "--watch needs a conf file"),
    (["-c", "/dev/null", "--watch"], "not a pipe")])
def test_misused_flags_are_explained(arguments, message):
    done = run("-t", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_the_kubernetes_example_agrees_with_its_conf(conf):
    yaml = pytest.importorskip("yaml")
    config_map, deployment, _ = yaml.safe_load_all(
        (SOURCE / "conf/kubernetes/spliced.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [(name, text)] = config_map["data"].items()
    assert container["args"] == [
        "--watch", "-c", f"{container['volumeMounts'][0]['mountPath']}/{name}"]
    assert container["image"].endswith(":" + run("-V").stdout.split()[1])
    done = run("-t", "--watch", "-c", conf.write(name, text))
    assert (done.returncode, done.stderr) == (0, "")
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert f"metrics *:{ports[container['readinessProbe']['httpGet']['port']]}\n" in text
    assert f"bind *:{ports['app']}\n" in text
    delay, timeout = map(int, re.findall(r"^drain-\w+ (\d+)s", text, re.M))
    assert delay + timeout < pod["terminationGracePeriodSeconds"]


def publish(volume, text):
    """Updates a volume as the kubelet does: only the link `..data` is replaced."""
    old = list(volume.glob("..version*"))
    new = volume / f"..version{hash(text)}"
    new.mkdir(parents=True)
    (new / "spliced.conf").write_text(text)
    (volume / "..data_tmp").symlink_to(new.name)
    (volume / "..data_tmp").rename(volume / "..data")
    for folder in old:
        shutil.rmtree(folder)


def test_watch_follows_a_config_map_and_keeps_connections(spliced, folder, addresses, peers):
    front, old, new = addresses.new(), peers.listen(), peers.named_server("new")
    volume = folder / "volume"
    publish(volume, f"listen a {{\nbind {front}\nto {old.address}\n}}\n")
    (volume / "spliced.conf").symlink_to("..data/spliced.conf")
    daemon = spliced.start(args=["--watch", "-c", volume / "spliced.conf"], errors=["mistake"])
    client, server = peers.connect(front), old.accept()

    publish(volume, "mistake\n")
    daemon.log.wait_for("error: .*mistake")
    publish(volume, f"listen a {{\nbind {front}\nto {new.address}\n}}\n")
    wait_until(lambda: Control(daemon).status()["reloads"]["succeeded"], "the reload")
    assert peers.connect(front).recv(3) == b"new"
    transfer(client, server, b"still open")
    assert len(daemon.log.find("the conf file has changed")) == 2
