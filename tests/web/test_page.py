"""The live page in Chromium, against real services. Any error in the console fails a test."""

import random
import re
import subprocess
import sys
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
from playwright.sync_api import expect

MARKUP = '<img src=x onerror="alert(1)"> & <b>co</b>'
ADMIN, READ = "admin-0123456789+/=", "read-0123456789abc"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    config = tmp_path_factory.mktemp("demo") / "prefixhunter.toml"
    config.write_text(
        f'admin_token = "{ADMIN}"\nread_token = "{READ}"\n'
        f"[names]\n'198.18.0.0/16' = '{MARKUP}'\n"
    )
    program = Path(sys.executable).with_name("prefixhunter")
    command = [program, "demo", "--listen", "127.0.0.1:0", "--every", "0", "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


def button(tab, name):
    return tab.get_by_role("button", name=name, exact=True)


def sign_in(tab, token):
    tab.get_by_label("Token", exact=True).fill(token)
    tab.keyboard.press("Enter")


def search(tab, text):
    tab.get_by_role("searchbox").wait_for()
    tab.keyboard.press("/")
    tab.keyboard.type(text)
    tab.keyboard.press("Enter")
    tab.get_by_role("searchbox").blur()


def test_a_carpet_attack_from_its_button_to_its_report(tab, demo, tmp_path):
    loads = []
    tab.on("load", loads.append)
    tab.goto(demo)
    sign_in(tab, "wrong – and not ASCII")  # noqa: RUF001
    expect(tab.get_by_text("That token is not known here.")).to_be_visible()
    sign_in(tab, READ)
    tab.get_by_role("button", name=re.compile("^Carpet")).click()
    expect(tab.get_by_role("dialog")).to_contain_text("This needs the admin token")
    sign_in(tab, ADMIN)
    expect(tab.get_by_role("dialog")).to_be_hidden()
    with tab.expect_response("**/v1/demo/carpet") as started:
        tab.get_by_role("button", name=re.compile("^Carpet")).click()
    prefix = started.value.json()["prefix"]

    banner = tab.locator(".banner")
    expect(banner).to_contain_text(f"What is hit{prefix}{MARKUP}")
    expect(tab.locator(".cell[data-heat=alarm]")).to_have_count(4)
    expect(tab.locator(".map-footer")).to_contain_text("found")
    expect(tab).to_have_title(re.compile("alarm"))

    tab.get_by_role("link", name="Details", exact=True).click()
    expect(tab.get_by_role("heading", name="The walk that found it")).to_be_visible()
    expect(tab.get_by_role("img", name=re.compile("^Traffic from"))).to_be_visible()
    button(tab, "Copy rule").click()
    assert prefix in tab.evaluate("navigator.clipboard.readText()")

    button(tab, "Acknowledge").click()
    tab.get_by_label("Your name").fill(MARKUP)
    tab.get_by_label("Note").fill("on it")
    tab.keyboard.press("Enter")
    expect(banner).to_contain_text("acknowledged")
    expect(tab.locator(".timeline")).to_contain_text(f"{MARKUP}: on it")
    assert tab.locator("main img").count() == 0
    assert len(loads) == 1

    with tab.expect_download() as download:
        button(tab, "Save report").click()
    download.value.save_as(tmp_path / "saved.html")

    tab.reload()
    button(tab, "Mark as expected").click()
    tab.get_by_role("dialog").get_by_role("button", name="Mark as expected").click()
    expect(banner).to_contain_text("It was marked as expected.")
    tab.get_by_role("link", name="Detections").click()
    button(tab, "Revoke").click()
    tab.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(tab.get_by_role("heading", name="Marked as expected")).to_be_hidden()

    tab.goto((tmp_path / "saved.html").as_uri())
    expect(banner).to_contain_text(f"{prefix}{MARKUP}")
    expect(banner).to_contain_text("acknowledged")


def test_search_the_keyboard_and_a_phone(tab, demo):
    tab.set_viewport_size({"width": 360, "height": 740})
    tab.goto(demo)
    sign_in(tab, READ)
    heading = tab.locator("main h2").first
    for typed, shown in {
        " 198.18.4.77/22 ": "198.18.4.0/22",
        "2001:DB8:100:0::1": "2001:db8:100::/64",
        "10.0.0.1": "10.0.0.1/32 is not monitored",
        "198.0.0.0/8": "holds 1 monitored network",
        "198.18.0.300 100%": "not an address",
        "198.18.0.0/16": f"198.18.0.0/16 {MARKUP}",
    }.items():
        search(tab, typed)
        expect(heading).to_contain_text(shown)

    tab.locator(".cell").first.focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        tab.keyboard.press(key)
    expect(heading).to_contain_text("198.18.17.0/24")

    for view, text in {
        "Bursts": "Tail index",
        "Exporters": "192.0.2.1",
        "Overview": "Inbound",
    }.items():
        tab.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(tab.locator("main")).to_contain_text(text)
        assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_from_no_data_to_learning_and_through_a_restart(tab, serve, complaints):
    live = serve()
    tab.goto(live.url)
    expect(tab.locator(".banner")).to_contain_text("No flows yet")
    offered = tab.locator("pre", has_text="curl").inner_text()
    url, record = re.fullmatch(r"curl (\S+) -d '(.*)'", offered).groups()
    assert live.http.post(url, content=record).json()["accepted"] == 1
    expect(tab.locator(".banner")).to_contain_text("Learning what is normal")

    assert not complaints
    live.stop()
    expect(tab.get_by_role("alert")).to_contain_text("Trying again")
    serve(listen=live.url.removeprefix("http://"))
    expect(tab.get_by_role("alert")).to_be_empty()
    tab.goto(f"{live.url}/#/detections/none")
    expect(tab.get_by_text("There is no detection with this id")).to_be_visible()
    tab.close()
    complaints[:] = [c for c in complaints if not re.match("Failed to load|WebSocket", c)]


def test_prefixes_are_read_and_written_as_python_does(tab, serve):
    rng = random.Random(1)
    wanted = {}
    for _ in range(300):
        groups = [rng.choice((0, 0, rng.getrandbits(16))) for _ in range(8)]
        address = ip_address(rng.choice((":".join(f"{g:x}" for g in groups), rng.getrandbits(32))))
        length = rng.randint(0, min(address.max_prefixlen, 64))
        typed = f"{rng.choice((address.exploded, address.compressed))}/{length}"
        wanted[typed] = str(ip_network(typed, strict=False))
    wanted |= dict.fromkeys(["", "1.2.3", "1.2.3.256", "1.2.3.4/33", "::1::", "::/129", "::]/x"])
    tab.goto(serve().url)
    script = """async (texts) => {
        const { parsePrefix, prefixText } = await import("/static/prefix.js");
        return texts.map(parsePrefix).map((prefix) => prefix && prefixText(prefix));
    }"""
    assert tab.evaluate(script, list(wanted)) == list(wanted.values())
    tab.close()


def test_only_the_pages_own_files_are_served(serve):
    http = serve().http
    assert "script-src 'self';" in http.get("/").headers["content-security-policy"]
    assert http.get("/static/app.js").headers["content-type"].startswith("text/javascript")
    for name in ("none.js", "..%2Freport.py", "%2E%2E"):
        assert http.get(f"/static/{name}").status_code == 404
