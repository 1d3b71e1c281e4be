"`predict` with `adapt` and `unfamiliar`, on models that `compare` saved."

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corr_ood.all as ood
from corr_ood.cli import main

QUICK = dict(model="linear", methods=["erm"], steps=40, seeds=1, workers=1, quiet=True)
WIDTH = 64
pytestmark = pytest.mark.filterwarnings("ignore:.*unlike those seen in training")


def embeddings(seed, n=200, share=0.5):
    "Eight features tell the class everywhere. Four more, as a flood's words do, only at this site."
    rng, own = np.random.default_rng(seed), 8 + 4 * (seed if seed < 4 else 4 + seed % 10)
    level, y = 0.1 * rng.normal(size=WIDTH), 1 * (rng.random(n) < share)
    apart = np.r_[[0.5] * 8, np.zeros(WIDTH - 8)]
    apart[own : own + 4] = 1.5
    return np.float32(rng.normal(level + (2 * y[:, None] - 1) * apart)), y


def study_of(folder, sites=4, **options):
    x, y = map(np.concatenate, zip(*map(embeddings, range(sites)), strict=True))
    return ood.compare(x, folder, y, np.arange(len(y)) // 200, **QUICK | options)


def adapted(model, data, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = ood.predict(model, data, adapt=True, **options)
    (said,) = (str(w.message) for w in caught if str(w.message).startswith("adapt"))
    return table, said


def right(table, y):
    return np.mean(table.prediction.astype(int) == y)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("adapt"))


def test_new_sites_gain_what_the_report_says(study):
    sites = [embeddings(seed) for seed in range(10, 20)]
    before = np.mean([right(ood.predict(study.folder, x), y) for x, y in sites])
    after = np.mean([right(adapted(study.folder, x)[0], y) for x, y in sites])
    assert after > 0.93 and after > before + 0.05
    stored = json.loads((study.folder / "model/model.json").read_text())["adaptation"]
    (sentence,) = (text for text in study.summary if text.startswith("Adapting"))
    assert f"{np.mean(stored['points']):+.1f} points at 4 held-out" in sentence
    assert "Adapting to a" in (study.folder / "report.html").read_text(encoding="utf-8")
    assert any("--adapt" in command for command in study.commands)


@pytest.mark.parametrize("n, share", [(200, 0), (200, 0.9), (60, 0.5)])
def test_skewed_and_small_sites_are_not_harmed(study, n, share):
    sites = [embeddings(seed, n, share) for seed in range(20, 26)]
    tables = [(ood.predict(study.folder, x), adapted(study.folder, x)[0], y) for x, y in sites]
    assert np.mean([right(after, y) - right(before, y) for before, after, y in tables]) > -0.02


def test_the_order_of_rows_does_not_matter_and_copies_agree(study):
    x = embeddings(30)[0][np.r_[:200, :20]]
    forwards, backwards = (adapted(study.folder, rows)[0].p_1.to_numpy() for rows in (x, x[::-1]))
    np.testing.assert_allclose(forwards, backwards[::-1], atol=1e-4)
    np.testing.assert_allclose(forwards[:20], forwards[200:], atol=1e-4)


def test_nothing_is_a_choice_and_says_why(study, tmp_path):
    x, y = embeddings(31)
    two = study_of(tmp_path / "two", sites=2)
    labelled = ood.recalibrate(study.folder, x[:40], tmp_path / "labelled", y[:40])
    assert not any("dapt" in text for text in two.summary)
    for model, rows, why in [
        (study.folder, x[:49], "there are 49"),
        (two.folder, x, "three held-out sites"),
        (labelled, x, "already recalibrated"),
    ]:
        table, said = adapted(model, rows)
        pd.testing.assert_frame_equal(table, ood.predict(model, rows))
        assert "changes nothing" in said and why in said


def test_an_edited_adaptation_is_refused(study, tmp_path):
    file = shutil.copytree(study.folder / "model", tmp_path / "model") / "model.json"
    stored = json.loads(file.read_text())
    stored["adaptation"]["means"][0].pop()
    file.write_text(json.dumps(stored))
    with pytest.raises(ood.InputError, match="adaptation does not fit"):
        ood.predict(file.parent, embeddings(0)[0])


def clinics(rates, reads=None, n=400, seed=0):
    rng, site = np.random.default_rng(seed), np.repeat(range(len(rates)), n)
    ill = 1 * (rng.random(len(site)) < np.array(rates)[site])
    marker = rng.normal(1.5 * ill + np.array(reads or [0] * len(rates))[site])
    ward = rng.choice(["a", "b"], len(site))
    return pd.DataFrame({"site": site, "ill": ill, "marker": marker, "ward": ward})


@pytest.fixture(scope="module")
def rates_differ(tmp_path_factory):
    table, folder = clinics([0.15, 0.85, 0.25, 0.75]), tmp_path_factory.mktemp("rates")
    return ood.compare(table, folder, "ill", "site", sensitivity=0.9, **QUICK).folder


def test_new_shares_mend_the_risks_and_keep_the_cutoffs_calls(rates_differ):
    new = clinics([0.1], n=2000, seed=1)
    before, (after, said) = ood.predict(rates_differ, new), adapted(rates_differ, new)
    assert "class shares" in said and before.p_1.mean() > 0.3
    assert np.mean((after.p_1 - new.ill) ** 2) < 0.6 * np.mean((before.p_1 - new.ill) ** 2)
    assert after.prediction.equals(before.prediction)
    assert "(Brier score) by -" in (rates_differ / "report.html").read_text(encoding="utf-8")


def test_shares_are_not_kept_where_instruments_differ(tmp_path):
    table = clinics([0.5] * 4, reads=[-0.7, 0.7, -0.4, 0.4])
    outcome = ood.compare(table, tmp_path, "ill", "site", **QUICK)
    assert any("no safe gain" in text for text in outcome.summary)
    assert adapted(tmp_path, table)[0].equals(ood.predict(tmp_path, table))


def test_unfamiliar_rows_of_a_table(rates_differ, tmp_path, capsys):
    new = clinics([0.5], n=1000, seed=2).set_axis(range(5000, 4000, -1))
    assert ood.predict(rates_differ, new, unfamiliar=True).unfamiliar.mean() <= 0.02
    new = new[:5].assign(marker=[0, 40, np.nan, 1, 1], ward=["a", "a", "b", "ICU", "B"])
    with warnings.catch_warnings(action="ignore"):
        table = ood.predict(rates_differ, new, unfamiliar=True)
        assert table.iloc[:, :-1].equals(ood.predict(rates_differ, new))
    assert table.unfamiliar.tolist() == [False, True, True, True, False]
    new.to_csv(file := tmp_path / "new.csv", index=False)
    assert main(["predict", str(rates_differ), str(file), "--unfamiliar", "--adapt"]) == 0
    out, err = capsys.readouterr()
    assert [line.split(",")[-1] for line in out.split()[:3]] == ["unfamiliar", "False", "True"]
    assert "adapt changes nothing" in err


def test_unfamiliar_embeddings(study):
    ordinary = np.vstack([embeddings(seed, 1000)[0][200:] for seed in range(4)])
    assert ood.predict(study.folder, ordinary, unfamiliar=True).unfamiliar.mean() <= 0.02
    flagged = ood.predict(
        study.folder, ordinary[:200] + 2 * (-1) ** np.arange(WIDTH), unfamiliar=True
    ).unfamiliar
    assert flagged.mean() > 0.95


def test_models_of_earlier_releases(tmp_path):
    released = Path(__file__).with_name("released")
    old, rows = released / "format-2/model", pd.DataFrame({"dose": [1.0] * 60, "ward": "a"})
    table, said = adapted(old, rows)
    assert "Run compare again" in said and len(table) == 60
    with pytest.raises(ood.InputError, match="Run compare again"):
        ood.predict(old, rows, unfamiliar=True)
    shutil.unpack_archive(released / "format-3/kinds.zip", tmp_path)
    red = [Image.new("RGB", (8, 8), (250, i, 0)) for i in range(3)]
    assert ood.predict(tmp_path / "images", red, unfamiliar=True).unfamiliar.all()
