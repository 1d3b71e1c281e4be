"The built site, as a reader meets it on a phone and on a laptop."

import json
import posixpath
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from browser import SITE
from bs4 import BeautifulSoup
from colab import ROOT, SOLUTION, page_of, runnable
from reference import entry_pages

pytestmark = pytest.mark.site
SOURCES = [p.relative_to(ROOT / "nbs").as_posix() for p in sorted(ROOT.glob("nbs/**/[!.]*"))]
PAGES = [page_of(s) for s in SOURCES if s.endswith((".ipynb", ".qmd")) and s[:4] != "lib/"]
# TeX, Markdown, or a citation that is not in the bibliography
UNRENDERED = r"\$\S[^$]*\$|\\[a-zA-Z]{2,}|\\[(\[]|\]\(\S+\)|:::|@[a-z]+\d{4}|\d{4}\?\)"


@cache
def parsed(name):
    return BeautifulSoup((SITE / name).read_text(encoding="utf-8"), "html.parser")


@cache
def anchors(name):
    return {tag["id"] for tag in parsed(name).find_all(id=True)}


def is_broken(link, page):
    target = urlsplit(link)
    if target.scheme or target.netloc:
        return False
    path = posixpath.join(posixpath.dirname(page), unquote(target.path)) if target.path else page
    name = posixpath.normpath(path)
    if name.startswith(("/", "..")) or not (SITE / name).exists():
        return True
    checkable = target.fragment and name.endswith(".html")
    return bool(checkable) and unquote(target.fragment) not in anchors(name)


def test_links_lead_somewhere():
    links = {
        (name, link)
        for name in PAGES
        for tag in parsed(name).find_all()
        if (link := tag.get("href", tag.get("src"))) is not None
    }
    assert len(links) > 50 * len(PAGES)
    assert sorted((name, link) for name, link in links if is_broken(link, name)) == []


def test_the_link_check_can_fail():
    wrong = ["nowhere.html", "index.html#nowhere", "/index.html", "../_docs/index.html"]
    assert all(is_broken(link, "index.html") for link in wrong)


def test_the_sidebar_lists_every_page_once_and_the_chapters_in_order():
    links = parsed("index.html").select("#quarto-sidebar a.sidebar-link[href]")
    assert sorted(posixpath.normpath(link["href"]) for link in links) == sorted(PAGES)
    numbers = [int(n[1]) for link in links if (n := re.match(r"(\d+)\. ", link.text.strip()))]
    assert numbers == list(range(1, 1 + sum(source[0].isdigit() for source in SOURCES)))


def test_figures_are_described_and_can_be_enlarged():
    images = [(name, image) for name in PAGES for image in parsed(name).select("main img")]
    assert len(images) > 40
    assert [name for name, image in images if len(image.get("alt", "")) < 15] == []
    assert [name for name, image in images if not image.find_parent("a", "lightbox")] == []


def test_each_page_with_code_says_how_to_run_it():
    assert [n for n in runnable(ROOT) if not parsed(page_of(n)).select(".how-to-run")] == []


def test_each_pages_code_defines_the_names_that_it_uses(tmp_path):
    for name in PAGES:
        code = "\n".join(block.text for block in parsed(name).select(".cell-code pre"))
        (tmp_path / f"{name.replace('/', '-')}.py").write_text(
            re.sub(r"(?m)^[%!].*", "", code), "utf-8"
        )
    assert sum(path.stat().st_size > 0 for path in tmp_path.iterdir()) > 40
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821"]
    found = subprocess.run(
        [*ruff, "--config", "builtins=['display']", tmp_path], capture_output=True, text=True
    )
    assert found.returncode == 0, found.stdout + found.stderr


def test_a_link_to_a_notebook_says_that_it_downloads():
    links = [
        a for name in PAGES for a in parsed(name).select("main a[href*='.ipynb']:not(.notebook)")
    ]
    local = [link for link in links if not urlsplit(link["href"]).netloc]
    assert links and [a.text for a in local if "downloads a notebook" not in a.text] == []


def test_each_name_has_its_own_anchor():
    pages = {page_of(notebook.as_posix()) for notebook in entry_pages().values()}
    entries = [entry for name in pages for entry in parsed(name).find_all("section", "entry")]
    assert sorted(entry["id"] for entry in entries) == sorted(entry_pages())
    assert all(entry.h3.text.strip() == entry["id"] for entry in entries)


def test_every_solution_is_folded_and_nothing_after_it():
    for name, notebook in runnable(ROOT).items():
        written = sum("".join(cell["source"]).count(SOLUTION) for cell in notebook["cells"])
        folded = parsed(page_of(name)).find_all("details", "solution")
        assert len(folded) == written, name
        assert not any(fold.has_attr("open") or fold.find(["h2", "h3"]) for fold in folded), name


