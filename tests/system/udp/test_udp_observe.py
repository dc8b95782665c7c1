"""UDP shows in the metrics, splicectl and the access log, beside TCP."""

import re

from harness import metrics
from harness.build import SOURCE
from harness.control import Control


def test_a_listener_without_udp_shows_no_datagrams(site):
    site.start()
    site.connect()
    control = Control(site.daemon)
    assert not re.search("^spliced_datagrams", metrics.get(site.metrics)[1], re.M)
    assert "datagrams" not in control.run("--json", "status").stdout
    assert "UDP" not in control.run("status").stdout
    assert control.json("kill", "--transport", "udp") == {"killed": 0}
    [row] = control.connections("--transport", "tcp")
    assert row["transport"] == "tcp" and "datagrams" not in row["from_client"]
    refusal = control.ask({"command": "kill", "filter": {"transport": "quic"}})
    assert refusal == {"error": 'transport "quic" is not tcp, udp or unix'}


def test_the_manual_gives_a_cause_and_a_remedy_for_each_drop_reason():
    section = (SOURCE / "docs/operations.md").read_text().split("# Drop reasons\n")[1]
    listed = re.findall(r"^\| `([\w-]+)` \| [^|]+ \| [^|]+ \|$", section.split("\n#")[0], re.M)
    header = (SOURCE / "include/spliced/relay/datagram/counts.h").read_text()
    assert listed and listed == re.findall(r'X\(\w+, "([\w-]+)"\)', header)
