"""Makes the chapters and guides runnable anywhere, with or without a public address.

`colab.py cells` gives each its install cell. `colab.py site` adds the notebooks and their buttons
to the built site, where CORR_OOD_REPOSITORY stands in for an empty `repository` in settings.ini.
"""

import json
import os
import posixpath
import re
import sys
from configparser import ConfigParser
from pathlib import Path
from typing import Any

from reference import ENTRY

ROOT = Path(__file__).parents[1]
PUBLISHED_AT = "gh-pages/notebooks"  # the branch that the workflow pushes the site to
FROM_ADDRESS = """#| hide
from importlib.util import find_spec

if not find_spec("corr_ood"):
    %pip install -q git+ADDRESS
    assert find_spec("corr_ood"), "The install failed. pip's message above says why.\""""
FROM_WHEEL = """#| hide
import os
from glob import glob
from importlib import import_module, util

if not util.find_spec("corr_ood"):
    print("This needs corr_ood's wheel: the .whl file under 'Run this page' on the site.")
    if "google.colab" in str(get_ipython()):  # noqa: F821
        import_module("google.colab.files").upload()
    wheels = sorted(glob("corr_ood-*-any*.whl"), key=os.path.getmtime)
    assert wheels, "Put the wheel in this folder, and run this cell again."
    wheel = wheels[-1].split("-any")[0] + "-any.whl"  # pip refuses a browser's "... (1).whl"
    os.replace(wheels[-1], wheel)
    %pip install -q {wheel}
    assert util.find_spec("corr_ood"), "pip failed. Download the wheel anew, then rerun this.\""""
RELATIVE_LINK = re.compile(r"\]\(([\w./]+\.(?:ipynb|qmd))")
CITATION = re.compile(r"(?<!\w)-?@([a-z]+)(\d{4}\w*)")  # the keys of references.bib
SOLUTION = "#### Solution"  # opens a cell, and a section that is folded
DOWNLOADS_MARK = "<!-- The site links the downloads here. -->"


def checked(address: str) -> str:
    address = address.strip().removesuffix("/").removesuffix(".git")
    if address and not re.fullmatch(r"https://github\.com/[\w-]+/[\w.-]+", address):
        sys.exit(f"Colab opens notebooks from https://github.com/OWNER/NAME; got {address!r}.")
    return address


def setting(root: Path = ROOT) -> str:
    settings = ConfigParser()
    settings.read(root / "settings.ini", encoding="utf-8")
    return checked(settings["DEFAULT"]["repository"])


def install_cell(address: str) -> str:
    return FROM_ADDRESS.replace("ADDRESS", address) if address else FROM_WHEEL


def runnable(root: Path) -> dict[str, Any]:
    "The chapters and guides that have code to run, by their path in `nbs`."
    paths = sorted([*root.glob("nbs/*.ipynb"), *root.glob("nbs/guides/**/*.ipynb")])
    found = {p.relative_to(root / "nbs").as_posix(): json.loads(p.read_bytes()) for p in paths}
    return {n: nb for n, nb in found.items() if any(c["cell_type"] == "code" for c in nb["cells"])}


def with_install_cell(notebook: Any, address: str) -> str:
    "The notebook's text, with the install cell just below its title."
    source = install_cell(address).splitlines(keepends=True)
    blank: Any = {"cell_type": "code", "id": "install", "execution_count": None, "metadata": {}}
    title, *rest = (cell for cell in notebook["cells"] if cell["id"] != "install")
    cells = [title, {**blank, "outputs": [], "source": source}, *rest]
    text = json.dumps({**notebook, "cells": cells}, indent=1, sort_keys=True, ensure_ascii=False)
    return text + "\n"


def write_cells(root: Path, address: str) -> None:
    for name, notebook in runnable(root).items():
        path, text = root / "nbs" / name, with_install_cell(notebook, address)
        if text != path.read_text(encoding="utf-8"):
            path.write_text(text, encoding="utf-8")


def page_of(name: str) -> str:
    "Where a notebook is on the site. The machinery has no pages, only its notebooks."
    if name.startswith("lib/"):
        return f"notebooks/{name}"
    return re.sub(r"^\d+_", "", posixpath.splitext(name)[0]) + ".html"


def with_site_links(text: str, name: str, address: str) -> str:
    """A notebook that travels alone cannot follow relative links, so they lead to the site.

    So do its citations and the reference's headings, which only the site fills in.
    With no address they lead to the site's root, which download.js fills in.
    """
    owner, _, project = address.removeprefix("https://github.com/").partition("/")
    site = f"https://{owner}.github.io/{project}/" if address else "../" * (name.count("/") + 1)

    def link(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), match[1]))
        return f"]({site}{page_of(target)}"

    def cited(match: re.Match[str]) -> str:
        return f"[{match[1].title()} {match[2]}]({site}{page_of(name)}#ref-{match[1]}{match[2]})"

    text = re.sub(r"\[([^\[\]]*@[a-z]+\d{4}[^\[\]]*)\]", r"(\1)", RELATIVE_LINK.sub(link, text))
    if name.startswith("guides/reference/"):
        text = ENTRY.sub(rf"### [\1]({site}{page_of(name)}#\1)", text)
    return CITATION.sub(cited, text)


