"The book, the guides and the machinery keep to their places, and packages to their layers."

import ast
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NBS = ROOT / "nbs"
MODULES = sorted((ROOT / "corr_ood").rglob("[!_]*.py"))
# A package imports from its own layer and the earlier ones.
LAYERS = [
    {"errors", "style", "progress"},
    {"losses", "theory", "data", "models"},
    {"callback"},
    {"experiment"},
    {"papers", "compare"},
    {"bench", "commands", "cli", "trained", "all"},
]
LAYER = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}


def cells(path, kind):
    found = json.loads(path.read_bytes())["cells"]
    return [
        cell | {"source": "".join(cell["source"])} for cell in found if cell["cell_type"] == kind
    ]


def imports(path):
    "Each import in a module, as (the dotted parts of its source, the names taken)."
    own = path.relative_to(ROOT).with_suffix("").parts
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            base = own[: -node.level] if node.level else ()
            yield (
                (*base, *filter(None, (node.module or "").split("."))),
                [a.name for a in node.names],
            )
        elif isinstance(node, ast.Import):
            yield from ((tuple(alias.name.split(".")), []) for alias in node.names)


def test_chapters_are_numbered_without_gaps():
    names = sorted(p.stem for p in NBS.iterdir() if p.suffix in (".ipynb", ".qmd"))
    numbers = [name.split("_")[0] for name in names if name != "index"]
    assert numbers == [f"{n:02}" for n in range(1, len(numbers) + 1)] and len(numbers) <= 32


def test_every_module_comes_from_a_chapter_or_its_namesake_in_lib():
    owners = {
        module: path.relative_to(NBS).with_suffix("")
        for path in NBS.rglob("[!.]*.ipynb")
        for cell in cells(path, "code")
        for module in re.findall(r"^#\| default_exp (\S+)", cell["source"], re.M)
    }
    paths = (p.relative_to(ROOT / "corr_ood").with_suffix("") for p in MODULES)
    assert {".".join(path.parts) for path in paths} == set(owners)
    for module, owner in owners.items():
        assert len(owner.parts) == 1 or owner.parts == ("lib", *module.split(".")), module


@pytest.mark.parametrize("path", MODULES, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_a_module_respects_the_layers_and_others_private_names(path):
    own = path.relative_to(ROOT).with_suffix("").parts[1:]
    for (top, *rest), names in imports(path):
        if top == "corr_ood" and rest:
            assert LAYER[rest[0]] <= LAYER[own[0]] and (own[0], rest[0]) != ("compare", "papers")
            assert [name for name in names if name.startswith("_")] == []
        if own[0] in ("losses", "theory"):
            assert top not in ("fastai", "pandas", "torchvision")


def test_modules_offer_only_public_names_and_document_what_they_share():
    from corr_ood import all as ood

    for path in MODULES:
        tree = ast.parse(path.read_text(encoding="utf-8"))
        offered = next(n.value for n in tree.body if ast.unparse(n).startswith("__all__"))
        assert set(ast.literal_eval(offered)) <= {*ood.__all__, "main"}, path
        shared = [n for n in tree.body if getattr(n, "name", "_")[0] != "_"]
        assert [n for n in (tree, *shared) if not ast.get_docstring(n)] == [], path


def test_cells_are_short_enough_to_read():
    limits = dict.fromkeys(NBS.glob("[0-9]*.ipynb"), 30) | dict.fromkeys(
        NBS.glob("lib/**/*.ipynb"), 45
    )
    for path, most in limits.items():
        lengths = [len(cell["source"].splitlines()) for cell in cells(path, "code")]
        assert max(lengths, default=0) <= most, path


def test_guides_use_only_public_names():
    from corr_ood import all as ood

    for path in NBS.glob("guides/**/*.ipynb"):
        shown = [c["source"] for c in cells(path, "code") if "#| hide" not in c["source"]]
        assert set(re.findall(r"(?<!\w)ood\.(\w+)", "\n".join(shown))) <= {*ood.__all__, "__all__"}


def test_links_between_notebooks_lead_somewhere():
    for path in NBS.rglob("[!.]*.ipynb"):
        text = "\n".join(cell["source"] for cell in cells(path, "markdown"))
        links = re.findall(r"\]\(([\w./]+\.(?:ipynb|qmd))", text)
        assert [link for link in links if not (path.parent / link).exists()] == [], path


def test_no_stored_output_shows_where_the_libraries_are_installed():
    paths = sorted(NBS.rglob("*.ipynb"))
    outputs = {path: str([cell["outputs"] for cell in cells(path, "code")]) for path in paths}
    assert [path.name for path, text in outputs.items() if "site-packages" in text] == []
