"""What the site adds to the notebooks. nbdev calls `Page` on each, as pyproject.toml says.

As a script, it finishes the README after a build.
"""

import json
import re
from html import escape
from pathlib import Path
from symtable import SymbolTable, symtable
from typing import Any

from colab import SOLUTION
from fastcore.nbio import mk_cell
from nbdev.process import Processor
from reference import ENTRY, NBS, entry, entry_pages, index

ROOT = NBS.parent
INDEX_MARK = "<!-- The site lists the names here. -->"
# Code blocks, headings and links are matched only so that they are passed over.
NAME = re.compile(r"```.*?```|^#[^\n]*|\[[^\[\]]*\][({]|`(ood\.)?([^`\n]+)`", re.M | re.S)
# A learner or a loader has attributes of these names, so only `ood.predict` surely means ours.
AMBIGUOUS = {"predict", "batch_domain"}
HIDING = {"hide", "export"}  # nbdev's directives that leave a cell off the page


def with_links(text: str, seen: set[str]) -> str:
    "Link each public name to its entry, the first time that it is mentioned."

    def link(match: re.Match[str]) -> str:
        prefix, name = match.groups()
        if name not in entry_pages() or name in seen or (name in AMBIGUOUS and not prefix):
            return match[0]
        seen.add(name)
        return f"[{match[0]}](/{entry_pages()[name].as_posix()}#{name})"

    return NAME.sub(link, text)


def raw_html(html: str) -> str:
    return f"```{{=html}}\n{html}\n```"


def help_as_html(text: str) -> str:
    "A command's `--help` as a list that fits any screen, where argparse lays it out for one."
    parts = []
    for block in text.strip().split("\n\n"):
        heading, *items = re.split(r"\n  (?=\S)", block)
        if not items:
            tag = "pre" if block.startswith("usage:") else "p"
            parts.append(f"<{tag}>{escape(' '.join(heading.split()))}</{tag}>")
            continue
        rows = (re.split(r"\s{2,}", item) for item in items)
        pairs = (
            f"<dt><code>{escape(f)}</code></dt><dd>{escape(' '.join(w))}</dd>" for f, *w in rows
        )
        if heading not in ("positional arguments:", "options:"):
            parts.append(f"<p>{escape(heading)}</p>")
        parts.append(f"<dl>{''.join(pairs)}</dl>")
    return f'<div class="command-help">{"".join(parts)}</div>'


def _restyle(output: dict[str, Any]) -> None:
    "Make an output fit for a page."
    if "text" in output:  # as in a terminal, a carriage return wipes its line
        output["text"] = re.sub(r"[^\r\n]*\r(?!\n)", "", "".join(output["text"]))
    if (text := output.get("text", "")).startswith("usage: corr-ood"):
        output.clear()
        output.update(
            output_type="display_data", metadata={}, data={"text/html": help_as_html(text)}
        )
    # Any HTML output, such as a data frame, would make Quarto load scripts from another site.
    data = output.get("data", {})
    if html := data.pop("text/html", None):
        table = re.sub(r"<style.*?</style>| border=\"1\"", "", "".join(html), flags=re.S)
        data.setdefault("text/markdown", raw_html(table.replace('"dataframe"', '"table"')))


def prints_sentences(outputs: list[dict[str, Any]]) -> bool:
    "Whether a cell prints long lines, and no columns that wrapping would break."
    texts = (
        output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs
    )
    printed = "\n".join(map("".join, texts))
    return bool(re.search(r".{45}", printed)) and not re.search(r"\S  +\S", printed)


def with_folded_solutions(cells: list[Any]) -> list[Any]:
    "Fold all from each heading `#### Solution` to the next heading above it."
    start = mk_cell(raw_html('<details class="solution"><summary>Solution</summary>'), "markdown")
    end = mk_cell(raw_html("</details>"), "markdown")
    result, is_open = [], False
    for cell in cells:
        text = cell.source if cell.cell_type == "markdown" else ""
        if is_open and re.match(rf"#{{1,3}} |{SOLUTION}", text):
            result.append(end)
            is_open = False
        if text.startswith(SOLUTION):
            result.append(start)
            cell.source, is_open = text.partition("\n")[2], True
        result.append(cell)
    return result + [end] * is_open


def _globals_read(scope: SymbolTable) -> set[str]:
    own = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(_globals_read, scope.get_children()))


def fold_what_is_needed(cells: list[Any]) -> None:
    "Show, folded, each hidden cell that defines a name which the code on show reads."
    needed: set[str] = set()
    for cell in reversed([cell for cell in cells if cell.cell_type == "code"]):
        scope = symtable(re.sub(r"(?m)^( *)[%!]", r"\1pass  # ", cell.source), "cell", "exec")
        defined = {s.get_name() for s in scope.get_symbols() if s.is_local()}
        if cell.directives_.keys() & HIDING or cell.directives_.get("echo") == "false":
            if cell.get("id") == "install" or not defined & needed:
                continue
            only_imports = all(scope.lookup(name).is_imported() for name in defined)
            summary = "Imports" if only_imports else "Code that the cells below use"
            cell.directives_ = {k: v for k, v in cell.directives_.items() if k not in HIDING}
            code = cell.source.replace("#| echo: false\n", "")
            cell.source = f"#| code-fold: true\n#| code-summary: {summary}\n{code}"
        needed = (needed | _globals_read(scope)) - defined


class Page(Processor):
    "Numbers the chapters, folds code and solutions, and fills in the reference and links to it."

    def __init__(self, nb: Any) -> None:
        super().__init__(nb)
        # `exporti` only keeps a name out of `__all__`. nbdev would drop its cell before `begin`.
        for cell in nb.cells:
            cell.directives_.pop("exporti", None)
        fold_what_is_needed(nb.cells)

    def begin(self) -> None:
        self.path = Path(self.nb.path_)
        self.seen: set[str] = set()
        if number := re.match(r"\d+", self.path.name):
            front = next(cell for cell in self.nb.cells if cell.cell_type == "raw")
            title = json.dumps(f"{int(number[0])}. {self.nb.frontmatter_['title']}")
            front.source = re.sub(
                r"(?m)^title: .*(\n  .*)*", lambda _: f"title: {title}", front.source
            )

    def cell(self, cell: Any) -> None:
        for output in cell.get("outputs", []):
            _restyle(output)
        if prints_sentences(cell.get("outputs", [])):
            cell.source = f"#| classes: wrapped\n{cell.source}"
        if cell.cell_type == "markdown":
            if self.path.parent.name == "reference":
                cell.source = ENTRY.sub(self._entry, cell.source)
            cell.source = with_links(cell.source, self.seen).replace(INDEX_MARK, index())

    def end(self) -> None:
        self.nb.cells = with_folded_solutions(self.nb.cells)

    def _entry(self, heading: re.Match[str]) -> str:
        import corr_ood.all as ood

        self.seen = {heading[1]}
        return entry(heading[1], getattr(ood, heading[1]))


def finish_readme() -> None:
    "The README is read in the repository, where the pages are the notebooks in `nbs`."
    path = ROOT / "README.md"
    text = path.read_text(encoding="utf-8")
    path.write_text(re.sub(r"\]\((?:\./|/)?(?=[\w/]+\.(ipynb|qmd))", "](nbs/", text), "utf-8")


if __name__ == "__main__":
    finish_readme()