def test_the_landing_page_offers_the_package_with_its_pip_line():
    main = parsed("index.html").main
    wheel, archive = (link["href"] for link in main.select("#install > p > a[download]"))
    assert wheel.endswith(".whl") and archive.endswith(".tar.gz")
    assert f'pip install "./{wheel}[images' in main.text
    assert "Python 3.11" in main.text.partition("pip install")[0]


def test_the_landing_pages_figures_are_those_of_each_chapters_first_table():
    def first_scores(link):
        page, _, section = link.partition("#")
        part = parsed(page).find(id=section) if section else parsed(page)
        cells = part.select_one(".cell-output-display table").find_all("td")
        return {cell.text.partition("±")[0].strip() for cell in cells}

    rows = parsed("index.html").main.table.select("tbody tr")
    assert len(rows) > 4
    for row in rows:
        shown = {cell.text for cell in row.select("td")[2:]}
        assert shown <= first_scores(posixpath.normpath(row.a["href"])), row.text


PROSE = """() => {
  const copy = document.querySelector("main").cloneNode(true);
  copy.querySelectorAll(".katex, pre, code, script, style").forEach((part) => part.remove());
  return copy.textContent;
}"""
SCROLLING = """(selector) => [...document.querySelectorAll(selector)]
  .filter((box) => box.scrollWidth > box.clientWidth + 2)
  .map((box) => (box.querySelector("annotation") ?? box).textContent.slice(0, 80))"""


@pytest.mark.parametrize("name", PAGES)
def test_a_page_renders_offline_and_fits(page, address, name):
    page.goto(address + name)
    assert page.locator(".math .katex").count() == page.locator(".math").count()
    assert page.locator(".katex-error, .katex [style*='color:#cc0000']").count() == 0
    assert re.findall(UNRENDERED, page.evaluate(PROSE)) == []
    page.evaluate("document.fonts.ready")
    for width, whole in [
        (360, ".katex-display, .command-help *, .wrapped .cell-output *"),
        (430, ".katex-display"),
        (1280, "div.sourceCode"),
    ]:
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(SCROLLING, whole) == [], width


