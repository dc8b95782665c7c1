"""Logs and captures on the streams that the daemon started with, and a conf that is piped in."""

import contextlib
import os
import pty
import shutil
import signal
import socket

import pytest

from harness import build
from harness.conf import LISTENER, run
from harness.control import Control
from harness.wait import wait_until


class Output:
    """A destination for output. Only root may open it by name."""

    def __init__(self, kind, folder):
        if kind == "pipe":
            self.ours, self.theirs = os.pipe()
        elif kind == "socket":
            self.ours, self.theirs = (end.detach() for end in socket.socketpair())
        elif kind == "terminal":
            self.ours, self.theirs = pty.openpty()
        else:
            self.theirs = os.open(folder / "output", os.O_WRONLY | os.O_CREAT, 0o600)
            self.ours = os.open(folder / "output", os.O_RDONLY)
        os.set_blocking(self.ours, False)
        self.seen = b""

    def count(self, text):
        with contextlib.suppress(BlockingIOError):
            self.seen += os.read(self.ours, 1 << 20)
        return self.seen.count(text)

    def close(self):
        os.close(self.ours)
        os.close(self.theirs)


@pytest.fixture(params=["pipe", "socket", "terminal", "file"])
def output(request, folder):
    with contextlib.closing(Output(request.param, folder)) as made:
        yield made


def start_as_nobody(site, folder, top, inside="", **options):
    """Only root can change the user. For others, a socket still cannot be opened by name."""
    user = "user nobody" if os.geteuid() == 0 else ""
    site.start(site.conf(f"{user}\n{top}", inside), program=shutil.copy(build.program(), folder),
               **options)


def assert_lasts(site, output, text):
    """Each connection must write the text, also after every event that reopens files."""
    control = Control(site.daemon)

    def reopen():
        site.daemon.signal(signal.SIGUSR1)
        control.status()

    for event in control.status, control.reload, reopen, control.upgrade, reopen, control.upgrade:
        event()
        before = output.count(text)
        site.visit()
        wait_until(lambda: output.count(text) > before, f"{text} after {event.__name__}")


def test_the_access_log_may_be_dev_stdout(output, site, folder):
    start_as_nobody(site, folder, "access-log /dev/stdout", stdout=output.theirs)
    assert_lasts(site, output, b" reason=")


@pytest.mark.parametrize("output", ["socket"], indirect=True)
@pytest.mark.parametrize("path", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_the_access_log_may_be_another_descriptor(output, site, folder, path):
    (folder / "link").symlink_to("second")
    (folder / "second").symlink_to(f"/dev/fd/{output.theirs}")
    start_as_nobody(site, folder, f"access-log {folder / path.format(output.theirs)}",
                    pass_fds=[output.theirs])
    assert_lasts(site, output, b" reason=")


def test_the_access_log_may_be_dev_stderr(site, folder):
    start_as_nobody(site, folder, "access-log /dev/stderr")
    site.visit()
    site.daemon.log.wait_for(r"^time=.* reason=")


def test_a_descriptor_of_the_daemons_own_is_refused(site):
    site.start(errors=["not started with that descriptor"])
    site.connect()
    newest = max(site.daemon.descriptors())
    assert "not started with" in site.try_reload(site.conf(f"access-log /dev/fd/{newest}"))["error"]


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_a_mirror_may_be_dev_stdout(output, site, folder, kind):
    start_as_nobody(site, folder, "", f"mirror {kind} /dev/stdout format=text",
                    stdout=output.theirs)
    assert_lasts(site, output, b"ping")


def test_the_mirror_flag_may_be_dev_stdout(output, spliced, site):
    spliced.start(args=["--listen", site.address, "--to", site.server, "--mirror", "/dev/stdout"],
                  stdout=output.theirs)
    site.visit()
    wait_until(lambda: output.count(b"ping"), "the capture")


def test_a_dash_reads_the_conf_from_a_pipe_or_a_socket():
    assert "127.0.0.1:2" in run("-T", "-c", "-", input=LISTENER).stdout
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(LISTENER.encode())
        ours.shutdown(socket.SHUT_WR)
        assert "127.0.0.1:2" in run("-T", "-c", "-", stdin=theirs).stdout


@pytest.mark.parametrize("script", [
    'exec "$@" -c - < <(cat "$0")', 'exec "$@" -c <(cat "$0")',
    'mkfifo "$0.fifo"; cat "$0" > "$0.fifo" & exec "$@" -c "$0.fifo"',
], ids=["stdin", "substitution", "fifo"])
def test_a_piped_conf_is_not_read_again(spliced, site, conf, script):
    daemon = spliced.start(prefix=["bash", "-c", script, str(conf.write("piped", site.conf()))],
                           errors=["cannot be read again"])
    for command in "reload", "upgrade":
        assert "save it in a file" in Control(daemon).ask({"command": command})["error"]
        site.visit()


def test_a_file_on_standard_input_can_be_reloaded_but_not_upgraded(spliced, site, conf):
    path = conf.write("given", site.conf())
    control = Control(spliced.start(prefix=["bash", "-c", 'exec "$@" -c - < "$0"', str(path)],
                                    errors=["cannot be read again"]))
    control.reload()
    assert "save it in a file" in control.ask({"command": "upgrade"})["error"]
