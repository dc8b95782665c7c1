"""no_new_privs and the seccomp filter, as /proc and `check exec` programs see them."""

import errno
import json
import os
import platform
import pwd
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import build

# Makes system calls with invalid arguments, which do nothing even for root. Saves each errno.
PROBE = """
import ctypes, json, sys
libc = ctypes.CDLL(None, use_errno=True)
number_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
NEW_USER_AND_SHARED_FS = 0x10000200
errors = {}
for name in sys.argv[2:]:
    argument = ctypes.c_long(NEW_USER_AND_SHARED_FS if name == "clone" else -1)
    number = number_of(name.encode())
    assert number >= 0, name
    assert libc.syscall(ctypes.c_long(number), *[argument] * 6) == -1, name
    errors[name] = ctypes.get_errno()
with open(sys.argv[1], "w") as file:
    json.dump(errors, file)
"""
# For these calls, the kernel checks the arguments before the caller's privileges.
DENIED_TO_ALL = ["process_vm_readv", "process_vm_writev", "pidfd_getfd", "mount", "umount2",
                 "chroot", "unshare", "setns", "clone", "add_key", "keyctl", "clock_settime",
                 "adjtimex"]
DENIED = [*DENIED_TO_ALL, "init_module", "finit_module", "delete_module", "kexec_load", "reboot",
          "swapon", "swapoff", "fsopen", "move_mount", "pivot_root", "open_by_handle_at",
          "settimeofday", "userfaultfd", "perf_event_open", "io_uring_setup"]
ALLOWED = ["execve", "execveat", "memfd_create", "close_range", "capset", "prctl", "bpf"]

# Runs its arguments where no further filter can be loaded, as some containers do.
REFUSE_SECCOMP = """
import ctypes, os, sys
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
ALLOW, EPERM, EQUAL, PR_SET_SECCOMP = 0x7fff0000, 0x50001, 4, 22
class Comparison(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("test", ctypes.c_int), ("value", ctypes.c_uint64),
                ("unused", ctypes.c_uint64)]
rules = ctypes.c_void_p(library.seccomp_init(ALLOW))
option = ctypes.byref(Comparison(0, EQUAL, PR_SET_SECCOMP))
for name, count in (b"seccomp", 0), (b"prctl", 1):
    number = library.seccomp_syscall_resolve_name(name)
    assert library.seccomp_rule_add_array(rules, EPERM, number, count, option) == 0
assert library.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""

# Exits with the errno of unshare(-1).
I386_PROGRAM = """
.globl _start
_start: mov $310, %eax; mov $-1, %ebx; int $0x80
        neg %eax; mov %eax, %ebx; mov $1, %eax; int $0x80
"""


def status_of(task):
    return dict(re.findall(r"^(\w+):\t(.*)$", Path(task, "status").read_text(), re.M))


OURS = status_of("/proc/self")
pytestmark = pytest.mark.skipif("Seccomp_filters" not in OURS,
                                reason="the kernel does not count seccomp filters")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


@pytest.fixture(params=["as-we-are", "as-nobody", pytest.param("user-nobody", marks=needs_root)])
def start(request, site, folder):
    """Starts the site's daemon once for each way to set its user, with a check if one is given."""
    def start(top="", program=""):
        if request.param == "user-nobody":
            shutil.chown(folder, "nobody")
            top += "\nuser nobody"
        if program:
            top += (f"\nupstream checked {{ server {site.server}\n"
                    f"check exec {program} interval=1d timeout=60s }}")
        site.start(site.conf(top, to="checked" if program else ""),
                   user="nobody" if request.param == "as-nobody" else None)
        return site.daemon
    return start


def outcome(daemon):
    """Returns what the check's program did. Stops the daemon, so that another can be started."""
    said = daemon.log.wait_for(r"check exec: (.*)")[1]
    daemon.stop()
    return said


@pytest.mark.parametrize("setting", ["", "sandbox off"])
def test_every_thread_is_sandboxed_unless_that_is_off(start, site, folder, setting):
    daemon = start(f"{setting}\naccess-log {folder}/log")
    site.visit()
    threads = [status_of(task) for task in Path(f"/proc/{daemon.pid}/task").iterdir()]
    assert {thread["Name"] for thread in threads} >= {
        "spliced", "log", "access-log", "worker-0", "worker-1"}
    expected = ((OURS["NoNewPrivs"], OURS["Seccomp_filters"]) if setting
                else ("1", str(int(OURS["Seccomp_filters"]) + 1)))
    assert {(thread["NoNewPrivs"], thread["Seccomp_filters"]) for thread in threads} == {expected}
    assert not daemon.log.find("seccomp")