def test_the_landing_table_fits_a_phone(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(address + "index.html")
    assert page.locator("main table").count() and page.evaluate(SCROLLING, "main table") == []


# A table of scores like any report's, whatever the chapters show today.
WIDE_TABLE = """(columns) => {
  const row = (tag, cells) => `<tr>${cells.map((c) => `<${tag}>${c}</${tag}>`).join("")}</tr>`;
  const scores = Array.from({length: columns}, (_, i) => `${40 + i}.1&nbsp;±&nbsp;0.3`);
  const head = row("th", ["method", "setting", ...scores.keys(), "worst"]);
  const body = row("td", ["rvp", "standard", ...scores, "16.5"]);
  document.querySelector("main").innerHTML = `<table class="table">${head}${body}</table>`;
}"""
IN_SIGHT = """(row) => [...row.cells].filter((cell) => {
  const box = cell.getBoundingClientRect();
  const seen = (x) => cell.contains(document.elementFromPoint(x, box.y + box.height / 2));
  if (box.width && !seen(box.left + 3) && seen(box.right - 8)) throw "a cell's start is covered";
  return box.width && seen(box.left + 3) && seen(box.right - 8);
}).map((cell) => cell.innerText.replace(/\\s+/g, " "))"""


def test_a_wide_table_says_that_it_scrolls_and_keeps_each_rows_label(page, address):
    page.goto(address + "guides/citing.html")
    page.evaluate(WIDE_TABLE, 6)
    page.add_script_tag(url=address + "tables.js")
    table, row, hint = map(page.locator, ["main table", "main tr >> nth=1", ".scroll-hint"])
    page.wait_for_selector("table.scrolling")
    assert hint.is_visible()
    assert row.evaluate(IN_SIGHT)[:3] == ["rvp standard", "16.5", "40.1 ± 0.3"]
    for distance in (35, 130, 10_000):
        table.evaluate("(table, left) => table.scrollTo({left, behavior: 'instant'})", distance)
        assert row.evaluate(IN_SIGHT)[0] == "rvp standard"
    assert row.evaluate(IN_SIGHT)[-1] == "45.1 ± 0.3"
    page.set_viewport_size({"width": 1280, "height": 700})
    hint.wait_for(state="hidden")
    whole = row.evaluate(IN_SIGHT)
    assert (len(whole), whole[:2], whole[-1]) == (9, ["rvp", "standard"], "16.5")


def search(page, address, query):
    page.goto(address + "guides/citing.html")
    page.click("#quarto-search button")
    page.fill("input.aa-Input", query)
    page.wait_for_selector(".search-result-link")
    return page.locator(".search-result-link")


@pytest.mark.parametrize("query", ["compare", "ood.RVP", "rvp", "corr_ood.all.report()"])
def test_search_finds_the_entry_first_and_shows_its_heading(page, address, query):
    name = query.rpartition(".")[2].removesuffix("()")
    search(page, address, query).first.click()
    page.wait_for_url(re.compile(f"/guides/reference/.*#{name}$"))
    page.wait_for_function(
        """(name) => {
      const top = document.getElementById(name).querySelector("h3").getBoundingClientRect().top;
      const bar = document.querySelector("#quarto-header").getBoundingClientRect().bottom;
      return top < 400 && top >= bar;
    }""",
        arg=name,
    )


# A reader's words, and where one of the first three results must lead.
QUERIES = {
    "add domains to DataLoaders": "#with_domains",
    "fastai domains": "#with_domains",
    "how do I choose a checkpoint": "choosing_a_checkpoint.html",
    "threshold": "#the-cut-off",
    "cutoff": "#the-cut-off",
    "recall": "#the-cut-off",
    "imbalanced": "#the-cut-off",
    "installation": "index.html",
    "bibtex": "citing.html",
    "fairness": "#serving-every-group",
    "subgroup": "#serving-every-group",
    "related work": "related_work.html",
    "add a method": "own_runs.html",
    "compare fairly": "own_runs.html",
    "time series": "#splits-that-match-the-data",
    "patient with several rows": "#several-rows-a-patient",
    "export to onnx": "own_images.html",
    "resume a run": "#stopping-and-resuming",
    "how fast is it": "speed.html",
    "regularizers": "regularisers.html",
    "waterbrids": "waterbirds.html",
    "segmen": "segmentation.html",
}
RESULTS = """(query) => {
  const links = [...document.querySelectorAll(".search-result-link")].map((link) => link.href);
  return links[0] && new URL(links[0]).searchParams.get("q").split("?")[0] === query && links;
}"""


def test_search_answers_plain_queries(page, address):
    search(page, address, "start")
    missed = {}
    for query, wanted in QUERIES.items():
        page.fill("input.aa-Input", query)
        links = page.wait_for_function(RESULTS, arg=query).json_value()[:3]
        missed |= {} if any(wanted in link for link in links) else {query: links}
    assert missed == {}


def test_search_holds_every_section_and_shows_only_prose():
    records = json.loads((SITE / "search.json").read_bytes())
    addresses = {re.sub(r"\?.*#", "#", record["href"]) for record in records}
    for name in PAGES:
        parts = parsed(name).select("section.level3:not(.solution *)")
        assert {f"{name}#{part['id']}" for part in parts} <= addresses
    code = r"\\[a-z]{2,}|\\[(\[]|\bimport \w+ as |\bfrom \S+ import \w+,"
    assert [record["href"] for record in records if re.search(code, record["text"])] == []


def test_a_phone_lists_what_is_on_the_page(page, address):
    page.goto(address + "guides/own_table.html")
    page.click("details.contents summary")
    page.click("details.contents a >> text=Audit")
    page.wait_for_function("document.getElementById('audit').getBoundingClientRect().top < 200")
    page.set_viewport_size({"width": 1280, "height": 700})
    assert page.is_visible("#TOC") and page.is_hidden("details.contents")


def start_download(page, address):
    page.goto(address + "shortcut.html")
    page.evaluate("document.querySelector('.how-to-run').open = true")
    page.click(".how-to-run a.notebook")


@pytest.mark.parametrize("failure", ["status", "network"])
def test_a_failed_download_is_reported_and_not_saved(tab, address, failure):
    page, saved = tab[0].context.browser.new_page(), []
    page.on("download", saved.append)
    answers = {
        "status": lambda r: r.fulfill(status=404, body="Lost"),
        "network": lambda r: r.abort(),
    }
    page.route("**/*.ipynb", answers[failure])
    page.add_init_script("window.alert = (text) => { window.alerted = text; }")
    start_download(page, address)
    assert "could not be downloaded" in page.wait_for_function("window.alerted").json_value()
    page.close()
    assert saved == []


def test_a_downloaded_notebooks_links_lead_to_the_site(page, address):
    with page.expect_download() as download:
        start_download(page, address)
    cells = json.loads(Path(download.value.path()).read_bytes())["cells"]
    text = "".join(line for c in cells if c["cell_type"] == "markdown" for line in c["source"])
    links = re.findall(r"\]\((\S+?)\)", text)
    assert download.value.suggested_filename == "01_shortcut.ipynb" and len(links) > 3
    assert all(link.startswith("http") for link in links) and not re.search(r"@[a-z]+\d{4}", text)
    assert not any(is_broken(link.removeprefix(address), "index.html") for link in links)
