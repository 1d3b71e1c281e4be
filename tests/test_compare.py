"From a user's data to a verdict, a report and a model."

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import toys
from bs4 import BeautifulSoup
from clinics import QUICK, TOKEN, clinics, lines
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight
from torch.utils.data import TensorDataset

from corr_ood.all import InputError, Spec, check, compare, predict, read_problem, recalibrate
from corr_ood.compare.contest.verdict import gains_over


def test_a_reversing_column_is_named_and_dropped_even_for_a_rare_outcome(tmp_path):
    table = clinics([0.9, 0.75, 0.15], rate=0.05)
    outcome = compare(table, tmp_path, "ill", "site", methods=["erm"], steps=60, **QUICK)
    assert outcome.winner == outcome.saved == "blend (without ward)"
    assert outcome.verdict.startswith("Use ") and "cannot tell" in outcome.verdict
    assert "without 'ward'" in " ".join(outcome.summary)
    new = clinics([0.0], seed=1, n=10_000, rate=0.05)
    risk = predict(tmp_path, new[["lab"]]).p_1
    assert roc_auc_score(new.ill, risk) > roc_auc_score(new.ill, new.lab) - 0.01
    assert risk.mean() == pytest.approx(0.05, abs=0.015)


def test_a_relation_that_only_fades_is_named_and_kept(tmp_path):
    table = clinics([0.97, 0.9, 0.8, 0.7, 0.6, 0.52], n=300)
    outcome = compare(table, tmp_path, "ill", "site", model="linear", **TOKEN)
    ((shortcut,), saved) = outcome.shortcuts, outcome.saved
    assert (shortcut.column, shortcut.reverses, saved) == ("ward", False, "erm")


def test_where_only_prevalence_differs_the_model_still_gives_risks(tmp_path):
    table = clinics([0.5] * 3, n=300, rate=[0.2, 0.5, 0.85])
    outcome = compare(table, tmp_path, "ill", "site", methods=["rvp"], steps=40, **QUICK)
    assert (outcome.winner, outcome.saved, outcome.shortcuts) == ("erm", "blend", [])
    assert "cannot tell" in outcome.verdict
    assert [gain.name.split()[0] for gain in outcome.gains] == ["rvp", "rvp"]
    truth = 1 / (1 + np.exp(-(table.lab - 0.5) / 0.49))
    assert np.abs(predict(tmp_path, table).p_1 - truth).mean() < 0.07


def test_edges_that_vary_by_site_seldom_make_a_winner():
    rng, winners = np.random.default_rng(0), 0
    for _ in range(100):
        base = rng.random((4, 1, 500)) < 0.75
        rivals = rng.random((10, 4, 1, 500)) < rng.normal(0.75, 0.05, (10, 4, 1, 1))
        winners += any(gain.wins for gain in gains_over(base, dict(enumerate(rivals))))
    assert winners <= 5


def test_a_challenger_that_wins_at_every_site_is_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2))
    y = 10 * x.prod(1)  # which networks of two steps cannot learn
    outcome = compare(x, tmp_path, y, np.arange(600) % 4, **TOKEN)
    assert outcome.winner == "trees" and outcome.verdict.startswith("Use trees")
    assert np.corrcoef(predict(tmp_path, x).prediction, y)[0, 1] > 0.95


def test_heart_from_the_command_line(cli, tmp_path, real_data):
    heart = real_data("heart/heart.csv")
    options = ["--target", "disease", "--domain", "hospital", "--methods", "erm", "--workers", 1]
    status, out, err = cli("compare", heart, "--out", tmp_path, *options, "--json")
    blend = [row for row in json.loads(out) if row["method"] == "blend"]
    assert status == 0 and [row["n"] for row in blend] == [294, 303, 200, 123]
    assert np.mean([row["accuracy"] for row in blend]) >= 72  # logistic regression's
    assert "At a new hospital" in err and "cannot tell" in err
    assert "Skipping 24" in cli("compare", heart, "--out", tmp_path, *options)[2]


