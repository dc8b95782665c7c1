"""splicectl and the shells' completions, in a real terminal."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from harness import build, process
from harness.control import Control
from harness.relay import Link
from harness.streams import MIB
from harness.wait import MAX_WAIT, wait_until

COMPLETION = build.SOURCE / "conf/completion"
SHELLS = {
    "bash": (["--norc"], f". {COMPLETION}/spliced.bash; . {COMPLETION}/splicectl.bash"),
    "zsh": (["-f"], f"fpath=({COMPLETION} $fpath); autoload compinit; compinit -uD"),
}


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, folder, control, shell):
        self._tmux = [build.tool("tmux"), "-u", "-S", folder / "tmux", "-f", os.devnull]
        self._environment = control.environment() | {
            "PATH": f"{build.BUILD}:{os.environ['PATH']}", "HOME": str(folder), "NO_COLOR": "",
            "HISTFILE": ""}
        flags, setup = SHELLS[shell]
        self.tmux("new-session", "-d", "-x", 100, "-y", 30, "-c", folder, build.tool(shell), *flags)
        self.enter(f"PS1='> '; {setup}; clear; echo set$((1))up")
        self.wait_for(r"set1up\n>")

    def tmux(self, *args):
        return subprocess.run([*self._tmux, *map(str, args)], env=self._environment, check=True,
                              capture_output=True, encoding="utf-8", timeout=MAX_WAIT).stdout

    def enter(self, line):
        self.tmux("send-keys", line, "Enter")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def wait_for(self, pattern, meanwhile=lambda: None):
        def look():
            meanwhile()
            return re.search(pattern, self.screen(), re.M)
        return wait_until(look, lambda: f"{pattern!r} on this screen:\n{self.screen()}")

    def show(self, variables):
        return self.tmux("display-message", "-p", variables).strip()


@pytest.fixture
def control(folder):
    return Control(folder / "control.sock")


@pytest.fixture
def start(default_relay, control):
    return lambda: default_relay(top=f"control {control.path}")


@pytest.fixture
def terminal(request, folder, control):
    made = Terminal(folder, control, getattr(request, "param", "bash"))
    yield made
    made.tmux("kill-server")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_status_is_readable(start, terminal, no_color):
    start().link().exchange(3 * MIB)
    terminal.enter(f"clear; NO_COLOR={no_color} splicectl status")
    terminal.wait_for(r"^main .* 3\.0 MiB +3\.0 MiB")
    assert ("\x1b[" in terminal.screen("-e")) == (not no_color)


def test_top_follows_traffic_resizes_and_a_restart(start, terminal):
    relay = start()
    link = relay.link()
    terminal.enter("splicectl top -i 50ms")
    terminal.wait_for("^CLIENT")
    terminal.tmux("send-keys", "3")
    terminal.wait_for(r"^ *1 +main +%s:%d .*iB/s" % link.client.getsockname(),
                      lambda: link.exchange(100000))
    terminal.tmux("resize-window", "-x", 40, "-y", 10)
    terminal.tmux("send-keys", "2")
    terminal.wait_for(r"^SERVER .*OUT/S.$")
    relay.daemon.kill()
    terminal.wait_for("Waiting for the daemon")
    terminal.wait_for(f"pid {start().daemon.pid}"[:11])


def test_top_sorts_scrolls_filters_and_opens_rows(start, terminal, peers):
    relay = start()
    for host in range(10, 40):
        link = Link(peers.connect(relay.address, source=f"127.0.0.{host}"), relay.server.accept())
        link.exchange(host)

    def press(keys, pattern):
        terminal.tmux("send-keys", *keys.split())
        terminal.wait_for(pattern)

    terminal.enter("splicectl top -i 50ms --listener main")
    terminal.wait_for(r"^Only: listener main\nCLIENT.*\n127.0.0.39 ")
    press("s", r"^CLIENT.*\n127.0.0.10 ")
    press("End", r"^127.0.0.39 .*\n.* 30/30$")
    press("r", r"^CLIENT.*\n127.0.0.39 ")
    press("/ . 2 q BSpace Enter", r"matching \.2\nCLIENT.*\n127.0.0.29 (.*\n)+.* 1/10$")
    press("Down Enter", r"of 127.0.0.28, .*\n.*\n *19 +main +127.0.0.28:(.*\n)+.* 1/1$")
    press("Enter", r"\A.*\n(?!IN ).*\b19\b(.*\n)*.*127.0.0.28:")
    # The bytes may fill many screens, so the verdict comes before them.
    terminal.wait_for(r"^server net .*\(least .*\nverdict (.*\n)+No bytes were kept")
    press("Escape", r" 1/1$")
    press("Escape", r" 2/10$")
    press("p", "^PAUSED")


@pytest.mark.parametrize("ending", ["q", "C-c", "C-z", signal.SIGTERM], ids=str)
def test_top_restores_the_terminal_even_while_the_daemon_hangs(start, terminal, ending):
    daemon = start().daemon
    # dash, unlike an interactive bash, does not repair the modes itself.
    terminal.enter("sh -c 'trap : INT TSTP; splicectl top -i 10ms --timeout 1h; exec sleep 60'")
    terminal.wait_for("^CLIENT")
    [shell] = process.children(int(terminal.show("#{pane_pid}")))
    [top] = process.children(shell)

    def state():
        modes = subprocess.check_output(["stty", "-aF", terminal.show("#{pane_tty}")], text=True)
        return terminal.show("#{alternate_on}#{cursor_flag}"), "-echo" in modes.split()

    assert state() == ("10", True)
    with daemon.paused():
        if isinstance(ending, str):
            terminal.tmux("send-keys", ending)
        else:
            os.kill(top, ending)
        wait_until(lambda: state() == ("01", False), "the terminal to be restored")
    if ending == "C-z":
        wait_until(lambda: process.stopped(top), "top to stop")
        os.kill(top, signal.SIGCONT)
        wait_until(lambda: state() == ("10", True), "top to take the terminal again")


@pytest.mark.parametrize("terminal", SHELLS, indirect=True)
def test_completion(start, terminal, control, folder):
    server = start().server.address
    shutil.move(control.path, folder / "moved.sock")
    for typed, completed in [
        ("splicectl conn", "ections"),
        ("splicectl --json top --int", "erval"),
        ("splicectl kill --sou", "rce-port"),
        ("splicectl -s mov", "ed.sock"),
        ("splicectl -s moved.sock kill --listener ", "main"),
        ("splicectl -s moved.sock kill --listener=m", "ain"),
        ("splicectl kill -s moved.sock --upstream 1", server[1:]),
        (f"splicectl -s moved.sock connections --server {server[:-2]}", server[-2:]),
        ("splicectl server dr", "ain"),
        ("splicectl server --timeout 1s we", "ight"),
        ("splicectl -s moved.sock server drain --wait 1", f"{server[1:]}/{server}"),
        ("splicectl server drain a/b --wa", "it"),
        ("splicectl flows mov", "ed.sock"),
        ("splicectl flows --wi", "de"),
        ("splicectl extract --flow 1 mov", "ed.sock"),
        ("splicectl replay --compare mov", "ed.sock"),
        ("splicectl grep word one mov", "ed.sock"),
        ("spliced --sh", "ow-secrets"),
        ("spliced -c mov", "ed.sock"),
    ]:
        terminal.tmux("send-keys", "C-u", typed, "Tab")
        terminal.wait_for(f"^> {re.escape(typed + completed)}=?$")
