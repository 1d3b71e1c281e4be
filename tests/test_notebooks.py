"Every notebook as Colab runs it: alone, in a fresh kernel and an empty folder, once installed."

import json
import re

import nbformat
import pytest
from environments import ROOT, Environment, declared
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

pytestmark = pytest.mark.installed
NOTEBOOKS = [p for p in sorted(ROOT.glob("nbs/*.ipynb")) if '"cell_type": "code"' in p.read_text()]
FAKE_DRIVE = """
import pathlib, sys, types
drive = types.SimpleNamespace(mount=lambda path: pathlib.Path(path, "MyDrive").mkdir(0o777, 1, 1))
sys.modules["google.colab"] = types.SimpleNamespace(drive=drive)
"""


@pytest.fixture(scope="session")
def user(built, tmp_path_factory):
    "The wheel with no extras, and a kernel."
    folder = tmp_path_factory.mktemp("user")
    return Environment(folder, [*declared(), "ipykernel"]).install(built["wheel"])


def sources(path):
    cells = nbformat.read(path, 4).cells
    return [c.source for c in cells if c.cell_type == "code" and "#| slow" not in c.source]


def run(cells, environment, folder):
    "Execute the cells in a new kernel, and return what they printed."
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    kernel = KernelManager(transport="ipc", ip=f"{folder}/.kernel")
    kernel.kernel_spec.argv[0] = str(environment.python)
    variables = {k: v for k, v in environment.variables.items() if k != "CORR_OOD_DATA"}
    try:
        NotebookClient(notebook, kernel, timeout=600).execute(cwd=str(folder), env=variables)
    finally:
        kernel.shutdown_kernel(now=True)
    return "".join(output.get("text", "") for cell in notebook.cells for output in cell.outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_alone(path, user, tmp_path_factory):
    where = "import corr_ood; print(corr_ood.__file__)"
    printed = run([*sources(path), where], user, tmp_path_factory.mktemp("empty"))
    assert str(user.packages / "corr_ood") in printed
    if path.stem == "index":
        erm, rvp = (float(re.search(rf"{name} (0\.\d+)", printed)[1]) for name in ("ERM", "RVP"))
        assert erm < 0.3 and rvp > 0.6


def test_the_switch_trains_on_the_drive_and_resumes(user, tmp_path):
    cells = sources(ROOT / "nbs" / "47a_papers.elastic.ipynb")
    switched = cells[-1].replace('PRESET = "shipped"', 'PRESET = "smoke"')
    printed = run([FAKE_DRIVE, *cells[:-1], switched, switched], user, tmp_path)
    assert len(list(tmp_path.glob("drive/MyDrive/corr_ood/runs/elastic-smoke/*/result.json"))) == 4
    assert "Skipping 4 finished" in printed


def test_the_first_cell_installs_the_package_and_replaces_nothing(built, colab, tmp_path):
    bare = Environment(tmp_path / "env", [*declared(), "ipykernel"])
    bare.variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads 0 as yes
    listing = "python", "-m", "pip", "list", "--format=json"
    before = json.loads(bare.run(*listing, cwd=tmp_path).stdout)
    with pytest.raises(CellExecutionError, match="Put its git address"):
        run([colab.INSTALL_CELL.replace("ADDRESS", "")], bare, tmp_path)

    install = colab.INSTALL_CELL.replace("ADDRESS", built["git"].removeprefix("git+"))
    run([install, *sources(ROOT / "nbs" / "12_data.digits.ipynb")], bare, tmp_path)
    after = json.loads(bare.run(*listing, cwd=tmp_path).stdout)
    assert [p for p in after if p["name"].replace("-", "_") != "corr_ood"] == before != after
