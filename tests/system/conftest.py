"""The fixtures of the system tests. Each is documented by its class in harness/."""

import contextlib
import gc
import os
import resource
import socket
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.addresses import Addresses, try_lock  # noqa: E402
from harness.conf import Conf  # noqa: E402
from harness.daemon import Launcher  # noqa: E402
from harness.dns import NameServer  # noqa: E402
from harness.farm import Farm  # noqa: E402
from harness.faults import Faults  # noqa: E402
from harness.kernel import require_tls  # noqa: E402
from harness.namespace import Namespace  # noqa: E402
from harness.network import Network  # noqa: E402
from harness.peers import Peers  # noqa: E402
from harness.relay import MODES, SIDES, Relays  # noqa: E402
from harness.router import Router  # noqa: E402
from harness.selection import users_of_sanitized  # noqa: E402
from harness.services import Services, openssl as run_openssl  # noqa: E402
from harness.site import Site  # noqa: E402
from harness.tap import Tap  # noqa: E402
from harness.tls import Authority, TlsMode, TlsRelays  # noqa: E402
from harness.udp import Udp  # noqa: E402
from harness.wait import wait_until  # noqa: E402
from harness.zone import Zone  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--share", nargs=2, type=int, default=(0, 1), metavar=("FIRST", "STEP"),
                     help="run every STEPth test, from number FIRST on")
    parser.addoption("--plain-only", action="store_true",
                     help="run only the tests that check less under a sanitizer")


def checks_less_if_sanitized(item):
    names = {item.originalname, item.cls and item.cls.__name__, "pytestmark", *item.fixturenames}
    return bool(names & users_of_sanitized(item.path))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("plain_only"):
        items[:] = filter(checks_less_if_sanitized, items)
    first, step = config.getoption("share")
    # Tests with a timeout of their own are the longest. They go first, so that none is left to
    # run alone at the end.
    items[:] = sorted(items[first::step], key=lambda item: not item.get_closest_marker("timeout"))


def pytest_collection_finish():
    # What exists now lasts for the whole run, so the garbage collector need not visit it again.
    gc.freeze()


def pytest_configure():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@pytest.fixture
def folder():
    """A temporary folder.

    Unlike tmp_path, it fits a unix socket's path and other users can enter.
    """
    with tempfile.TemporaryDirectory(prefix="spliced-") as path:
        os.chmod(path, 0o755)
        yield Path(path)


@pytest.fixture
def conf(folder):
    return Conf(folder)


@pytest.fixture
def addresses(folder):
    with contextlib.closing(Addresses(folder)) as made:
        yield made


@pytest.fixture
def peers(addresses):
    with contextlib.closing(Peers(addresses)) as made:
        yield made


@pytest.fixture
def services(folder, addresses):
    with contextlib.closing(Services(folder, addresses)) as made:
        yield made


@pytest.fixture
def spliced(folder, peers, services):
    """Starts daemons. Afterwards the peers are closed, and each daemon must pass Daemon.check()."""
    with contextlib.closing(Launcher(folder)) as made, contextlib.closing(peers):
        yield made


@pytest.fixture
def new_namespace(folder, addresses, spliced):
    """Makes namespaces. Their peers are closed before the daemons are checked.

    The namespaces themselves stay until after that. Their veth pairs end with them, and a daemon
    would then wait for acknowledgements that cannot come.
    """
    with contextlib.ExitStack() as peers:
        def make():
            made = Namespace(folder, addresses)
            spliced.after_checks.callback(made.close)
            peers.callback(made.peers.close)
            return made

        yield make


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def network(namespace, new_namespace, folder):
    return Network(namespace, new_namespace, folder)


@pytest.fixture
def name_server(namespace):
    """On the namespace's loopback interface, as its resolver."""
    bound = namespace.new_socket(socket.AF_INET, socket.SOCK_DGRAM)
    bound.bind(("127.0.0.1", 53))
    namespace.replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    namespace.replace_file("/etc/hosts", "127.0.0.1 localhost\n")
    with contextlib.closing(NameServer(bound)) as made:
        yield made


@pytest.fixture(params=MODES, ids=str)
def mode(request):
    return request.param


@pytest.fixture(params=SIDES)
def side(request):
    """The peer that acts. The test runs once for the client and once for the server."""
    return request.param


@pytest.fixture
def relay(request, spliced, addresses, peers, mode):
    """Starts a daemon in front of a scripted server. The test runs once in each mode."""
    if not isinstance(mode, TlsMode):
        return Relays(spliced, addresses, peers, mode)
    if request.node.get_closest_marker("ktls"):
        require_tls()
    return TlsRelays(Relays(spliced, addresses, peers), request.getfixturevalue("authority"), mode)


@pytest.fixture
def default_relay(spliced, addresses, peers):
    """Like relay, but in the default mode only."""
    return Relays(spliced, addresses, peers)


@pytest.fixture
def authority(folder):
    return Authority(folder)


@pytest.fixture
def openssl():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(run_openssl(*arguments))


@pytest.fixture
def site(spliced, addresses, peers):
    return Site(spliced, addresses, peers)


@pytest.fixture
def farm(spliced, addresses, peers):
    return Farm(spliced, addresses, peers)


@pytest.fixture
def udp(spliced, addresses, folder):
    with contextlib.closing(Udp(spliced, addresses, folder)) as made:
        yield made


@pytest.fixture
def private_udp(namespace, udp):
    """Like udp, but in the namespace."""
    udp.namespace = namespace
    return udp


@pytest.fixture
def tap(spliced):
    """Starts taps, and kills those that are left before the daemons are checked."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            contextlib.closing(Tap(*args, **options)))


@pytest.fixture
def pipe_quota():
    """Keeps tests that need large pipes apart from those that use up the user's quota of them.

    Name it before the other fixtures, so that it is held until the daemon has exited.
    """
    with wait_until(lambda: try_lock(f"pipes-{os.geteuid()}"), "the pipe quota", timeout=90):
        yield


@pytest.fixture
def faults(folder, record_property):
    return Faults(folder, record_property)


@pytest.fixture
def zone(namespace, services, spliced):
    return Zone(namespace, services, spliced)


@pytest.fixture
def router(spliced, addresses, peers):
    return Router(spliced, addresses, peers)


@pytest.fixture(params=["{folder}/notify", "@{folder}"], ids=["path", "abstract"])
def manager(request, folder):
    """The service manager's notify socket, and the environment that names it."""
    name = request.param.format(folder=folder)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as peer:
        peer.bind(name.replace("@", "\0", 1))
        peer.settimeout(20)
        yield peer, {"NOTIFY_SOCKET": name}


@pytest.fixture
def kernel_tls():
    """Skips the test if the kernel has no TLS."""
    require_tls()
