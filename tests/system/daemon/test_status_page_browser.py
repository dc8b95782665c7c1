"""The status page in a browser."""

import contextlib
import json

import pytest

from harness.browser import Browser
from harness.wait import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def shared_browser():
    with contextlib.closing(Browser()) as made:
        yield made


@pytest.fixture
def browser(spliced, shared_browser):
    """Depends on spliced so that the page's connections end before the daemon is checked."""
    shared_browser.errors.clear()
    shared_browser.resize(1200, 500)
    yield shared_browser
    shared_browser.open("about:blank")
    assert not shared_browser.errors


@pytest.fixture
def open_page(site, addresses, browser):
    def start(upstreams, password="", **options):
        address = addresses.new()
        option, user = (f"password={password}", f"me:{password}@") if password else ("", "")
        site.start(site.conf(f"status-page {address} {option}\n{upstreams}", to="pool", **options))
        # The browser keeps its idle connections open, which would count as a leak.
        site.daemon.baseline = None
        browser.open(f"http://{user}{address}/")
        browser.wait_for("#servers", "pool")
    return start


def type_filter(browser, text):
    browser.run("document.getElementById('filter').focus(); document.activeElement.select()")
    browser.call("Input.insertText", text=text)


def stop_refreshing(browser):
    """Returns the data of the last refresh. After it, the test may show data of its own."""
    return browser.run("""new Promise(resolve => {
        fetchStatus = () => new Promise(() => resolve(view.data));
    })""")


def server_names(browser):
    return browser.texts("#servers [scope=row]")


def test_the_open_page_follows_a_server_and_the_daemon_going_down(site, peers, browser, open_page):
    failing = peers.echo_server()
    open_page(f"upstream pool {{\nserver {site.server} name=db1\n"
              f"server {failing.address} name=db2\ncheck tcp interval=50ms timeout=10s fall=1\n}}")
    browser.wait_for("#verdict", "All is well")
    browser.run("""document.getElementById('pause').focus(); scrollTo(0, 60);
                   getSelection().selectAllChildren(document.querySelector('#servers [scope=row]'));
                   document.body.style.overflowAnchor = 'none'""")
    failing.close()
    browser.wait_for("#problems", "1 server down")
    assert "pool/db2" in browser.texts("#problems li")[0]
    assert browser.texts("#servers .state") == ["✕ down", "✓ up"]
    assert browser.run("[String(getSelection()), document.activeElement.id, scrollY]") == [
        "db1", "pause", 60]

    site.daemon.stop()
    browser.run("refresh()")
    browser.wait_for("#notice", "it does not answer")
    assert server_names(browser) == ["db2", "db1"]
    browser.open("about:blank")
    browser.errors[:] = [error for error in browser.errors if "net::ERR_" not in error]


def test_a_full_listener_is_a_problem(site, addresses, peers, browser, open_page):
    small = addresses.new()
    open_page(f"upstream pool {{ server {site.server} }}\n"
              f"listen small {{ bind {small}; to pool; max-connections 1 }}")
    peers.connect(small)
    browser.wait_for("#problems", "listener small (1 of 1)")


def test_markup_stays_text_and_a_phone_needs_no_sideways_scroll(site, peers, browser, open_page):
    def answer(peer):
        peer.recv(4096)
        peer.sendall(f"{MARKUP}\r\n\r\n".encode())

    name = MARKUP + 30 * "w"
    open_page(f'upstream pool {{\nserver {peers.serve(answer).address} name="{name}"\n'
              "check http / timeout=10s\n}", name=f'"{name}"')
    site.daemon.allow_errors("pool")
    assert "error" in site.try_reload(f'"{MARKUP}"')
    site.daemon.allow_errors("reload", "onerror")
    peers.outcome(site.address)
    site.wait_for("connections_closed_total", 1)
    browser.run("refresh()")
    browser.wait_for("#failures", name)
    assert server_names(browser) == browser.texts("#listeners [scope=row]") == [name]
    out, reload, down, failed = browser.texts("#problems strong")
    assert failed == "Connections ended with no-server in the last minute"
    assert out == "1 upstream with no usable server"
    assert "reload failed" in reload and "<img" in down
    assert not browser.texts("img")
    assert browser.texts("#clients [scope=row]") == ["127.0.0.1"]
    for width in 375, 1100:
        browser.resize(width, 700)
        assert browser.run("""[document.documentElement, ...document.querySelectorAll('.card')]
                              .every(box => box.scrollWidth <= box.clientWidth)""")