def test_the_report_opens_in_the_datas_words_and_keeps_them_text(tmp_path):
    names = ["<script>alert(1)</script>", "北京协和医院", "A very long name, " * 4 + "ward 2"]
    table = clinics([0.5] * 3, n=40).rename(columns={"site": "Hospital", "ill": "<i>sepsis"})
    table["Hospital"] = np.array(names)[table.Hospital]
    compare(table, out := tmp_path / "my study", "<i>sepsis", "Hospital", metric="auc", **TOKEN)
    page = BeautifulSoup((out / "report.html").read_text("utf-8"), "html.parser")
    opening = page.select_one(".answer").text
    for phrase in [
        "predicts <i>sepsis",
        "new hospital",
        "range",
        "(AUC)",
        "constant",
        "study/model'",
    ]:
        assert phrase in opening
    assert not page.select("script, img, link")
    assert {site.contents[0].strip() for site in page.select(".site")} == set(names)


def test_regression(tmp_path):
    table = clinics([0.5] * 3, n=100).assign(cost=lambda t: 1000 + 50 * t.lab + 10 * t.ward)
    table.loc[table.site == 2, "cost"] += 6
    options = dict(ignore=["ill"], model="linear", methods=["erm"], **QUICK)
    outcome = compare(table, tmp_path, "cost", "site", **options)
    assert outcome.winner == "erm" and outcome.rows[0]["accuracy"] is None
    assert outcome.table.header == ["method", "RMSE", "MAE", "in-domain", "gap"]
    assert [row[0] for row in outcome.table.rows] == ["erm", "constant", "trees"]
    assert float(outcome.table.rows[0][-1]) > 1  # being new costs something
    np.testing.assert_allclose(predict(tmp_path, table).prediction, table.cost, atol=6)


def test_periods_are_predicted_from_their_past_alone(tmp_path):
    month = np.repeat([10, 9, 2, 1], 20)
    table = pd.DataFrame({"month": month, "x": np.arange(80) % 7, "y": month + np.arange(80) / 1e3})
    outcome = compare(table, tmp_path, "y", "month", ordered=True, model="linear", **TOKEN)
    misses = {row["domain"]: row["mae"] for row in lines(outcome, "constant")}
    assert misses == pytest.approx({"9": 9 - 1.5, "10": 10 - 4}, abs=0.1)
    assert "next month" in outcome.summary[1]


def test_a_unit_stops_a_model_from_scoring_by_memory(tmp_path):
    rng = np.random.default_rng(0)
    who = rng.integers(60, size=900)
    table = pd.DataFrame(rng.normal(rng.normal(size=(60, 3))[who], 0.01)).add_prefix("x")
    table = table.assign(patient=who, site=np.arange(900) % 3, ill=who % 2)
    options = dict(model="linear", **TOKEN)
    leaky = compare(table, tmp_path / "a", "ill", "site", unit=False, **options)
    honest = compare(table, tmp_path / "b", "ill", "site", **options)
    scores = [np.mean([row["accuracy"] for row in lines(o, "trees")]) for o in (leaky, honest)]
    assert scores[0] > 95 and scores[1] < 70


def test_many_sites_share_five_folds_and_each_has_a_score(tmp_path):
    table = clinics([0.5] * 110, n=8).iloc[5:]  # the first is too small to stand alone
    outcome = compare(table, tmp_path, "ill", "site", model="linear", **TOKEN)
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 5 * 3
    assert sum(row["n"] for row in lines(outcome, "erm")) == len(table)
    assert outcome.ranges["brier"].sites == 109


def test_one_absurd_cell_does_not_erase_its_column(tmp_path):
    table = clinics([0.5] * 2, n=100)
    table.loc[3, "lab"] = 1e300
    outcome = compare(table, tmp_path, "ill", "site", model="linear", **TOKEN | {"steps": 40})
    assert min(row["auc"] for row in lines(outcome, "erm")) > 0.75


def sexes(seed, n, agreement):
    "Height shows the sex, which mostly agrees with the illness."
    table = clinics([agreement] * 2, seed, n).rename(columns={"ward": "sex"})
    return table.assign(height=np.random.default_rng(seed + 1).normal(table.sex, 0.3))


