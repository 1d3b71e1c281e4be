"`drift` counts patients, and lists every fault of an export."

import numpy as np
import pandas as pd
import pytest

import corr_ood.all as ood

QUICK = dict(model="linear", methods=["erm"], steps=10, seeds=1, workers=1, quiet=True)
COUNTIES = [f"county {i:02}" for i in range(60)]
pytestmark = pytest.mark.filterwarnings("ignore")


def visits(patients, each, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"who": range(patients), "age": rng.normal(55, 9, patients).round()})
    table["smoker"], table["marker"] = rng.integers(2, size=patients), rng.normal(size=patients)
    table["county"] = rng.choice(COUNTIES, patients, p=np.linspace(3, 1, 60) / 120)
    table["ill"], table["site"] = 1 * (table.marker > rng.normal(size=patients)), table.who % 2
    table = table.loc[table.index.repeat(each)].reset_index(drop=True)
    return table.assign(marker=table.marker + rng.normal(0, 0.05, len(table)))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return ood.compare(visits(700, 4, 0), folder, "ill", "site", unit="who", **QUICK).folder


def test_a_few_patients_with_many_rows_are_no_drift(study):
    batches = [visits(4, 25, seed) for seed in range(1, 16)]
    assert sum(len(ood.drift(study, batch)) > 0 for batch in batches) <= 1
    renamed = [batch.rename(columns={"who": "patient_id"}) for batch in batches[:5]]
    assert all(ood.drift(study, batch).empty for batch in renamed)
    as_strangers = [batch.assign(who=range(100)) for batch in batches[:5]]
    assert all(len(ood.drift(study, batch)) for batch in as_strangers)


def test_rows_without_their_unit_repeat_as_in_training(study):
    batches = [visits(8, 4, seed).drop(columns="who") for seed in range(1, 11)]
    assert all(ood.drift(study, batch).empty for batch in batches)


@pytest.mark.parametrize("rising", [COUNTIES[-1:], COUNTIES[-12:]], ids=["one", "twelve"])
def test_rare_categories_that_take_over(study, rising):
    new = visits(300, 1, 1).assign(county=np.resize(rising, 300))
    ((column, finding),) = ood.drift(study, new).query("column != 'prediction'").to_numpy()
    assert column == "county" and any(name in finding for name in rising)


@pytest.mark.parametrize("code, rows", [(-999, 1), (999, 2), (-1, 3), (0, 2), (412, 40)])
def test_codes_for_a_gap(study, code, rows):
    new = visits(1000, 1, 1)
    new.loc[: rows - 1, "age"] = code
    ((column, finding),) = ood.drift(study, new).to_numpy()
    assert column == "age" and f"{rows} of its 1,000 new values, such as {code}," in finding


def test_one_odd_value_is_no_drift(study):
    new = visits(1000, 1, 1)
    new.loc[0, "age"] = 112
    assert ood.drift(study, new).empty


def test_columns_that_cannot_be_read_hide_no_other(study):
    new = visits(200, 1, 1).drop(columns="county")
    new = new.assign(smoker=np.where(new.smoker, "current", "never"), age=12 * new.age)
    found = ood.drift(study, new)
    assert list(found.column) == ["county", "smoker", "age"]
    assert "absent" in found.finding[0] and f"'{new.smoker[0]}'" in found.finding[1]
    with pytest.raises(ood.InputError, match="no column 'county'"):
        ood.predict(study, new)
    with pytest.raises(ood.InputError, match="Its columns are: price"):
        ood.drift(study, pd.DataFrame({"price": [1]}))