def test_the_filter_finds_one_of_a_thousand_servers(browser, open_page):
    servers = "".join(f"server 127.1.{n // 250}.{n % 250 + 1}:9 name=s{n}\n" for n in range(1000))
    open_page(f"upstream pool {{\n{servers}}}", password="open-sesame")
    assert "1,000 of 1,000 in service" in browser.texts("#servers .group")[0]
    assert server_names(browser) == []
    type_filter(browser, "POOL s987")
    assert server_names(browser) == ["s987"]
    assert browser.texts("#listeners .card") == ["None matches the filter."]
    type_filter(browser, "127.1.3.")
    browser.click("#servers button")
    assert server_names(browser) == [f"s{n}" for n in range(750, 1000)]


def test_a_listener_whose_fallback_serves_does_not_lack_a_server(site, addresses, browser,
                                                                 open_page):
    open_page(f"upstream pool {{ server {site.server} disabled }}\n"
              f"listen other {{ bind {addresses.new()}; to pool; fallback {site.server} }}")
    stop_refreshing(browser)
    assert [text[2:] for text in browser.texts("#listeners .state")] == ["no server", "fallback"]


def test_problems_graphs_and_themes(site, browser, open_page):
    def problems_after(change):
        return browser.run(f"""{{
            const data = {json.dumps(original)}, status = data.status;
            const server = status.upstreams[0].servers[1];
            {change};
            show(data);
            [...document.querySelectorAll('#problems strong')].map(title => title.textContent)
        }}""")

    open_page(f"upstream pool {{\nserver {site.server}\nserver 127.0.0.1:9\n}}")
    original = stop_refreshing(browser)
    down = "Object.assign(server, {state: 'down', active: false, reason: 'why'})"
    assert problems_after(down) == ["1 server down: why"]
    browser.click("#problems button")
    assert browser.run("location.hash") == "#filter=down+why"
    assert server_names(browser) == ["127.0.0.1:9"]
    assert problems_after(f"{down}.other_role = true") == []
    assert problems_after("server.max_connections = 100; server.connections = 89") == []
    assert problems_after("server.max_connections = 100; server.connections = 90") == [
        "1 limit reached or nearly reached"]
    failure = "data.failures = [{listener: 'main', ended: 0, duration_seconds: 0, %s}]"
    assert problems_after(failure % "reason: 'connect-failed', ago_seconds: 59") == [
        "Connections ended with connect-failed in the last minute"]
    assert problems_after(failure % "reason: 'connect-failed', ago_seconds: 61") == []
    assert problems_after(failure % "reason: 'client-reset', ago_seconds: 1") == []
    assert problems_after("status.dropped_log_lines.access = 3") == ["Recent drops"]

    problems_after("data.history.accepted = [...Array(120).keys()]")
    assert browser.texts("figure b")[1] == "119/s"
    browser.run("""{
        const plot = document.querySelector('figure svg'), box = plot.getBoundingClientRect();
        plot.dispatchEvent(
            new PointerEvent('pointermove', {bubbles: true, clientX: box.x + box.width / 2}));
    }""")
    assert browser.texts("figure b")[1] == "59/s 5 min ago"

    for scheme in "dark", "light":
        browser.call("Emulation.setEmulatedMedia",
                     features=[{"name": "prefers-color-scheme", "value": scheme}])
        wait_until(lambda: browser.run("getComputedStyle(document.body).colorScheme") == scheme,
                   f"the {scheme} theme")
