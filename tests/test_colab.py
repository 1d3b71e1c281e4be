"One setting decides where every Colab button and install cell points."

import json
import shutil

import pytest
from environments import ROOT

ADDRESS = "https://github.com/OWNER/NAME"
PAGE = '<header id="title-block-header"></header><a href="./blob/main/x.py#L1">source</a>'


@pytest.fixture
def project(tmp_path):
    (tmp_path / "nbs").mkdir()
    (tmp_path / "site").mkdir()
    shutil.copy(ROOT / "nbs" / "22_callback.risk.ipynb", tmp_path / "nbs")
    (tmp_path / "site" / "callback.risk.html").write_text(PAGE)
    return tmp_path


def first_code(path):
    cells = json.loads(path.read_bytes())["cells"]
    return next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def test_every_notebook_starts_with_the_install_cell(colab):
    cells = {first_code(path) for path in colab.runnable(ROOT)}
    assert cells == {colab.INSTALL_CELL.replace("ADDRESS", colab.setting())}


def test_the_setting_reaches_cells_buttons_and_links(colab, project):
    (project / "settings.ini").write_text(f"[DEFAULT]\nrepository = {ADDRESS}.git\n")
    colab.write_cells(project, colab.setting(project))
    colab.write_site(project, project / "site", colab.setting(project))
    copy = project / "site" / "notebooks" / "22_callback.risk.ipynb"
    for notebook in (copy, project / "nbs" / copy.name):
        assert first_code(notebook).endswith(f'install("{ADDRESS}")')
    page = (project / "site" / "callback.risk.html").read_text()
    opens = "https://colab.research.google.com/github/OWNER/NAME/blob/gh-pages/notebooks"
    assert f'"{opens}/{copy.name}"' in page and f'"{ADDRESS}/blob/main/x.py#L1"' in page
    assert f"]({opens}/02_losses.risk.ipynb)" in copy.read_text(encoding="utf-8")


def test_without_an_address_nothing_points_anywhere(colab, project):
    colab.write_site(project, project / "site", "")
    page = (project / "site" / "callback.risk.html").read_text()
    assert "Download" in page and "olab" not in page and "blob" not in page


@pytest.mark.parametrize("address", ["OWNER/NAME", ADDRESS + '")', "git@github.com:OWNER/NAME"])
def test_a_malformed_address_is_refused(colab, address):
    with pytest.raises(SystemExit, match="OWNER/NAME; got"):
        colab.checked(address)
