"Studies and model folders: replaced, moved, cut off, recalibrated, or from a stranger."

import errno
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoost
from clinics import TOKEN, clinics, lines
from test_promises import FIRST as RELEASE
from test_promises import released_study

from corr_ood.all import InputError, compare, predict, read_runs, recalibrate, report

LINEAR = dict(model="linear", **TOKEN)
TABLE = clinics([0.5] * 2, n=40)


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    out = tmp_path_factory.mktemp("blend")
    compare(clinics([0.5] * 2, n=300), out, "ill", "site", **TOKEN | {"steps": 50})
    return out


def results(folder):
    return {path.parent.name: path.read_bytes() for path in folder.rglob("result.json")}


def test_other_content_is_never_overwritten_silently(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    arguments, options = (clinics([0.5], n=30), tmp_path, "ill"), LINEAR
    with pytest.raises(InputError, match="holds other content"):
        compare(*arguments, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]
    compare(*arguments, overwrite=True, **options)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="holds other content"):
        compare(*arguments, **options | {"model": "mlp"})


def test_a_moved_study_trains_nothing(blend, tmp_path, monkeypatch):
    moved = shutil.copytree(blend, tmp_path / "moved")
    growing, fit = [], CatBoost.fit
    monkeypatch.setattr(CatBoost, "fit", lambda *a, **k: growing.append(fit(*a, **k)))
    compare(clinics([0.5] * 2, n=300), moved, "ill", "site", **TOKEN | {"steps": 50})
    assert results(moved) == results(blend) and len(growing) == 1  # the final trees
    assert not any(str(blend).encode() in content for content in results(blend).values())


def test_a_released_study_resumes_after_a_move(tmp_path):
    released_study(tmp_path / "then")
    study = (tmp_path / "then").rename(tmp_path / "now")
    before, options = results(study), LINEAR | {"methods": ["rvp"], "steps": 4, "seeds": None}
    compare(RELEASE / "study.csv", study, "ill", "site", **options)
    assert results(study) == before


def test_only_a_run_that_was_trained_on_other_inputs_is_trained_again(tmp_path):
    first = compare(TABLE, tmp_path, "ill", "site", **LINEAR)
    path = next(tmp_path.glob("runs/*/result.json"))
    stored = json.loads(path.read_bytes())
    path.write_text(json.dumps(stored | {"data": stored["data"] | {"checksum": "other"}}))
    before = results(tmp_path)
    assert compare(TABLE, tmp_path, "ill", "site", **LINEAR).rows == first.rows
    changed = [name for name, content in results(tmp_path).items() if content != before[name]]
    assert changed == [path.parent.name] and json.loads(path.read_bytes())["data"] == stored["data"]


def test_after_overwrite_the_runs_describe_only_the_new_data(tmp_path):
    compare(TABLE, tmp_path, "ill", "site", **LINEAR)
    new = compare(clinics([0.9] * 2, 1, 30), tmp_path, "ill", "site", overwrite=True, **LINEAR)
    reported = [row["accuracy"] for row in report(read_runs(tmp_path / "runs")).rows]
    assert reported == pytest.approx([row["accuracy"] for row in lines(new, "erm")], abs=0.01)
    assert len(results(tmp_path)) == 7 and len(list(tmp_path.glob("runs/trees-*"))) == 1


def test_at_every_step_of_a_replacement_there_is_the_old_model_or_the_new(tmp_path, monkeypatch):
    out, flipped, moments = tmp_path / "out", TABLE.assign(ill=1 - TABLE.ill), []
    compare(TABLE, out, "ill", "site", **LINEAR)
    old, rename = predict(out, TABLE), Path.replace

    def watched(path, to):  # a copy of the folder is what a kill at this instant would leave
        if Path(to).parent.name == "model":
            moments.append(shutil.copytree(out / "model", tmp_path / f"killed-{len(moments)}"))
        return rename(path, to)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched)
        compare(flipped, out, "ill", "site", overwrite=True, **LINEAR)
    new, left = predict(out, TABLE), [predict(folder, TABLE) for folder in moments]
    assert [(found.equals(old), found.equals(new)) for found in left] == [(1, 0), (1, 0), (0, 1)]


@pytest.mark.parametrize("name", ["data-", ".next", ".model.json", ".report"])
def test_a_full_disk_gives_one_message_and_leaves_the_old_model(cli, tmp_path, monkeypatch, name):
    out, opened = tmp_path / "out", Path.open
    compare(TABLE, out, "ill", **LINEAR)
    old = predict(out, TABLE)
    TABLE.assign(ill=1 - TABLE.ill).to_csv(tmp_path / "t.csv", index=False)

    def full(path, mode="r", *args, **options):
        file = opened(path, mode, *args, **options)
        if "w" in mode and name in path.name:
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", full)
    options = "--target ill --model linear --steps 2 --seeds 1 --workers 1 --overwrite".split()
    status, _, err = cli("compare", tmp_path / "t.csv", "--out", out, *options)
    assert status == 1 and "Free some space" in err.splitlines()[-1]
    assert predict(out, TABLE).equals(old) and len(list((out / "model").iterdir())) == 2
    assert not [*out.rglob("data-*"), *out.rglob("*.partial")]


