"""The alert rules and the dashboard work, as judged by promtool and a real Prometheus."""

import http.client
import json
import math
import re
import socket
from urllib.parse import urlencode

from harness import metrics
from harness.addresses import parse
from harness.build import SOURCE
from harness.services import run
from harness.wait import wait_until

RULES = SOURCE / "conf/prometheus/alerts.yml"
RULE_TESTS = RULES.with_name("alerts_test.yml")
DASHBOARD = json.loads((SOURCE / "conf/grafana/spliced.json").read_text())
QUERIES = [(panel["title"], target["expr"])
           for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


def test_each_rule_fires_only_when_it_should_and_is_in_the_manual():
    run("promtool", "test", "rules", RULE_TESTS)
    names = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    tests = RULE_TESTS.read_text()
    assert set(re.findall(r"- alertname: (\w+)", tests)) == names
    assert set(re.findall(r"alertname: (\w+), .*exp_alerts: \[\]", tests)) == names
    section = (SOURCE / "docs/operations.md").read_text().split("# Alerts\n")[1].split("\n#")[0]
    assert set(re.findall(r"`([A-Z]\w+)`", section)) == names


class Prometheus:
    def __init__(self, services, address, target):
        conf = {"global": {"scrape_interval": "200ms", "evaluation_interval": "500ms"},
                "rule_files": [str(RULES)],
                "scrape_configs": [{"job_name": "any", "static_configs": [{"targets": [target]}]}]}
        self.service = services.start(
            ["prometheus", "--config.file=conf.yml", "--storage.tsdb.path=data",
             f"--web.listen-address={address}"], address, {"conf.yml": json.dumps(conf)})

    def ask(self, path, **parameters):
        connection = http.client.HTTPConnection(self.service.address, timeout=10)
        connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
        answer = connection.getresponse()
        body = answer.read()
        connection.close()
        assert answer.status == 200, (parameters, body)
        return json.loads(body)["data"]

    def query(self, expression, **variables):
        """The labels and value of each result that is a number."""
        found = self.ask("query", query=expand(expression, **variables))["result"]
        return [(one["metric"], float(one["value"][1])) for one in found
                if math.isfinite(float(one["value"][1]))]


def expand(expression, **variables):
    values = {"instance": ".*", "listener": ".*", "upstream": ".*", "__rate_interval": "1m"}
    return re.sub(r"\$(\w+)", lambda name: (values | variables)[name[1]], expression)


def test_the_dashboard_and_the_rules_see_a_real_daemon(site, services, addresses, peers, authority):
    prometheus = Prometheus(services, addresses.new(), site.metrics)
    dead, broken, denied, secure = (addresses.new() for _ in range(4))
    primary = services.redis("--repl-diskless-sync-delay", "0").address
    follower = services.redis("--replicaof", *primary.split(":"))
    wait_until(lambda: "sync: Finished with success" in str(follower.log), "replication")
    replica = follower.address
    check = "check redis role=primary interval=200ms"
    # `dead` counts as up for the UDP listener, which has no checks. That must not hide it.
    site.start(site.conf(f"""
        upstream echo {{ server {site.server} max-connections=50 }}
        upstream db {{ server {primary}; server {replica} name=replica; {check} }}
        upstream headless {{ server {replica} name=replica; {check} }}
        upstream gone {{ server {dead} name=dead; check tcp interval=200ms }}
        listen db {{ bind {addresses.new()}; to db; fallback headless }}
        listen secure {{ bind {secure}; to gone; tls {authority.issue()} }}
        listen broken {{ bind {broken}; to {addresses.new()} }}
        listen udp {{ bind udp:{denied}; to {dead}; deny all; max-connections 9 }}
        """, "max-connections 100", to="echo"))
    sender = peers.adopt(socket.socket(type=socket.SOCK_DGRAM))
    wait_until(lambda: "Server is ready" in str(prometheus.service.log), "Prometheus", timeout=30)
    # Prometheus takes up its targets only after 5 s.
    wait_until(lambda: prometheus.query("spliced_build_info"), "a scrape", timeout=30)
    empty = list(QUERIES)

    def each_query_has_had_data():
        site.visit()
        peers.outcome(broken)
        sender.sendto(b"x", parse(denied)[1])
        empty[:] = [query for query in empty if not prometheus.query(query[1])]
        return not empty

    wait_until(each_query_has_had_data, lambda: f"data for {empty}")
    assert [title for title, query in QUERIES if prometheus.query(query, instance="other")] == []
    panels = dict(QUERIES)
    assert prometheus.query(panels["Servers down"]) == [({}, 1)]
    assert prometheus.query(panels["Servers down"], upstream="headless") == [({}, 0)]
    [(labels, seconds)] = prometheus.query(panels["Servers that are down"])
    assert labels["server"] == "dead" and 0 < seconds < 120

    source, *variables = DASHBOARD["templating"]["list"]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"] if "targets" in panel} == {
        f"${{{source['name']}}}"}
    expected = {"instance": site.metrics, "listener": "main", "upstream": "db"}
    for variable in variables:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        values = prometheus.ask(f"label/{label}/values", **{"match[]": expand(selector)})
        assert expected.pop(variable["name"]) in values
    assert not expected

    def alerts():
        """Pending ones too. Left out are those that this test's failing traffic may raise."""
        return {(labels["alertname"], labels.get("upstream"))
                for labels, _ in prometheus.query('ALERTS{alertname!="ServerUnreachable"}')}

    wanted = {("NoServerLeft", "headless"), ("NoServerLeft", "gone"), ("ServerDown", "gone")}
    wait_until(lambda: alerts() == wanted, lambda: f"other alerts than {alerts()}")
    assert not prometheus.query('ALERTS{server="replica"}')
    assert site.total("server_checks_total", server="replica", result="failure") == 0
    assert site.total("server_checks_total", server="replica", result="other-role") > 0
    served = set(re.findall(r"^# TYPE (\w+)", metrics.get(site.metrics)[1], re.M))
    assert set(re.findall(r"\bspliced_\w+", RULES.read_text())) <= served
    metrics.assert_promtool_accepts(site.metrics)
