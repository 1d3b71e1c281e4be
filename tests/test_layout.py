"The notebooks read in order, and each exports the module it is named after."

import ast
import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "nbs").glob("[0-6]*.ipynb"))
MODULES = ["corr_ood." + path.stem.split("_", 1)[1] for path in NOTEBOOKS]


# What the exported code of each decade must do without.
FORBIDDEN = {
    "0": ("fastai", "pandas", "torchvision"),
    "1": ("fastai",),
    "5": ("corr_ood.papers",),
}


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("place", range(len(NOTEBOOKS)), ids=[path.stem for path in NOTEBOOKS])
def test_a_notebook_imports_only_from_earlier_ones(place):
    path = NOTEBOOKS[place]
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    names = {name for source in code for name in imported(source)}
    assert {name for name in names if name.startswith("corr_ood.")} <= set(MODULES[:place])
    exported = [name for s in code if s.startswith("#| export") for name in imported(s)]
    if MODULES[place] != "corr_ood.data.loaders":
        assert [name for name in exported if name.startswith(FORBIDDEN.get(path.name[0], ()))] == []


def test_every_module_comes_from_a_notebook():
    files = (ROOT / "corr_ood").rglob("[!_]*.py")
    assert {".".join(p.relative_to(ROOT).with_suffix("").parts) for p in files} == set(MODULES)
