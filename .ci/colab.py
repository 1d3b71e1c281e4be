"""Points the notebooks and the site at the repository that settings.ini names.

`colab.py cells` gives every notebook its install cell. `colab.py site` adds the notebooks and
their buttons to the built site, where CORR_OOD_REPOSITORY stands in for an empty setting.
"""

import json
import os
import re
import sys
from configparser import ConfigParser
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PUBLISHED_AT = "gh-pages/notebooks"  # the branch that the workflow pushes the site to
INSTALL_CELL = """#| hide
def install(repository):
    "Install corr_ood where it is missing, as in Colab, and keep the libraries that are there."
    import subprocess
    import sys
    from importlib import metadata, util

    if util.find_spec("corr_ood") is None:
        assert repository, "corr_ood is missing. Put its git address in this cell's last line."
        keep = filter(util.find_spec, ["torch", "torchvision", "fastai", "numpy", "pandas"])
        wanted = [f"git+{repository}", *(f"{name}=={metadata.version(name)}" for name in keep)]
        pip = subprocess.run([sys.executable, "-m", "pip", "install", *wanted], capture_output=True)
        assert pip.returncode == 0, pip.stderr.decode()


install("ADDRESS")"""


def checked(address: str) -> str:
    address = address.strip().removesuffix("/").removesuffix(".git")
    if address and not re.fullmatch(r"https://github\.com/[\w-]+/[\w.-]+", address):
        sys.exit(f"Colab opens notebooks from https://github.com/OWNER/NAME; got {address!r}.")
    return address


def setting(root: Path = ROOT) -> str:
    settings = ConfigParser()
    settings.read(root / "settings.ini", encoding="utf-8")
    return checked(settings["DEFAULT"]["repository"])


def runnable(root: Path) -> dict[Path, Any]:
    "The notebooks that have code to run."
    found = {path: json.loads(path.read_bytes()) for path in sorted(root.glob("nbs/*.ipynb"))}
    return {p: nb for p, nb in found.items() if any(c["cell_type"] == "code" for c in nb["cells"])}


def with_install_cell(notebook: Any, address: str) -> str:
    "The notebook's text, with the install cell just below its title."
    source = INSTALL_CELL.replace("ADDRESS", address).splitlines(keepends=True)
    blank: Any = {"cell_type": "code", "id": "install", "execution_count": None, "metadata": {}}
    title, *rest = (cell for cell in notebook["cells"] if cell["id"] != "install")
    cells = [title, {**blank, "outputs": [], "source": source}, *rest]
    text = json.dumps({**notebook, "cells": cells}, indent=1, sort_keys=True, ensure_ascii=False)
    return text + "\n"


def write_cells(root: Path, address: str) -> None:
    for path, notebook in runnable(root).items():
        if (text := with_install_cell(notebook, address)) != path.read_text(encoding="utf-8"):
            path.write_text(text, encoding="utf-8")


def colab_url(address: str, name: str) -> str:
    repository = address.removeprefix("https://github.com/")
    return f"https://colab.research.google.com/github/{repository}/blob/{PUBLISHED_AT}/{name}"


def buttons(address: str, name: str) -> str:
    links = [f'href="{colab_url(address, name)}">Open in Colab'] if address else []
    links.append(f'href="notebooks/{name}" download>Download the notebook')
    tags = "".join(f'<a class="btn btn-outline-primary btn-sm" {link}</a>' for link in links)
    return f'<nav class="notebook-links">{tags}</nav>'


def with_source_links(page: str, address: str) -> str:
    "nbdev's links to the source lack the address, and lead nowhere without one."
    link = rf'<a href="{address}/blob/\1>source</a>' if address else ""
    return re.sub(r'<a href="\.?/blob/([^>]*)>source</a>', link, page)


def write_site(root: Path, site: Path, address: str) -> None:
    (site / "notebooks").mkdir(exist_ok=True)
    (site / ".nojekyll").touch()
    for path in sorted(root.glob("nbs/*.ipynb")):  # also those without code, which others link to
        (site / "notebooks" / path.name).write_bytes(path.read_bytes())
    for path, notebook in runnable(root).items():
        text = with_install_cell(notebook, address)
        if address:  # Colab cannot follow a relative link
            text = re.sub(r"\]\((?:nbs/)?([\w.]+\.ipynb)", rf"]({colab_url(address, '')}\1", text)
        (site / "notebooks" / path.name).write_text(text, encoding="utf-8")
        page = site / re.sub(r"^\d+[a-z]?_", "", f"{path.stem}.html")  # as nbdev names it
        top, title, rest = page.read_text(encoding="utf-8").partition('id="title-block-header"')
        rest = rest.replace("</header>", "</header>" + buttons(address, path.name), 1)
        page.write_text(top + title + with_source_links(rest, address), encoding="utf-8")


if __name__ == "__main__":
    if sys.argv[1:] == ["cells"]:
        write_cells(ROOT, setting())
    elif sys.argv[1:] == ["site"]:
        write_site(ROOT, ROOT / "_docs", setting() or checked(os.getenv("CORR_OOD_REPOSITORY", "")))
    else:
        sys.exit(__doc__)