def test_a_killed_process_leaves_no_copy_of_the_data(tmp_path, spawn, wait_for):
    script = (
        "import sys, time, pathlib; from corr_ood.compare.contest.cleanup import short_lived\n"
        "with short_lived(pathlib.Path(sys.argv[1])) as path: path.touch(); time.sleep(600)"
    )
    process = spawn("-c", script, staged := tmp_path / "data")
    wait_for(staged.exists)
    process.kill()
    wait_for(lambda: not staged.exists())


def edited(source, folder, **changes):
    shutil.copytree(source, folder)
    about = json.loads((folder / "model.json").read_bytes()) | changes
    (folder / "model.json").write_text(json.dumps({k: v for k, v in about.items() if v != ...}))
    return folder


def network(name, **options):
    return {"network": {"call": name, "with": options}}


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"recipe": ...}, "recipe: Field required"),
        ({"format": 5}, "newer corr_ood"),
        ({"classes": ["one"]}, "disagree"),
        ({"n_in": [10**9]}, "n_in"),
        ({"recipe": [{"codes": [0]}, {"codes": [0, 1]}]}, "confuses"),
        ({"columns": "dose"}, "columns"),
        (network("mlp", hidden=[10**6, 10**6]), "do not fit"),  # four terabytes
        (network("mlp", hidden="wide"), "do not fit"),
        (network("mlp", hidden=[1] * 10**5), "more layers"),
        (network("os:getcwd"), "not built in"),
        (network("FineTuned", backbone="timm/hf-hub:someone/net"), "If you trust it"),
    ],
)
def test_an_edited_description_is_refused(tmp_path, changes, message):
    folder = edited(RELEASE / "model", tmp_path / "model", **changes)
    with pytest.raises(InputError, match=message):
        predict(folder, pd.DataFrame({"dose": [1.0], "ward": ["a"]}))


def test_a_wide_table_is_never_encoded_whole(tmp_path):
    rng, levels = np.random.default_rng(0), [f"v{i}" for i in range(100)]
    columns = [{"name": f"c{i}", "levels": levels} for i in range(100)]
    shape = dict(columns=columns, recipe=[{"codes": list(range(100))}] * 100, n_in=[10_000])
    version_2 = dict(format=2, members=[{"constant": [0.25, 0.75]}], **shape)
    folder = edited(RELEASE / "model", tmp_path / "model", **version_2)
    table = pd.DataFrame(rng.choice(levels, (3000, 100))).add_prefix("c")
    tracemalloc.start()
    found = predict(folder, table)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert set(found.p_yes) == {0.75} and peak < 60e6  # encoded whole it is 120 MB


def test_predict_keeps_the_index_and_warns_of_other_units(blend, recwarn):
    some = clinics([0.5], seed=3, n=200).iloc[::-3]
    assert predict(blend, some).index.equals(some.index) and not recwarn
    with pytest.warns(UserWarning, match="'lab' is far outside the training data"):
        predict(blend, some.assign(lab=some.lab * 12))


def test_recalibration_brings_risks_to_a_new_sites_level(cli, blend, tmp_path):
    site = clinics([0.5], seed=2, n=3000, rate=0.1)
    site.head(30).to_csv(labelled := tmp_path / "labelled.csv", index=False)
    assert cli("recalibrate", blend, labelled, "--out", out := tmp_path / "site")[0] == 0
    before, after = (predict(model, site).p_1 for model in (blend, out))
    assert np.mean((after - site.ill) ** 2) < 0.7 * np.mean((before - site.ill) ** 2)
    again = recalibrate(out, labelled, tmp_path / "again")  # starts from the original outputs
    np.testing.assert_allclose(predict(again, site).p_1, after)
    for folder, message in [(blend / "model", "model itself"), (blend, "other content")]:
        with pytest.raises(InputError, match=message):
            recalibrate(blend, labelled, folder)


def test_a_version_1_model_is_recalibrated_when_told_its_target(tmp_path):
    table = pd.read_csv(RELEASE / "study.csv")
    table["ill"] = table.ill.where(table.index % 3 == 0, "yes")
    with pytest.raises(InputError, match="Set target"):
        recalibrate(RELEASE / "model", table, tmp_path)
    recalibrate(RELEASE / "model", table, tmp_path, "ill")
    assert (predict(tmp_path, table).p_yes > predict(RELEASE / "model", table).p_yes).mean() > 0.9
    assert json.loads((tmp_path / "model.json").read_bytes())["reading"] == 1
