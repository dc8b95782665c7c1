"""The shipped conf and the manual agree with the program."""

import re

from harness.build import SOURCE


def test_the_shipped_conf_stays_on_loopback_and_shows_the_true_defaults(conf):
    shipped = (SOURCE / "conf/spliced.conf").read_text()
    printed = conf.printed(shipped)
    assert re.findall(r"(?:bind|server) (\S+):", printed) == ["127.0.0.1"] * 2
    defaults = re.findall(r"^# ([a-z-]+ [\w-]+) *(?:#.*)?$", shipped, re.M)
    for example in "max-connections 10000", "user nobody":
        defaults.remove(example)
    assert len(defaults) == 16
    assert conf.printed(shipped + "\n".join(defaults)) == printed


def test_the_manual_has_every_directive_and_option():
    table = "".join(path.read_text() for path in SOURCE.glob("src/conf/directives/*directives.c"))
    manual = (SOURCE / "docs/spliced.conf.5.md").read_text()
    names = re.findall(r'^    \{"([a-z-]+)", (?!FIELD_WORD)', table, re.M)
    assert {"workers", "keep", "rise"} < set(names)
    assert [name for name in names if not re.search(rf"`{name}[`= ]|```\n{name} ", manual)] == []
