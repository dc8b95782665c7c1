"""The checks of UDP at a quiet point: sessions, lost datagrams and pooled sockets."""

import collections
import contextlib
import os
from pathlib import Path

from harness.addresses import port_of
from datagrams import LARGEST_BURST
from layout import DATAGRAM_ROUTES, UPSTREAMS
from session import CLIENT, SERVER

MAX_SPARE_SOCKETS = 256  # for each worker, as in src/proxy/limits/capacity.c


class DatagramAudit:
    def __init__(self, state):
        self.state = state
        # By listener, for the flows that are closed.
        self._lost, self._lost_late = collections.Counter(), collections.Counter()
        self._one_way_ports = [port_of(state.layout.servers[server]) for route in DATAGRAM_ROUTES
                               if route.mode == "one-way"
                               for server in UPSTREAMS[route.upstream].servers]

    def session_count(self):
        return sum(flow.route.is_lasting for flow in self.state.flows.values())

    def pooled_sockets(self, descriptors, workers):
        """The sockets that the daemon may keep without a session. Any excess is left out."""
        pid = self.state.daemon.pid
        rows = map(str.split, Path(f"/proc/{pid}/net/udp").read_text().splitlines()[1:])
        peer_ports = {f"socket:[{row[9]}]": int(row[2].partition(":")[2], 16) for row in rows}
        one_way = [name for name in descriptors.values()
                   if peer_ports.get(name) in self._one_way_ports]
        spares = []  # they have no port, so the kernel does not list them
        for number, name in descriptors.items():
            with contextlib.suppress(OSError):
                protocol = os.getxattr(f"/proc/{pid}/fd/{number}", "system.sockprotoname")
                if protocol == b"UDP\0" and name not in peer_ports:
                    spares.append(name)
        return {*one_way[:workers * len(self._one_way_ports)],
                *spares[:workers * MAX_SPARE_SOCKETS]}

    @staticmethod
    def _losses(flow):
        """How many are lost, and how many more were answers that may have come too late."""
        late = len(flow.missing[SERVER] & flow.late)
        return len(flow.missing[CLIENT]) + len(flow.missing[SERVER]) - late, late

    def _route_problem(self, route, listener):
        name = route.listener
        flows = [flow for flow in self.state.flows.values() if flow.route is route]
        expected = len(flows) if route.is_lasting else 0
        if listener["connections"] != expected:
            return f"{name} has {listener['connections']} sessions, not {expected}"
        if route.far or route.faulty:
            return None
        drops = {reason: count for reason, count in listener["dropped_datagrams"].items() if count}
        excused = {"receive-buffer-full"}
        unread = 0
        if self.state.stats["injected: exhaust ports"]:
            excused.add("no-resources")
            # A session that gives up its port never gets the answers to its first datagrams.
            unread = listener["closed"]["crowded-out"] * (
                1 if route.mode == "request" else LARGEST_BURST)
        if drops.keys() - excused:
            return f"no fault explains the drops of {name}: {drops}"
        lost = self._lost[name] + sum(self._losses(flow)[0] for flow in flows)
        late = self._lost_late[name] + sum(self._losses(flow)[1] for flow in flows)
        if not lost - unread <= sum(drops.values()) <= lost + late:
            return f"{name} has lost {lost} datagrams and {late} late answers, but counted {drops}"

    def problem(self, status):
        listeners = {each["name"]: each for each in status["listeners"]}
        return next(filter(None, (self._route_problem(route, listeners[route.listener])
                                  for route in DATAGRAM_ROUTES)), None)

    def close_flows(self):
        """Call this once there is no problem, when nothing more can arrive."""
        for flow in list(self.state.flows.values()):
            if flow.route.is_lasting and not self.state.is_over:
                continue
            lost, late = self._losses(flow)
            self._lost[flow.route.listener] += lost
            self._lost_late[flow.route.listener] += late
            where = ("across the veth" if flow.route.far else
                     "with faulty servers" if flow.route.faulty else "and counted, or late")
            self.state.stats[f"datagrams lost {where}"] += lost + late
            self.state.stats["UDP flows"] += 1
            flow.close()
