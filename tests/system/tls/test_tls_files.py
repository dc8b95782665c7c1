"""Certificate files in their common forms. Each works, or the error names the cause."""

import base64
import hashlib
import re
import ssl
import subprocess
import textwrap

import pytest

from harness import metrics
from harness.build import tool
from harness.control import Control
from harness.peers import echo
from harness.streams import RESET, transfer
from harness.tls import DAY, Authority, TlsPeer, client_context, over_tls, server_context

LOCATIONS = {"listener": "tls cert={1}",
             "upstream": "}}\nupstream u{0} {{ server 127.0.0.1:1; tls cert={1}"}


def convert(*arguments, data=b""):
    return subprocess.run([tool("openssl"), *map(str, arguments)], input=data, check=True,
                          capture_output=True).stdout


class Chain:
    """A root, an intermediate and a leaf, with the PEM text of each."""

    def __init__(self, folder, root):
        self.folder, self.root = folder, root
        self.middle = Authority(folder, "middle", root)
        self.identity = self.middle.issue()
        self.top, self.link = root.path.read_text(), self.middle.path.read_text()
        self.leaf = self.identity.cert.read_text().removesuffix(self.link)
        self.key = self.identity.key.read_text()
        self._files = 0

    def write(self, contents):
        self._files += 1
        path = self.folder / f"file{self._files}"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def pkcs12(self, password="", *options):
        return convert("pkcs12", "-export", "-in", self.identity.cert, "-inkey", self.identity.key,
                       "-passout", f"pass:{password}", *options)

    def pkcs7(self, form):
        return convert("crl2pkcs7", "-nocrl", "-certfile", self.identity.cert, "-outform", form)

    def good_forms(self):
        """The options of a tls line, by what is unusual about their files."""
        leaf, link, key = self.leaf, self.link, self.key
        whole, other = leaf + link + key, self.root.issue()
        alone = {
            "indented": leaf + " " + link + textwrap.indent(key, "\t  "),
            "glued": leaf.rstrip() + link.rstrip() + key.rstrip(),
            "reversed": key + self.top + link + leaf,
            "repeated": link + leaf + leaf + link + key,
            "with another key": other.key.read_text() + whole,
            "crlf": whole.replace("\n", "\r\n"),
            "byte order marks": "".join("\ufeff" + part for part in (leaf, link, key)),
            "utf-16": whole.encode("utf-16"),
            "text between": f"Bag Attributes\n  name: x\n{leaf}\nsubject=y\n{link}# key\n{key}end",
            "one line": whole.replace("\n", " "),
            "json": '"' + whole.replace("\n", "\\n") + '"',
            "pem in base64": base64.b64encode(whole.encode()),
            "pkcs12": self.pkcs12(),
            "pkcs12 in base64": base64.b64encode(self.pkcs12())}
        der_key = self.write(convert("pkey", "-outform", "DER", data=key.encode()))
        old_key = self.write(convert("ecparam", "-name", "prime256v1")
                             + convert("pkey", "-traditional", data=key.encode()))
        der = self.identity.der + convert("x509", "-outform", "DER", data=link.encode())
        return {name: f"cert={self.write(text)}" for name, text in alone.items()} | {
            "der": f"cert={self.write(der)} key={der_key}",
            "pkcs7": f"cert={self.write(self.pkcs7('PEM'))} key={old_key}",
            "pkcs7 in der": f"cert={self.write(self.pkcs7('DER'))} key={self.identity.key}"}


@pytest.fixture
def chain(folder, authority):
    return Chain(folder, authority)


def test_a_listener_serves_its_whole_chain_from_any_form(site, peers, chain):
    site.start()
    for form, options in chain.good_forms().items():
        answer = site.try_reload(site.conf(inside=f"tls {options}"))
        assert answer.get("reloaded") and not answer.get("warnings"), (form, answer)
        with TlsPeer(peers.connect(site.address), client_context(chain.root)) as client:
            assert client.certificate() == chain.identity.der, form


