"Files that earlier releases wrote still open. Never regenerate them: add a folder per format."

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from corr_ood import all as ood

FOLDERS = sorted(Path(__file__).with_name("released").iterdir())


def holding(name):
    folders = [folder for folder in FOLDERS if (folder / name).is_dir()]
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


@holding("runs")
def test_a_finished_run_gives_back_its_records_and_model(folder):
    done, unfinished = ood.read_runs(folder / "runs")
    assert (done.status, unfinished.status) == ("done", "missing")
    run = ood.Run.from_json(done.run)
    score = ood.evaluate(ood.load_model(folder / "runs" / run.id), run.data.build()["0.9"]["test"])
    assert score["loss"] == pytest.approx(done.scores["0.9"]["test"]["loss"][-1], abs=1e-5)


@holding("runs")
def test_an_unfinished_run_resumes_to_the_same_end(folder, tmp_path, capsys):
    copy = shutil.copytree(folder / "runs", tmp_path / "copy")
    run = ood.Run.from_json(json.loads((copy / "plan.json").read_bytes())["runs"][1])
    resumed, whole = ood.execute(run, copy, "cpu"), ood.execute(run, tmp_path / "new", "cpu")
    assert "from step 3" in capsys.readouterr().err
    assert resumed.logs["loss"] == pytest.approx(whole.logs["loss"], abs=1e-5)


@holding("model")
def test_a_saved_model_predicts_as_it_did(folder):
    then = pd.read_csv(folder / "predictions.csv")
    now = ood.predict(folder / "model", then[["dose", "ward"]])
    assert now.prediction.tolist() == then.prediction.tolist()
    assert now.p_yes.tolist() == pytest.approx(then.p_yes.tolist(), abs=1e-5)


KINDS = [
    pytest.param(path, Path(name).parts[0], id=f"{path.parent.name}-{Path(name).parent}")
    for path in sorted(FOLDERS[0].parent.glob("*/kinds.zip"))
    for name in zipfile.ZipFile(path).namelist()
    if name.endswith("model.json")
]


@pytest.mark.filterwarnings("ignore:Column")  # the rows hold an outlier and a new category
@pytest.mark.parametrize("archive, kind", KINDS)
def test_every_kind_of_saved_model_predicts_as_it_did(archive, kind, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    then = pd.read_csv(tmp_path / f"{kind}.csv")
    now = ood.predict(tmp_path / kind, tmp_path / ("pictures" if kind == "images" else "rows.csv"))
    pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_version_3_image_model_keeps_its_profile_when_it_is_saved_again(tmp_path):
    shutil.unpack_archive(FOLDERS[2] / "kinds.zip", tmp_path)
    red = [Image.new("RGB", (8, 8), (250, i, 0)) for i in range(30)]
    ood.recalibrate(tmp_path / "images", red, tmp_path / "new", ["dark", "light"] * 15)
    assert json.loads((tmp_path / "new/model.json").read_bytes())["format"] == 4
    for model in ("images", "new"):
        assert "100% of the new images" in ood.drift(tmp_path / model, red).finding[0]
