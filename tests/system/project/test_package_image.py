"""The container image: built from the build under test, unpacked by umoci, and run by runc."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.build import BUILD, SOURCE, sanitized, tool
from harness.daemon import READY
from harness.log import Log
from harness.services import attempt, run
from harness.streams import transfer
from harness.wait import MAX_WAIT, wait_until

FRONT, METRICS = "127.0.0.1:8080", "127.0.0.1:9310"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A folder with the archive `image.tar`, and the runtime bundle `bundle` made from it."""
    if sanitized() or os.geteuid() != 0:
        pytest.skip("needs root, and a build without sanitizers")
    folder = tmp_path_factory.mktemp("image")
    run("env", f"SPLICED_BUILD={BUILD}", "SPLICED_INSTALL=no", SOURCE / "run", "image",
        folder / "image.tar")
    run(tool("skopeo"), "copy", f"oci-archive:{folder}/image.tar", f"oci:{folder}/layout:test")
    run(tool("umoci"), "unpack", f"--image={folder}/layout:test", folder / "bundle")
    return folder


class Container:
    """Runs with the image's settings, in the test's network namespace. It has no capabilities, and
    can write only in /dev/shm."""

    def __init__(self, image, folder, namespace, arguments, mounts):
        spec = json.loads((image / "bundle/config.json").read_text())
        spec["root"] = {"path": str(image / "bundle/rootfs"), "readonly": True}
        spec["process"] |= {"terminal": False, "capabilities": {},
                            "args": spec["process"]["args"] + arguments}
        spec["mounts"] = [mount for mount in spec["mounts"]
                          if mount["destination"] in ("/proc", "/dev", "/dev/pts", "/dev/shm")]
        spec["mounts"] += [{"destination": path, "source": str(source), "options": ["bind", "ro"],
                            "type": "bind"} for path, source in mounts.items()]
        spec["linux"] = {"namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts")]}
        (folder / "config.json").write_text(json.dumps(spec))
        self._runc = [*namespace.prefix, tool("runc"), f"--root={folder}/runc"]
        self._name = f"spliced-test-{os.getpid()}"  # also names its cgroup
        self.process = subprocess.Popen([*self._runc, "run", f"--bundle={folder}", self._name],
                                        stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                        stderr=subprocess.PIPE)
        self.log = Log(self.process.stderr)

    def runc(self, command, *arguments):
        return run(*self._runc, command, self._name, *arguments)

    def close(self):
        attempt(*self._runc, "delete", "--force", self._name)
        self.process.wait(MAX_WAIT)


@pytest.fixture
def start(image, folder, namespace):
    with contextlib.ExitStack() as stack:
        def start_container(arguments, mounts):
            container = Container(image, folder, namespace, arguments, mounts)
            stack.callback(container.close)
            container.log.wait_for(READY)
            return container
        yield start_container


def health(namespace):
    client = namespace.peers.connect(METRICS)
    client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    return int(client.makefile("rb").readline().split()[1])


def test_the_image_has_only_the_programs_and_agrees_with_the_containerfile(image):
    settings = json.loads(run(tool("skopeo"), "inspect", "--config",
                              f"docker-archive:{image}/image.tar"))["config"]
    assert (SOURCE / "Containerfile").read_text().splitlines()[-3:] == [
        f"USER {settings['User']}", f"ENV {' '.join(settings['Env'])}",
        f"ENTRYPOINT {json.dumps(settings['Entrypoint'])}"]
    root = image / "bundle/rootfs"
    assert sorted(path.name for path in root.glob("**/*bin/*")) == ["splicectl", "spliced"]
    for package in "spliced", "libc6", "libev4", "ca-certificates":
        assert (root / f"usr/share/doc/{package}/copyright").stat().st_size
    assert (root / "usr/share/common-licenses/LGPL-2.1").exists()
    assert (root / "usr/lib/ssl/cert.pem").read_text().count("BEGIN CERTIFICATE") > 100


def test_the_programs_need_no_file_from_outside_the_image(image, namespace, name_server):
    """ldd does not show what a library loads later, as the C library may to resolve a name."""
    root = image / "bundle/rootfs"
    process = json.loads((image / "bundle/config.json").read_text())["process"]
    (root / "dev/shm").mkdir()
    (root / "dev/shm").chmod(0o1777)
    inside = [*namespace.prefix, "env", "-i", *process["env"], tool("chroot"),
              "--userspec={uid}:{gid}".format(**process["user"]), root]
    name_server.records |= {"front.test": ["127.0.0.1"], "a.test": ["127.0.0.1"]}
    namespace.peers.named_server("a", "127.0.0.1:8001")
    with subprocess.Popen([*inside, *process["args"], "--listen", "front.test:8080", "--to",
                           "a.test:8001", "--metrics", METRICS], stdin=subprocess.DEVNULL,
                          stderr=subprocess.PIPE) as daemon:
        log = Log(daemon.stderr)
        try:
            log.wait_for(READY)
            wait_until(lambda: namespace.peers.connect(FRONT).recv(1) == b"a", "the named server")
            assert health(namespace) == 200
            assert "a.test" in run(*inside, "splicectl", "status")
        finally:
            daemon.kill()
            log.wait_for_end()
    assert not log.find(r"^\S+ (error|warn\w*): "), log


def check_flags(start, folder, namespace, name_server):
    """Listeners' names are resolved by the C library, and servers' names by c-ares."""
    name_server.records |= {"front.test": ["127.0.0.1"], "a.test": ["127.0.0.1"]}
    namespace.peers.named_server("a", "127.0.0.1:8001")
    namespace.peers.named_server("b", "127.0.0.1:8002")
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    container = start(["--listen", "front.test:8080", "--to", "a.test:8001,127.0.0.1:8002",
                       "--metrics", METRICS], {"/etc/resolv.conf": folder / "resolv.conf"})
    wait_until(lambda: namespace.peers.connect(FRONT).recv(1) == b"a", "the named server")
    assert {namespace.peers.connect(FRONT).recv(1) for _ in range(4)} == {b"a", b"b"}
    assert health(namespace) == 200
    process = Path(f"/proc/{json.loads(container.runc('state'))['pid']}")
    status = (process / "status").read_text()
    assert re.search(r"^Uid:\t65532\t", status, re.M)
    assert re.search(r"^NSpid:.*\t1$", status, re.M)
    assert re.search(r"^\S+ / \S+ ro,", (process / "mounts").read_text(), re.M)
    assert "a.test" in container.runc("exec", "splicectl", "status")
    assert not container.log.find(r"^\S+ (error|warn\w*): ")
    container.close()


def check_conf(start, folder, namespace):
    back = namespace.peers.listen("127.0.0.1:8000")
    (folder / "conf").mkdir()
    conf = folder / "conf/spliced.conf"
    conf.write_text(f"listen a {{\nbind {FRONT}\nto {back.address}\n}}\n")
    container = start([], {"/etc/spliced": conf.parent})
    client, server = namespace.peers.connect(FRONT), back.accept()
    conf.write_text(f"metrics {METRICS}\n{conf.read_text()}")
    container.runc("exec", "splicectl", "reload")
    assert health(namespace) == 200

    container.runc("kill", "TERM")
    wait_until(lambda: health(namespace) == 503, "the shutdown to begin")
    transfer(client, server, b"still open")
    client.close()
    server.close()
    assert container.process.wait(MAX_WAIT) == 0


def test_runc_runs_the_image(start, folder, namespace, name_server):
    check_flags(start, folder, namespace, name_server)
    check_conf(start, folder, namespace)