def test_a_chain_is_sent_in_order(site, chain, openssl):
    reversed_file = chain.write(chain.top + chain.link + chain.leaf + chain.key)
    site.start(site.conf(inside=f"tls cert={reversed_file}"))
    _, log = openssl("s_client", "-connect", site.address)
    log.wait_for("^Server certificate")
    assert [match[1] for match in log.find(r"\d s:CN ?= ?(\w+)")] == ["leaf", "middle", "ca"]


def test_an_upstream_and_its_check_read_the_same_forms(site, peers, chain):
    server = peers.serve(over_tls(server_context(chain.identity, trusts=chain.root), echo))
    forms = chain.good_forms()
    authorities = chain.write(textwrap.indent(chain.top, "  "))
    der = chain.write(convert("x509", "-outform", "DER", "-in", chain.root.path))
    site.start(site.conf(f"upstream u {{ server {server.address}; check tcp ca={der}\n"
                         f"tls {forms['reversed']} ca={authorities} }}", to="u"))
    site.daemon.log.wait_for("up: check tcp")
    site.visit()


def test_an_intermediate_alone_is_an_authority_for_its_own_certificates(site, peers, chain):
    server = peers.serve(over_tls(server_context(chain.identity), echo))
    sibling = Authority(chain.folder, "sibling", chain.root)
    site.start(site.conf(f"upstream u {{ server {server.address}; tls ca={chain.middle.path} }}",
                         f"tls {chain.identity} client-ca={chain.middle.path}", to="u"))
    client = TlsPeer(peers.connect(site.address), client_context(identity=chain.identity))
    transfer(client, client, b"ping")
    for stranger in (sibling.issue(), chain.root.issue()):
        with pytest.raises(OSError):
            TlsPeer(peers.connect(site.address), client_context(identity=stranger, version="1.2"))


@pytest.mark.parametrize("prefix, warns", [("# ", False), ("old: ", True)])
def test_an_authority_that_is_commented_out_is_not_trusted(site, peers, chain, prefix, warns):
    server = peers.serve(over_tls(server_context(chain.identity), echo))
    path = chain.write(prefix + chain.top + Authority(chain.folder, "other").path.read_text())
    site.start(site.conf(f"upstream u {{ server {server.address}; tls ca={path} }}", to="u"))
    assert peers.outcome(site.address) == (b"", RESET)
    assert bool(site.daemon.log.find("warning: the block on line 1 .* is not used")) == warns


@pytest.mark.parametrize("location", LOCATIONS)
def test_a_file_that_cannot_work_is_explained(spliced, site, chain, location):
    leaf, link, key = chain.leaf, chain.link, chain.key
    line_of_link = leaf.count("\n") + 1
    cases = [
        (leaf + link, "only certificates; name the key's file with key="),
        (key, "no usable certificate: it has only a private key"),
        (leaf + chain.root.issue().key.read_text(), "does not match"),
        (leaf + link[:200] + "\n" + key, f"on line {line_of_link} .* has no END line"),
        (leaf + link.replace("MI", "*", 1) + key, f"on line {line_of_link} .* is damaged"),
        (leaf + key[:100], "key is damaged or cut short"),
        (leaf.encode() + convert("pkey", "-traditional", "-aes128", "-passout", "pass:secret",
                                 data=key.encode()), "has a passphrase"),
        (leaf.encode() + convert("pkey", "-pubout", data=key.encode()), "a public key"),
        (convert("req", "-new", "-subj", "/CN=x", "-key", chain.identity.key), r"\(CSR\)"),
        (chain.pkcs12("secret"), "PKCS#12 .* with a password; convert it"),
        (chain.pkcs12("", "-legacy"), "PKCS#12 .* obsolete cipher; .* -legacy"),
        (textwrap.indent(leaf, "# ") + key, "no usable certificate: .* commented out"),
        (b"\xfe\xed\xfe\xed\0\0\0\2" + bytes(24), "Java keystore .*keytool"),
        ("", "found no PEM")]
    conf = site.conf(inside="\n".join(LOCATIONS[location].format(number, chain.write(text))
                                      for number, (text, _) in enumerate(cases)))
    lines = spliced.run(conf, args=["-t"], status=78).log.find(r"spliced\.conf:\d+:\d+: (?!warn).*")
    assert len(lines) == len(cases)
    for line, (_, cause) in zip(lines, cases):
        assert re.search(cause, line[0])


