"From a user's data to a verdict and a model."

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import toys
from PIL import Image
from torch.utils.data import TensorDataset

from corr_ood.compare.deploy import predict
from corr_ood.compare.study import compare
from corr_ood.errors import InputError
from corr_ood.experiment.run import Spec

QUICK = dict(seeds=1, workers=1, quiet=True)


def clinics(agreements, seed=0, n=1000):
    "A lab value that works everywhere, and a ward that matches the label at each site's own rate."
    rng = np.random.default_rng(seed)
    site, ill = np.repeat(range(len(agreements)), n), rng.integers(2, size=n * len(agreements))
    ward = np.where(rng.random(len(ill)) < np.array(agreements)[site], ill, 1 - ill)
    return pd.DataFrame({"site": site, "lab": rng.normal(ill, 0.7), "ward": ward, "ill": ill})


def test_a_planted_shortcut_is_found_and_removed(tmp_path):
    outcome = compare(clinics([0.95, 0.8, 0.1]), tmp_path, "ill", "site", **QUICK)
    assert outcome.winner != "erm" and outcome.verdict.startswith("Use ")
    new = clinics([0.0], seed=1)
    assert (predict(tmp_path, new).prediction.astype(int) == new.ill).mean() > 0.7  # at best 0.76


@pytest.mark.parametrize("seed", range(3))
def test_no_winner_without_a_shortcut(tmp_path, seed):
    outcome = compare(clinics([0.8] * 3, seed, n=200), tmp_path, "ill", "site", **QUICK)
    assert outcome.winner == "erm" and len(outcome.gains) == 10


def test_heart_from_the_command_line(cli, tmp_path, real_data):
    heart = real_data("heart/heart.csv")
    options = ["--target", "disease", "--domain", "hospital", "--methods", "rvp", "--workers", 1]
    status, out, _ = cli("compare", heart, "--out", tmp_path, *options, "--json")
    erm = [row for row in json.loads(out) if row["method"] == "erm"]
    assert status == 0 and [row["n"] for row in erm] == [294, 303, 200, 123]
    assert np.mean([row["accuracy"] for row in erm]) >= 72  # logistic regression's
    assert "Skipping 48" in cli("compare", heart, "--out", tmp_path, *options)[2]


def test_predict_in_a_fresh_process_on_a_messy_file(tmp_path):
    table = clinics([0.9, 0.8], n=60).replace(
        {"ill": {0: "=well", 1: "ill"}, "ward": {0: "A", 1: "B"}}
    )
    table.to_csv(tmp_path / "train.csv", index=False)
    outcome = compare(
        tmp_path / "train.csv", tmp_path / "out", "ill", "site", model="mlp", steps=30, **QUICK
    )
    assert {row["method"] for row in outcome.rows} == {"erm", "correlation"}  # two domains
    expected = predict(tmp_path / "out", table)
    (tmp_path / "out" / "model").rename(tmp_path / "moved")
    messy = table[["ward", "lab"]].assign(ward=table.ward.str.lower()).rename(columns=str.upper)
    messy.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False, encoding="utf-16")

    script = "from corr_ood.cli import main; raise SystemExit(main())"
    command = [sys.executable, "-c", script, "predict", tmp_path / "moved", tmp_path / "new.csv"]
    found = pd.read_csv(io.StringIO(subprocess.check_output(command, text=True)))
    assert found.prediction.tolist() == expected.prediction.replace("=well", "'=well").tolist()
    np.testing.assert_allclose(found.p_ill, expected.p_ill, atol=1e-6)
    assert sorted(path.name for path in (tmp_path / "moved").iterdir()) == [
        "model.json",
        "model.safetensors",
    ]


def test_regression(tmp_path):
    table = clinics([0.5] * 3, n=100).assign(cost=lambda t: 1000 + 50 * t.lab + 10 * t.ward)
    outcome = compare(table, tmp_path, "cost", "site", ignore=["ill"], methods=["vrex"], **QUICK)
    assert outcome.winner == "erm" and outcome.rows[0]["accuracy"] is None
    assert max(row["rmse"] for row in outcome.rows if row["method"] == "erm") < 1
    np.testing.assert_allclose(predict(tmp_path, table).prediction, table.cost, atol=2)


