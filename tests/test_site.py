"The built site, served under a sub-path with the rest of the network cut off."

import os
import re
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import torch
from bs4 import BeautifulSoup
from environments import ROOT

from corr_ood import all as ood

pytestmark = pytest.mark.site
SITE = ROOT / "_docs"
SOURCES = sorted([*ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/*.qmd")])
PAGES = [re.sub(r"^\d+[a-z]?_", "", f"{path.stem}.html") for path in SOURCES]
UNRENDERED = r"\$\S[^$]*\$|\\[a-zA-Z]{2,}|\\[(\[]|\]\(\S+\)|:::"  # TeX, or Markdown


@cache
def parsed(name):
    return BeautifulSoup((SITE / name).read_text(encoding="utf-8"), "html.parser")


def is_broken(link, page):
    target = urlsplit(link)
    if target.scheme or target.netloc:
        return False
    name = os.path.normpath(unquote(target.path) or page)
    if name.startswith(("/", "..")) or not (SITE / name).exists():
        return True
    return bool(target.fragment) and not parsed(name).find(id=unquote(target.fragment))


def test_links_lead_somewhere():
    for name in PAGES:
        links = {tag.get("href", tag.get("src")) for tag in parsed(name).select("[href], [src]")}
        assert len(links) > 50 and [link for link in links if is_broken(link, name)] == [], name


def test_the_link_check_can_fail():
    wrong = ["nowhere.html", "index.html#nowhere", "/index.html", "../_docs/index.html"]
    assert all(is_broken(link, "index.html") for link in wrong)


def test_the_sidebar_lists_every_page_once():
    links = parsed("index.html").select("#quarto-sidebar a.sidebar-link[href]")
    assert sorted(os.path.basename(link["href"]) for link in links) == sorted(PAGES)


def test_every_public_name_has_an_entry():
    entries = {
        a.text: a["href"] for a in parsed("reference.html").select("main li > a:has(strong)")
    }
    assert sorted(entries) == sorted(ood.__all__)
    for name, link in entries.items():
        source = parsed(urlsplit(link).path).select_one("main").text
        assert re.search(rf"(def|class) {name}\b|\b{name}(: \w+)? =", source), name


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_): ...


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    (root / "project").symlink_to(SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/project/"
        server.shutdown()


@pytest.fixture(scope="session")
def tab():
    "A phone-sized tab that can look up no host, and the list of what goes wrong in it."
    from playwright.sync_api import sync_playwright

    program, faults = shutil.which("chromium") or shutil.which("google-chrome"), []
    assert program, "These tests need chromium or google-chrome on the PATH."
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=offline)
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        page.on("response", lambda r: r.status >= 400 and faults.append(r.url))
        page.on("pageerror", lambda error: faults.append(error))
        yield page, faults


@pytest.fixture
def page(tab):
    "Any script error, missing file or outside request fails the test."
    page, faults = tab
    faults.clear()
    yield page
    assert faults == []


PROSE = """() => {
  const copy = document.querySelector("main").cloneNode(true);
  copy.querySelectorAll(".katex, pre, code, script, style").forEach((part) => part.remove());
  return copy.textContent;
}"""


@pytest.mark.parametrize("name", PAGES)
def test_a_page_renders_offline_and_fits_a_phone(page, address, name):
    page.goto(address + name)
    assert page.locator(".math .katex").count() == page.locator(".math").count()
    assert page.locator(".katex-error, .katex [style*='color:#cc0000']").count() == 0
    assert re.findall(UNRENDERED, page.evaluate(PROSE)) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_search_finds_a_page(page, address):
    page.goto(address + "index.html")
    page.click("#quarto-search button")
    page.fill("input.aa-Input", "Danskin")
    page.locator(".search-result-link").first.click()
    page.wait_for_url(address + "theory.region.html*")


def test_the_interactive_figure_agrees_with_the_library(page, address):
    page.goto(address + "explorer.html")
    generator, verdicts = torch.Generator().manual_seed(0), set()
    for trial in range(40):
        n, draws = 2 + trial % 4, torch.randint(11, (7,), generator=generator).double()
        risks, lam, alpha = draws[:n] / 10, float(draws[5]) / 4, float(draws[6]) / 20
        inputs = {"n": n, "lam": lam, "alpha": alpha}
        for name, value in (inputs | {f"r{i}": r for i, r in enumerate(risks.tolist(), 1)}).items():
            page.fill(f"input[name={name}]", f"{value:g}")
        rows = page.locator("#explorer tr:has(td)").all()
        shown = [list(map(float, row.locator("td").all_inner_texts())) for row in rows]
        worst, weights = ood.worst_case(risks, alpha, n * lam**2)
        values = [float(ood.rvp(risks, lam)), float(ood.mmrex(risks, alpha)), float(worst)]
        assert [row[0] for row in shown] == pytest.approx(values, abs=6e-4)
        if len(risks.unique()) == n:  # with ties, several weightings are equally bad
            assert shown[2][1:] == pytest.approx(weights.tolist(), abs=6e-3)
        verdicts.add(page.inner_text("#explorer .verdict"))
    assert len(verdicts) == 4
