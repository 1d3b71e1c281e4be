"A saved model at its next site: `drift`, `recalibrate` and their commands."

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import corr_ood.all as ood
from corr_ood.cli import main

QUICK = dict(model="linear", methods=["erm"], steps=60, seeds=1, workers=1, quiet=True)


def patients(n, seed, rate=0.4):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < rate
    table = pd.DataFrame({"site": rng.choice(list("abc"), n), "ill": np.where(ill, "yes", "no")})
    table["marker"], table["ward"] = rng.normal(2 * ill), rng.choice(["east", "west"], n)
    return table.assign(chol=rng.normal(240, 40, n) * (table.site != "a"))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return ood.compare(patients(900, 0), folder, "ill", "site", sensitivity=0.9, **QUICK).folder


@pytest.mark.parametrize("rows", [1, 20, 1000])
@pytest.mark.parametrize("sites", ["abc", "a", "b"])
def test_more_rows_from_the_training_sites_raise_nothing(study, rows, sites):
    new = patients(4 * rows + 30, rows).query(f"site in {list(sites)}")
    found = ood.drift(study, new[:rows].drop(columns="ill"))
    assert found.empty and list(found) == ["column", "finding"]


def test_drift_names_each_change_with_both_figures(study):
    new = patients(900, 1, rate=0.95).query("site == 'b'")[:200].reset_index(drop=True)
    new["chol"] /= 38.67
    new.loc[:29, "ward"] = "north"
    new.loc[:49, "marker"] = np.nan
    with pytest.warns(UserWarning, match="new values"):
        found = ood.drift(study, new)
    assert (found.column.iloc[0], found.column.iloc[-1]) == ("chol", "prediction")
    said = found.groupby("column").finding.sum()
    assert f"median is {new.chol.median():.4g}, against" in said["chol"]
    assert "empty in 25% of the new rows, against 0%" in said["marker"]
    assert "15% of the new rows" in said["ward"] and "'north'" in said["ward"]
    assert "empty" not in said["ward"]
    with pytest.warns(UserWarning) as caught:
        share = (ood.predict(study, new).prediction == "yes").mean()
    assert f"'yes' in {share:.0%}" in said["prediction"]
    warned = " ".join(str(warning.message) for warning in caught)
    assert "'chol'" in warned and "'marker'" in warned


def test_drift_gives_the_share_of_unfamiliar_images(tmp_path):
    rng = np.random.default_rng(0)

    def pictures(folder, levels):
        (tmp_path / folder).mkdir(parents=True)
        for i, level in enumerate(levels):
            Image.fromarray(np.uint8(rng.normal(level, 5, (8, 8, 3)))).save(
                tmp_path / folder / f"{i}.png"
            )
        return tmp_path / folder

    pictures("train/dark", [80] * 50), pictures("train/light", [120] * 50)
    options = QUICK | dict(model="scratch", size=8, steps=2)
    model = ood.compare(tmp_path / "train", tmp_path / "out", **options).folder
    assert ood.drift(model, pictures("same", [80, 120] * 20)).empty
    found = ood.drift(model, pictures("red", [80, 120, (200, 40, 40), (200, 40, 40)] * 10))
    assert found.column[0] == "image" and 50 <= int(found.finding[0].split("%")[0]) <= 55


def test_a_sample_of_cases_alone_mends_a_site_where_nearly_all_are_ill(study, tmp_path):
    new = patients(1000, 2, rate=0.97)
    with pytest.warns(UserWarning, match="30 of the 30 labelled rows are 'yes'"):
        adjusted = ood.recalibrate(study, new[new.ill == "yes"][:30], tmp_path)
    before, after = (ood.predict(m, new).p_yes - (new.ill == "yes") for m in (study, adjusted))
    assert np.mean(after**2) < 0.5 * np.mean(before**2)


def test_a_rare_outcome_is_told_to_label_more_rows(tmp_path):
    outcome = ood.compare(patients(2000, 0, rate=0.05), tmp_path / "out", "ill", **QUICK)
    with pytest.warns(UserWarning, match="30 labelled examples say little; about 1[4-9]0 do"):
        ood.recalibrate(outcome.folder, patients(30, 1, rate=0.05), tmp_path / "new")
    assert re.search("about 1[4-9]0 labelled", (outcome.folder / "report.html").read_text())


def test_swapped_labels_are_noticed(study, tmp_path):
    swapped = patients(30, 2).replace({"yes": "no", "no": "yes"})
    with pytest.warns(UserWarning, match="backwards"):
        ood.recalibrate(study, swapped, tmp_path)


def test_recalibration_keeps_the_sensitivity_where_the_illness_is_rarer(study, tmp_path):
    new, found = patients(3000, 3, rate=0.2), []
    for start in range(0, 300, 30):
        with warnings.catch_warnings(action="error"):
            adjusted = ood.recalibrate(study, new[start : start + 30], tmp_path)
        said = ood.predict(adjusted, new)
        found.append([(said.prediction[new.ill == "yes"] == "yes").mean(), said.p_yes.mean()])
    sensitivity, risk = np.mean(found, 0)
    assert sensitivity == pytest.approx(0.9, abs=0.04)
    assert risk < ood.predict(study, new).p_yes.mean() - 0.02
    assert ood.drift(adjusted, patients(500, 4)).empty


def test_the_audit_command_agrees_with_the_study(study, capsys):
    held_out = pd.read_csv(study / "held_out.csv")
    right = 100 * (held_out.target == held_out.prediction).groupby(held_out.domain).mean()
    command = ["audit", str(study / "held_out.csv"), "--target", "target", "--by", "domain"]
    assert main([*command, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert {row["domain"]: row["score"] for row in rows} == pytest.approx(right.to_dict())
    assert main(command) == 0
    site, _, score, *_ = capsys.readouterr().out.splitlines()[2].split()
    assert (site, score) == (right.idxmin(), f"{right.min():.1f}")
    assert main([*command, "--against", "old"]) == 2
    assert "no column 'old'" in capsys.readouterr().err


def test_the_drift_command(study, tmp_path, capsys):
    path = tmp_path / "new.csv"
    patients(100, 5).to_csv(path, index=False)
    assert main(["drift", str(study), str(path)]) == 0
    assert "No difference" in capsys.readouterr().out
    patients(100, 5).assign(chol=-9).to_csv(path, index=False)
    assert main(["drift", str(study), str(path), "--missing", "-9", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["column"] == "chol" and "empty in 100%" in row["finding"]
    assert main(["drift", str(tmp_path), str(path)]) == 2
