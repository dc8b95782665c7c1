"""A DNS zone served by dnsmasq, and a daemon that finds its servers there."""

import collections

from .build import tool
from .control import Control
from .wait import wait_until

FRONT = "127.0.0.1:80"
SERVICE = "_app._tcp.test"
ONE, TWO, THREE = (f"127.0.0.{n}:81" for n in (11, 12, 13))


def host(name, *ips):
    return [f"host-record={name},{ip}" for ip in ips]


def srv(port, priority=0, weight=1, target="a.test"):
    return f"srv-host={SERVICE},{target},{port},{priority},{weight}"


A_IS_ONE = host("a.test", "127.0.0.11")
A_IS_TWO = host("a.test", "127.0.0.12")


class Zone:
    """The domain `test`, and a daemon that looks its servers up there."""

    def __init__(self, namespace, services, launcher):
        self.namespace, self.services, self.launcher = namespace, services, launcher
        self.peers = namespace.peers
        self.name_servers = {}
        namespace.replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch test\n")
        namespace.replace_file("/etc/hosts", "127.0.0.1 localhost\n")

    def publish(self, *records, port=53, ttl=1):
        """Restarts dnsmasq, which reads records only when it starts."""
        if port in self.name_servers:
            self.name_servers[port].kill()
        lines = ["no-resolv", "no-hosts", "local=/#/", f"local-ttl={ttl}", f"port={port}",
                 "log-queries", "log-facility=-", *records]
        self.name_servers[port] = dnsmasq = self.services.start(
            [*self.namespace.prefix, tool("dnsmasq"), "-k", "--user=", "--group=", "--pid-file=",
             "--conf-file=/dev/null", *(f"--{line}" for line in lines)])
        dnsmasq.log.wait_for("started")
        return dnsmasq

    @staticmethod
    def conf(upstream, top=""):
        return f"workers 1\n{top}\nlisten l {{ bind {FRONT}; to u }}\nupstream u {{ {upstream} }}\n"

    def start(self, *parts):
        self.daemon = self.launcher.start(self.conf(*parts), prefix=self.namespace.prefix)

    def reload(self, *parts):
        self.daemon.conf_path.write_text(self.conf(*parts))
        Control(self.daemon).reload()

    def servers(self, key="state"):
        upstream = Control(self.daemon).ask({"command": "status"})["upstreams"][0]
        return {server["address"]: server[key] for server in upstream["servers"]}

    def wait_for(self, expected, key="state"):
        wait_until(lambda: self.servers(key) == expected,
                   lambda: f"{expected}, not {self.servers(key)}")

    def wait_up(self, *addresses):
        self.wait_for(dict.fromkeys(addresses, "up"))

    def serve(self, *addresses):
        return [self.peers.named_server(address, address) for address in addresses]

    def visits(self, count):
        return collections.Counter(self.peers.outcome(FRONT)[0].decode() for _ in range(count))