def for_download(notebook: Any, name: str, address: str) -> str:
    "The notebook's text, with its links leading to the site and its solutions collapsed."
    cells, collapsed = [], []
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            if text.startswith(SOLUTION):  # a collapsed heading still shows all of its own cell
                heading, _, text = text.partition("\n")
                collapsed.append(key := f"{cell['id']}-heading")
                marks = {"id": key, "jp-MarkdownHeadingCollapsed": True}
                cells.append({**cell, "id": key, "metadata": marks, "source": [heading]})
            text = with_site_links(text, name, address)
        cells.append({**cell, "source": text.splitlines(keepends=True)})
    metadata = {**notebook["metadata"], "colab": {"collapsed_sections": collapsed}}
    return with_install_cell({**notebook, "cells": cells, "metadata": metadata}, address)


def how_to_run(address: str, name: str, wheel: str) -> str:
    "What stands below a page's title."
    top = "../" * name.count("/")
    download = f'<a class="notebook" href="{top}notebooks/{name}" download>the notebook</a>'
    script = f'<script src="{top}download.js"></script>'
    if address:
        repository = address.removeprefix("https://github.com/")
        colab = f"https://colab.research.google.com/github/{repository}/blob/{PUBLISHED_AT}/{name}"
        text = f'<a href="{colab}">open it in Colab</a>, or download {download} for Jupyter.'
        return f'<p class="how-to-run">To run this page, {text}</p>{script}'
    return f"""<details class="how-to-run"><summary>Run this page in Colab or Jupyter</summary><ol>
<li>Download {download} and <a href="{top}{wheel}" download>the wheel</a>,
which is this library as one file that pip can install.</li>
<li>In <a href="https://colab.research.google.com">Colab</a>, choose File &gt; Upload notebook.</li>
<li>Run the first cell, and pick the wheel when it asks for a file.</li>
</ol><p>For Jupyter, put both files in one folder.</p></details>{script}"""


def downloads(wheel: str, archive: str) -> str:
    "For the landing page, whose reader has no clone."
    return f"""<p>Download <a href="{wheel}" download>the wheel</a>, which is the library as one
file, or <a href="{archive}" download>the source archive</a>. With Python 3.11 or later, pip
installs either, with any extras in brackets (<code>images</code> adds pretrained networks, and
<code>dask</code> clusters):</p>
<div class="sourceCode"><pre class="sourceCode sh"><code class="sourceCode"\
>pip install "./{wheel}[images]"</code></pre></div>"""


def write_site(root: Path, site: Path, address: str) -> None:
    (site / ".nojekyll").touch()
    notebooks = runnable(root)
    wheel, archive = (next(site.glob(f"corr_ood-*.{end}")).name for end in ("whl", "tar.gz"))
    machinery = (  # has no pages, so a link leads to GitHub's view of it, or says what it does
        rf'<a href="{address}/blob/main/nbs/\2">\3</a>'
        if address
        else r'<a href="\1notebooks/\2" download>\3 (downloads a notebook)</a>'
    )
    for path in sorted(root.glob("nbs/**/[!.]*.ipynb")):
        name, text = path.relative_to(root / "nbs").as_posix(), path.read_text(encoding="utf-8")
        if name in notebooks:
            text = for_download(notebooks[name], name, address)
        (site / "notebooks" / name).parent.mkdir(parents=True, exist_ok=True)
        (site / "notebooks" / name).write_text(text, encoding="utf-8")
        if not name.startswith("lib/"):
            page = site / page_of(name)
            html = page.read_text(encoding="utf-8")
            html = html.replace(DOWNLOADS_MARK, downloads(wheel, archive))
            html = re.sub(r'<a href="((?:\.\.?/)*)(lib/[^"]*)">(.*?)</a>', machinery, html)
            top, title, rest = html.partition('id="title-block-header"')
            line = how_to_run(address, name, wheel) if name in notebooks else ""
            page.write_text(top + title + rest.replace("</header>", "</header>" + line, 1), "utf-8")


if __name__ == "__main__":
    if sys.argv[1:] == ["cells"]:
        write_cells(ROOT, setting())
    elif sys.argv[1:] == ["site"]:
        write_site(ROOT, ROOT / "_docs", setting() or checked(os.getenv("CORR_OOD_REPOSITORY", "")))
    else:
        sys.exit(__doc__)
