"Gives the built site's search index a record for each section. search.js ranks them."

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup, Tag

SITE = Path(__file__).parents[1] / "_docs"
# A search must not give away an exercise's answer.
UNSEARCHED = "script, style, .solution, .code-fold, .how-to-run, .math.display, .origin, #refs"
NOT_PROSE = "pre, .cell-output-display table, .kind"  # is searched, and never shown as a snippet
SENTENCES = "p, li, dd, tr, .description"  # that may lack a full stop


def plain(tex: str) -> str:
    "A short formula in ordinary letters. One that needs typesetting is left out."

    def letter(command: re.Match[str]) -> str:
        name = command[1].removeprefix("var").replace("lambda", "lamda")  # Unicode's spelling
        return unicodedata.lookup(f"GREEK SMALL LETTER {name}")

    try:
        text = re.sub(r"\\([a-z]+) ?", letter, tex)
    except KeyError:
        return "…"
    return "…" if re.search(r"[\\{^_]", text) else text


def _taken(part: Tag, selector: str) -> str:
    "The text of what `selector` finds, which is removed from `part`."
    return " ".join(" ".join(tag.extract().get_text() for tag in part.select(selector)).split())


def _record(part: Tag) -> dict[str, str]:
    heading, code = _taken(part, ":scope > :is(h2, h3), h1"), _taken(part, NOT_PROSE)
    text = re.sub(r"\s+(?=[.:] )", "", part.get_text())
    return {"section": heading, "heading": heading, "code": code, "text": " ".join(text.split())}


def records(page: str, html: str) -> Iterator[dict[str, object]]:
    "One for the page's opening, and one for each section and subsection."
    whole = BeautifulSoup(html, "html.parser")
    main, title = whole.select_one("main"), whole.select_one("h1.title")
    assert main and title, page
    name, crumbs = title.get_text(), whole.select(".quarto-secondary-nav .breadcrumb-item")[:-1]
    shared = {"title": name, "crumbs": [crumb.get_text() for crumb in crumbs]}
    _taken(main, f"{UNSEARCHED}, .quarto-page-breadcrumbs")
    for formula in main.select(".math"):
        formula.string = plain(formula.get_text())
    for label in main.select("dt, td:not(:last-child), th:not(:last-child)"):
        label.append(": ")
    for block in reversed(main.select(SENTENCES)):
        block.append(" " if block.get_text().rstrip().endswith(tuple(".:?!")) else ". ")
    for part in reversed(main.select("section.level2, section.level3")):  # the inner ones first
        record, anchor = _record(part.extract()), str(part["id"])
        if "entry" in part["class"]:
            # Quarto groups results by address. A query sets this one apart from its page.
            entry = {"href": f"{page}?entry={anchor}#{anchor}", "title": anchor, "entry": anchor}
            yield shared | record | entry | {"section": ""}
        elif record["text"] or record["code"]:
            yield shared | record | {"href": f"{page}#{anchor}"}
    # Without the #, Quarto would show a page's opening in place of its better sections.
    about = main.select_one(".description")
    heading = f"{name} {Path(page).stem} {about.get_text() if about else ''}"
    yield shared | _record(main) | {"href": f"{page}#", "section": "", "heading": heading}


if __name__ == "__main__":
    index = SITE / "search.json"
    pages = {re.split("[?#]", record["href"])[0] for record in json.loads(index.read_bytes())}
    found = [r for page in sorted(pages) for r in records(page, (SITE / page).read_text("utf-8"))]
    index.write_text(json.dumps(found), encoding="utf-8")
