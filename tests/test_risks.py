"Probabilities are risks, a decision is a rule on top, and nobody guesses which class is the case."

import re

import numpy as np
import pandas as pd
import pytest
from clinics import QUICK, TOKEN, clinics, lines
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from corr_ood.all import InputError, compare, predict, recalibrate

LINEAR = dict(model="linear", methods=["erm"], **QUICK)


def people(n, seed, rates=(0.12, 0.03)):
    "Height shows the sex, and men are ill four times as often."
    rng = np.random.default_rng(seed)
    sex = rng.integers(2, size=n)
    ill = 1 * (rng.random(n) < np.array(rates)[sex])
    table = pd.DataFrame({"lab": rng.normal(1.5 * ill), "height": rng.normal(-2 * sex)})
    return table.assign(sex=sex, ill=ill)


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    options = LINEAR | {"steps": 60, "attribute": "sex"}
    return compare(people(3000, 0), tmp_path_factory.mktemp("fair"), "ill", **options)


def test_with_an_attribute_risks_come_true_and_every_group_is_served(fair):
    said = predict(fair.folder, new := people(20_000, 1))
    fifths = new.assign(risk=said.p_1).groupby(pd.qcut(said.p_1, 5, labels=False)).mean()
    np.testing.assert_allclose(fifths.risk, fifths.ill, rtol=0.2, atol=0.005)
    right = said.prediction.astype(int) == new.ill
    assert right.groupby([new.ill, new.sex]).mean().min() > 0.62  # 0.77 at best
    held = pd.read_csv(fair.folder / "held_out.csv")
    assert held.p_1.mean() == pytest.approx(held.target.mean(), rel=0.25)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("rows", [100, 1000])
def test_recalibration_moves_the_risks_and_keeps_the_groups_served(fair, tmp_path, rows):
    new = people(5000, 2, rates=(0.4, 0.1))
    once = recalibrate(fair.folder, new[:rows], tmp_path / "once")
    before = predict(fair.folder, new)
    for model in (once, recalibrate(once, new[:rows], tmp_path / "twice")):
        after = predict(model, new)
        assert (after.prediction == before.prediction).mean() > 0.999
        assert abs(after.p_1.mean() - 0.25) < 0.5 * abs(before.p_1.mean() - 0.25)


@pytest.mark.parametrize("level", [-4.3, -5.5])
def test_the_linear_model_agrees_with_logistic_regression_on_a_rare_outcome(tmp_path, level):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3))
    y = 1 * (rng.random(4000) < expit(level + x[:, 0] + 0.7 * x[:, 1]))
    compare(x, tmp_path, y, **LINEAR)
    ours, theirs = predict(tmp_path, x).p_1, LogisticRegression().fit(x, y).predict_proba(x)[:, 1]
    assert ours.mean() == pytest.approx(y.mean(), rel=0.1)
    assert ours.nlargest(400).mean() == pytest.approx(np.sort(theirs)[-400:].mean(), rel=0.2)


def test_without_a_known_case_both_classes_are_named_and_a_sensitivity_asks(tmp_path):
    table = clinics([0.5] * 2, n=200, rate=0.12).replace({"ill": {0: "discharged", 1: "died"}})
    with pytest.raises(InputError, match="Set positive .* 'died' or 'discharged'"):
        compare(table, tmp_path / "out", "ill", "site", sensitivity=0.9)
    assert not (tmp_path / "out").exists()
    outcome = compare(table, tmp_path / "out", "ill", "site", **LINEAR | {"steps": 40})
    held = pd.read_csv(outcome.folder / "held_out.csv").query("target == 'died'")
    assert f"{(held.prediction == 'died').mean():.0%} of 'died'" in outcome.summary[1]
    assert "sensitivity" not in {*outcome.ranges, *outcome.rows[0]}


def test_a_sensitivity_that_the_cases_cannot_support_is_refused_with_one_that_they_can(tmp_path):
    table = clinics([0.5] * 2, n=100, rate=0.15)
    with pytest.raises(InputError, match=f"takes 99 .* gives {table.ill.sum()}") as error:
        compare(table, tmp_path, "ill", "site", sensitivity=0.99)
    most = float(re.search(r"at most (0\.\d+)", str(error.value))[1])
    options = dict(attribute="ward", sensitivity=most, model="linear", **TOKEN)
    said = " ".join(compare(table, tmp_path, "ill", "site", **options).summary)
    held = pd.read_csv(tmp_path / "held_out.csv").query("target == 1")
    assert f"of the cases, and found {held.prediction.mean():.0%}" in said


def test_a_site_with_no_cases_has_no_balanced_accuracy(tmp_path):
    table = clinics([0.5] * 3, n=60, rate=[0.2, 0.2, 0])
    outcome = compare(table, tmp_path, "ill", "site", model="linear", **TOKEN)
    assert [row["balanced_accuracy"] for row in lines(outcome, "constant")] == [50, 50, None]