def test_a_daemon_without_a_conf_is_sandboxed(spliced, addresses):
    daemon = spliced.start(args=["--listen", addresses.new(), "--to", addresses.new()])
    filters = status_of(f"/proc/{daemon.pid}")["Seccomp_filters"]
    assert int(filters) == int(OURS["Seccomp_filters"]) + 1


def test_denied_calls_fail_in_a_check_and_the_others_are_untouched(start, folder):
    (folder / "probe.py").write_text(PROBE)
    # LeakSanitizer needs ptrace.
    tracing = [] if build.sanitized() else ["ptrace"]
    calls = " ".join([*DENIED, *tracing, *ALLOWED, "clone3"])

    def errors(setting):
        daemon = start(f"sandbox {setting}",
                       f"{sys.executable} -I {folder}/probe.py {folder}/{setting} {calls}")
        assert outcome(daemon) == "exit status 0"
        return json.loads((folder / setting).read_text())

    free, sandboxed = errors("off"), errors("on")
    assert sandboxed == free | dict.fromkeys(DENIED + tracing, errno.EPERM) | {
        "clone3": errno.ENOSYS}
    if OURS["Seccomp"] == "0":
        assert [name for name in DENIED_TO_ALL + tracing if free[name] == errno.EPERM] == []


def test_a_32_bit_check_runs_and_is_filtered_too(start, folder):
    if platform.machine() != "x86_64":
        pytest.skip("the program is written for x86")
    program = folder / "i386"
    subprocess.run([build.tool("cc"), "-m32", "-nostdlib", "-static", "-xassembler", "-o", program,
                    "-"], input=I386_PROGRAM, text=True, check=True)
    if subprocess.run(["sh", "-c", program], capture_output=True).returncode != errno.EINVAL:
        pytest.skip("32-bit programs cannot run here, or are filtered already")
    assert outcome(start(program=program)) == f"exit status {errno.EPERM}"


@needs_root
@pytest.mark.parametrize("setting", ["on", "off"])
def test_a_setuid_check_needs_the_sandbox_off(site, folder, setting):
    if OURS["NoNewPrivs"] == "1" or os.statvfs(folder).f_flag & os.ST_NOSUID:
        pytest.skip("setuid bits count for nothing here")
    # Only the daemon's group may run this program. It prints only its own identity.
    program = Path(shutil.copy(build.tool("id"), folder))
    nobody = pwd.getpwnam("nobody")
    os.chown(program, 0, nobody.pw_gid)
    program.chmod(0o4750)
    site.start(site.conf(f"user nobody; sandbox {setting}\nupstream checked {{\n"
                         f"server {site.server}; check exec {program} -u interval=1d }}",
                         to="checked"))
    bound = status_of(f"/proc/{site.daemon.pid}")["CapBnd"]
    assert (outcome(site.daemon), bound) == (
        ("exit status 0: 0", OURS["CapBnd"]) if setting == "off"
        else (f"exit status 0: {nobody.pw_uid}", "0" * 16))


@pytest.mark.parametrize("before, after", [("", "sandbox off"), ("sandbox off", "sandbox on")])
def test_a_change_needs_a_restart_and_a_reload_adds_no_filter(site, before, after):
    site.start(site.conf(before), errors=["reload failed"])
    filters = status_of(f"/proc/{site.daemon.pid}")["Seccomp_filters"]
    assert "a change of sandbox needs a restart" in site.try_reload(site.conf(after))["error"]
    site.reload(site.conf(before))
    assert status_of(f"/proc/{site.daemon.pid}")["Seccomp_filters"] == filters


def test_where_seccomp_is_refused_it_warns_once_and_serves(site):
    site.start(prefix=[sys.executable, "-I", "-c", REFUSE_SECCOMP])
    site.reload(site.conf())
    site.visit()
    site.daemon.stop()
    [warning] = site.daemon.log.find(r"warn\w*: .*seccomp.*")
    assert "without a system call filter" in warning[0]
