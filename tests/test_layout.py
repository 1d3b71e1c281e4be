"The notebooks read in order, and each exports the module it is named after."

import ast
import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "nbs").glob("[0-6]*.ipynb"))
MODULES = ["corr_ood." + path.stem.split("_", 1)[1] for path in NOTEBOOKS]


def imported(path):
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            for node in ast.walk(ast.parse("".join(cell["source"]))):
                if isinstance(node, ast.ImportFrom):
                    yield node.module


@pytest.mark.parametrize("place", range(len(NOTEBOOKS)), ids=[path.stem for path in NOTEBOOKS])
def test_a_notebook_imports_only_from_earlier_ones(place):
    names = set(imported(NOTEBOOKS[place]))
    assert {name for name in names if name.startswith("corr_ood.")} <= set(MODULES[:place])
    if NOTEBOOKS[place].name[0] in "01" and MODULES[place] != "corr_ood.data.loaders":
        assert not any(name.startswith("fastai") for name in names)


def test_every_module_comes_from_a_notebook():
    files = (ROOT / "corr_ood").rglob("[!_]*.py")
    assert {".".join(p.relative_to(ROOT).with_suffix("").parts) for p in files} == set(MODULES)