def test_datasets_with_the_users_own_model_and_method(tmp_path):
    data = {
        name: TensorDataset(split["train"].x, split["train"].y)
        for name, split in toys.sites(0).items()
    }
    options = dict(model=Spec(toys.network), methods={"jitter": Spec(toys.Jitter)}, steps=10)
    outcome = compare(data, tmp_path, **options, **QUICK)
    assert [gain.name for gain in outcome.gains] == ["jitter"]
    with pytest.raises(InputError, match="Pass its Spec"):
        predict(tmp_path, data["a"])
    assert len(predict(tmp_path, data["a"], network=Spec(toys.network))) == len(data["a"])


def test_other_content_is_never_overwritten_silently(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    arguments, options = (clinics([0.5], n=30), tmp_path, "ill"), dict(steps=2, **QUICK)
    with pytest.raises(InputError, match="holds other content"):
        compare(*arguments, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]
    compare(*arguments, overwrite=True, **options)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="holds other content"):
        compare(*arguments, model="mlp", **options)


@pytest.fixture
def photos(tmp_path):
    "Dark and light pictures in mixed forms, with clutter, and a camera that lacks one class."
    rng = np.random.default_rng(0)
    forms = [
        ("RGB", "jpg"),
        ("L", "PNG"),
        ("RGBA", "png"),
        ("P", "gif"),
        ("CMYK", "tif"),
        ("RGB", "webp"),
    ]
    for camera, label in [
        ("a", "dark"),
        ("a", "light"),
        ("b", "dark"),
        ("b", "light"),
        ("c", "light"),
    ]:
        folder = tmp_path / "photos" / camera / label
        (folder / ".ipynb_checkpoints").mkdir(parents=True)
        (folder / ".DS_Store").touch()
        for i, (mode, ending) in enumerate(forms):
            pixels = rng.integers(0, 60, (20 + i, 24, 3), dtype=np.uint8) + 180 * (label == "light")
            Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(folder / f"{i}.{ending}")
    return tmp_path / "photos"


def test_image_folders_on_cached_features(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("CORR_OOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("corr_ood.data.features._frozen", lambda *_: lambda x: x.mean((2, 3)))
    outcome = compare(photos, tmp_path / "out", methods=["erm"], **QUICK)
    assert [(row["domain"], row["accuracy"], row["auc"]) for row in outcome.rows] == [
        ("a", 100, 1),
        ("b", 100, 1),
        ("c", 100, None),
    ]
    assert "c has no examples of dark" in (tmp_path / "out" / "report.html").read_text()
    assert (
        predict(tmp_path / "out", photos / "a").prediction.tolist() == ["dark"] * 6 + ["light"] * 6
    )
    assert predict(tmp_path / "out", torch.ones(1, 3, 9, 9)).prediction.tolist() == ["light"]


def test_a_table_of_paths_trained_from_scratch(photos, tmp_path):
    paths = sorted(path.relative_to(tmp_path) for path in photos.glob("*/*/[0-9]*"))
    rows = [(str(path).replace("/", "\\"), *path.parts[1:3]) for path in paths]
    pd.DataFrame(rows, columns=["file", "camera", "shade"]).to_csv(tmp_path / "t.csv", index=False)
    options = dict(model="scratch", size=16, steps=2, methods=["erm"])
    compare(tmp_path / "t.csv", tmp_path / "out", "shade", "camera", **options, **QUICK)
    found = predict(tmp_path / "out", tmp_path / "t.csv")
    assert found.input.tolist() == [str(tmp_path / path) for path in paths]
    np.testing.assert_allclose(found.p_dark + found.p_light, 1, atol=1e-6)


def test_broken_and_repeated_images_are_named_first(cli, photos, tmp_path):
    (photos / "c/light/copy.jpg").write_bytes((photos / "a/light/0.jpg").read_bytes())
    (photos / "b/dark/0.jpg").write_bytes((photos / "b/dark/0.jpg").read_bytes()[:400])
    _, out, _ = cli("check", photos)
    assert f"Unreadable image: {photos / 'b/dark/0.jpg'}" in out and "copy.jpg" in out
    status, _, err = cli("compare", photos, "--out", tmp_path / "out")
    assert status == 2 and "b/dark/0.jpg" in err and not (tmp_path / "out").exists()