def test_a_reload_refuses_the_key_of_an_authority_in_the_chain(site, chain):
    convert("req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=own",
            "-keyout", key := chain.folder / "own.key", "-out", own := chain.folder / "own.pem")
    leaf = convert("req", "-x509", "-subj", "/CN=leaf", "-key", chain.identity.key,
                   "-CA", own, "-CAkey", key)
    whole = chain.write(leaf + own.read_bytes())
    site.start(site.conf(inside=f"tls cert={whole} key={chain.identity.key}"))
    site.daemon.allow_errors("reload failed")
    assert "does not match" in str(site.try_reload(site.conf(inside=f"tls cert={whole} key={key}")))
    site.reload(site.conf(inside=f"tls cert={own} key={key}"))


def test_dates_are_warned_of_by_the_check_the_start_and_a_reload(spliced, site, folder, authority):
    old, stale = Authority(folder, "old", authority, life=-60), Authority(folder, "stale", life=DAY)
    expired, early = authority.issue("a.test", life=-60), authority.issue("b.test", age=-DAY)
    ours = authority.issue(life=13 * DAY)
    conf = site.conf(f"upstream u {{ server 127.0.0.1:1; tls {ours}; check tcp ca={stale.path} }}",
                     f"tls {expired}; tls {early}; tls {old.issue('c.test')}\n"
                     f"tls {authority.issue('d.test', life=15 * DAY)} client-ca={authority.path}")
    site.start(conf)
    for text in (str(spliced.run(conf, args=["-t"]).log), str(site.daemon.log),
                 Control(site.control).ask({"command": "reload"})["warnings"]):
        found = re.findall(r':\d+: warning: the certificate "(\w+)" in \S+/(\S+) (.*) on \d', text)
        assert found == [("leaf", expired.cert.name, "expired"),
                         ("leaf", early.cert.name, "is not yet valid: it starts"),
                         ("old", "old-1.pem", "expired"),
                         ("leaf", ours.cert.name, "expires soon,"),
                         ("stale", "stale.pem", "expires soon,")]


def test_each_certificate_in_use_has_one_series(site, chain):
    def expiries():
        found = metrics.samples(site.metrics, "spliced_certificate_expiry_timestamp_seconds")
        return sorted((labels["fingerprint"].lower(), expiry) for labels, expiry in found)

    def describe(text):
        der = convert("x509", "-outform", "DER", data=text.encode())
        end = convert("x509", "-noout", "-enddate", data=text.encode()).decode().strip()
        return hashlib.sha256(der).hexdigest(), ssl.cert_time_to_seconds(end.split("=")[1])

    def expected(*texts):
        return sorted(map(describe, texts))

    other, copy = chain.middle.issue("a.test", life=-60), chain.write(chain.leaf + chain.key)
    site.start(site.conf(f"upstream u {{ server 127.0.0.1:1; tls cert={copy}; check tcp }}",
                         f"tls {chain.identity} client-ca={chain.root.path}; tls {other}"))
    assert expiries() == expected(chain.leaf, chain.link, chain.top, other.cert.read_text())
    site.reload(site.conf(inside=f"tls cert={copy}"))
    assert expiries() == expected(chain.leaf)
    metrics.assert_promtool_accepts(site.metrics)
