"Each of `audit`'s 95% intervals holds the true value, whether or not a patient has many rows."

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from corr_ood.compare.read.columns import Reader
from corr_ood.compare.read.sheets import Reading
from corr_ood.compare.read.sources import as_grid
from corr_ood.compare.scores.predictions import Labels
from corr_ood.compare.scores.trials import read_trial

POPULATION, SAMPLE = 4000, 40


def population(most_visits, metric):
    "Two models' answers, of which most of the error is the patient's own. And each one's rows."
    rng = np.random.default_rng(0)
    who = np.arange(POPULATION).repeat(rng.integers(1, most_visits + 1, POPULATION))
    ill = (rng.random(POPULATION) < 0.4)[who]

    def marker(signal):
        return (
            signal * (2 * ill - 1) + rng.normal(size=POPULATION)[who] + rng.normal(0, 0.3, len(who))
        )

    table = pd.DataFrame({"y": 1 * ill, "new": expit(marker(1)), "old": expit(marker(0.6))})
    labels = Labels(Reader(as_grid(table, Reading()), Reading()), False, [])
    trial = read_trial(labels, "y", ["new", "old"], metric, None, False)
    return trial, np.split(np.arange(len(who)), np.flatnonzero(np.diff(who)) + 1)


def coverage(metric, most_visits, samples, gain=False, by_unit=True):
    trial, visits = population(most_visits, metric)
    rng = np.random.default_rng(list(metric.encode()))  # so that the metrics' trials can be pooled
    judge, models = trial.judge, trial.models[: 1 + gain]
    scores = [judge.score(trial.y, model) for model in models]
    truth, held = judge.sign * (scores[0] - scores[1]) if gain else scores[0], []
    for patients in rng.integers(POPULATION, size=(samples, SAMPLE)):
        rows = np.concatenate([visits[patient] for patient in patients])
        unit = np.arange(SAMPLE).repeat([len(visits[patient]) for patient in patients])
        given = [column[rows] for column in (trial.y, *models)]
        measure = judge.gained if gain else judge.scored
        _, low, high = measure(*given, unit if by_unit else np.arange(len(rows)))
        held.append(low <= truth <= high)
    return np.mean(held)


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr("corr_ood.compare.scores.intervals._MOST_DRAWS", 80)


@pytest.mark.parametrize("most_visits", [1, 15])
@pytest.mark.parametrize("metric", ["accuracy", "sensitivity", "specificity", "precision", "npv"])
def test_a_share(metric, most_visits):
    assert 0.92 <= coverage(metric, most_visits, 300) <= 0.995


@pytest.mark.parametrize("most_visits", [1, 15])
@pytest.mark.parametrize("gain", [False, True])
def test_resampled_scores_and_gains(gain, most_visits):
    metrics = ["balanced-accuracy", "auc", "brier", "log-loss", "rmse", "mae"]
    each = [coverage(metric, most_visits, 30, gain) for metric in metrics]
    assert np.mean(each) >= 0.92
    assert min(each) >= 0.8  # an exact interval holds in fewer of 30 trials once in 1,700


@pytest.mark.parametrize("metric", ["accuracy", "brier"])
def test_counting_rows_would_fail(metric):
    assert coverage(metric, 15, 30, by_unit=False) < 0.75
