"The scripts behind the guides' figures measure what they say."

import json

import numpy as np
import pandas as pd
import pytest

from corr_ood.bench.records import shipped_records
from corr_ood.data.sites import SiteTable
from measure import alarms, few_labels, unseen
from measure.recording import record_each


def test_the_last_periods_are_held_back():
    frame = pd.DataFrame({"month": np.repeat(range(8), 1000), "y": 0.0})
    parts = unseen.held_back(SiteTable(frame, "y", "month", classify=False, ordered=True))
    assert (len(parts.known), [site.month.max() for site in parts.unseen]) == (3000, [6, 7])


def test_the_error_is_the_brier_score():
    said = pd.DataFrame({"p_no": [0.2, 0.9], "p_yes": [0.8, 0.1]})
    assert unseen.row_errors(said, pd.Series(["yes", "yes"])) == pytest.approx([0.04, 0.81])


def test_a_planted_look_goes_with_the_class_in_training_only():
    turns = few_labels._turns(own=1, looks=3, share=0.95)
    assert np.bincount(turns[:400]).tolist() == [10, 380, 10]
    assert np.bincount(turns[400:]).tolist() == [134, 133, 133]
    for record in shipped_records("few-labels").values():
        assert len(record["before"]) == record["classes"] ** 2  # as many looks as classes


@pytest.mark.filterwarnings("ignore:.*no value in any")
def test_a_planted_fault_is_counted_and_a_known_site_is_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.arange(400) % 2, "y": rng.normal(size=400)})
    frame["dose"] = rng.normal(50 + 20 * frame.site, 5)
    counts = alarms._counts(SiteTable(frame, "y", "site", classify=False))
    assert [counts["one site, 100 rows"][0], counts["a column divided by ten"]] == [0, [20, 20]]


def test_only_the_named_records_are_written(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["measure", "b", "--out", str(tmp_path)])
    record_each("letters", ["a", "b"], lambda name: {"capital": name.upper()})
    (path,) = tmp_path.iterdir()
    assert (path.name, json.loads(path.read_bytes())["record"]) == ("b.json", {"capital": "B"})