@pytest.mark.parametrize("domain", [None, "site"])
def test_an_attribute_is_served_as_well_as_by_weighted_logistic_regression(tmp_path, domain):
    table, new, inputs = sexes(0, 600, 0.92), sexes(5, 4000, 0.5), ["lab", "height"]
    options = dict(attribute="sex", methods=["rvp" if domain else "erm"], steps=60, **QUICK)
    outcome = compare(
        table if domain else table.drop(columns="site"), tmp_path, "ill", domain, **options
    )
    weights = compute_sample_weight("balanced", 2 * table.ill + table.sex)
    rival = LogisticRegression().fit(table[inputs], table.ill, weights).predict(new[inputs])
    ours = predict(tmp_path, new[inputs]).prediction.astype(int)
    worst = [100 * (p == new.ill).groupby([new.ill, new.sex]).mean().min() for p in (ours, rival)]
    row = lines(outcome, outcome.saved)[-1]
    assert worst[0] > worst[1] - 3 and row["domain"] == "worst"
    assert row["low"] < worst[0] < row["high"] and lines(outcome, "erm")[-1]["high"] < worst[0]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"steps": 0}, "steps must be"),
        ({"seeds": -1}, "seeds must be"),
        ({"workers": 0}, "workers must be"),
        ({"size": 32}, "size is for images"),
        ({"metric": "rmse"}, "metric must be"),
        ({"model": "forest"}, "model must be"),
        ({"methods": {"trees": Spec("RVP")}}, "built-in rival"),
        ({"sensitivity": 90}, "such as 0.9"),
        ({"positive": "maybe"}, "the classes are 0 and 1"),
        ({"methods": ["randconv"]}, "a network on pixels"),
        ({"unit": np.repeat([0, 1], 20)}, "unit should name"),
    ],
)
def test_nonsense_is_refused_before_the_folder_is_made(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compare(clinics([1.0] * 2, n=20), tmp_path / "out", "ill", "site", **options)
    assert not (tmp_path / "out").exists()


def test_an_unused_option_gets_a_warning():
    with pytest.warns(UserWarning, match="ignore: not used"):
        check(read_problem(clinics([0.5], n=20), "ill"), ignore=["ward"])


def test_predict_in_a_fresh_process_on_a_messy_file(tmp_path):
    table = clinics([0.9, 0.8], n=60).replace(
        {"ill": {0: "=well", 1: "ill"}, "ward": {0: "A", 1: "B"}}
    )
    table.to_csv(tmp_path / "train.csv", index=False)
    outcome = compare(
        tmp_path / "train.csv", tmp_path / "out", "ill", "site", model="mlp", steps=10, **QUICK
    )
    assert {row["method"] for row in outcome.rows} == {"erm", "correlation", "constant", "trees"}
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
    outcome = compare(photos, tmp_path / "out", methods=["erm"], steps=30, **QUICK)
    assert [(row["domain"], row["accuracy"], row["auc"]) for row in lines(outcome, "erm")] == [
        ("a", 100, 1),
        ("b", 100, 1),
        ("c", 100, None),
    ]
    assert "c has no examples of dark" in (tmp_path / "out" / "report.html").read_text()
    assert (
        predict(tmp_path / "out", photos / "a").prediction.tolist() == ["dark"] * 6 + ["light"] * 6
    )
    assert predict(tmp_path / "out", torch.ones(1, 3, 9, 9)).prediction.tolist() == ["light"]
    with pytest.warns(UserWarning, match="say little"):
        adjusted = recalibrate(tmp_path / "out", photos / "a", tmp_path / "adjusted")
    assert predict(adjusted, photos / "b").prediction.tolist() == ["dark"] * 6 + ["light"] * 6


def test_a_table_of_paths_trained_from_scratch(photos, tmp_path):
    paths = sorted(path.relative_to(tmp_path) for path in photos.glob("*/*/[0-9]*"))
    rows = [(str(path).replace("/", "\\"), *path.parts[1:3]) for path in paths]
    pd.DataFrame(rows, columns=["file", "camera", "shade"]).to_csv(tmp_path / "t.csv", index=False)
    options = dict(model="scratch", size=16, steps=2, methods=["randconv"])
    outcome = compare(tmp_path / "t.csv", tmp_path / "out", "shade", "camera", **options, **QUICK)
    assert min(row["accuracy"] for row in lines(outcome, "trees")) > 90  # on thumbnails
    assert len(lines(outcome, "randconv")) == 3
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


def test_images_in_a_table_with_an_attribute(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("CORR_OOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("corr_ood.data.features._frozen", lambda *_: lambda x: x.mean((2, 3)))
    rows = [(str(path), *path.parts[-3:-1]) for path in sorted(photos.glob("[ab]/*/[0-9]*"))]
    table = pd.DataFrame(rows, columns=["file", "camera", "shade"])
    options = dict(attribute="camera", methods=["erm"], steps=15, **QUICK)
    outcome = compare(table, tmp_path / "out", "shade", **options)
    assert [row["n"] for row in lines(outcome, "balanced")] == [6] * 5
    assert predict(tmp_path / "out", table).prediction.tolist() == table.shade.tolist()
