"""How often `drift` speaks: its false alarms, and the faults that it finds.

Needs the public tables in the data folder, and about a minute.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from corr_ood.compare.model.profile import Profile, input_findings, prediction_finding, profile_of
from corr_ood.compare.problem import read_problem
from corr_ood.compare.read.examples import read_like
from corr_ood.compare.read.problem import Problem
from corr_ood.data.sites import SITE_TABLES, SiteTable, site_table
from measure.recording import record_each

# Half of a table's rows, or 3,000, are profiled. A site is known to the model if it has ten of
# them, and the other rows of such sites are the new data. A profile needs predictions, but not good
# ones. They come from twenty rounds of scikit-learn's boosted trees, since `compare` would take
# minutes.


@dataclass(frozen=True)
class _Study:
    problem: Problem
    trees: Any
    profile: Profile
    rest: pd.DataFrame

    def named(self, batch: pd.DataFrame) -> list[str]:
        "The columns that `drift` would name."
        columns = self.problem.columns
        examples = read_like(batch, columns, version=3, unit=self.problem.unit_name)
        assert examples.raw is not None
        predicted = self.trees.predict(examples.raw)
        found = input_findings(self.profile, columns, examples, examples.raw)
        last = prediction_finding(self.profile, examples, predicted, self.problem.classes)
        return [finding.column for finding in [*found, last] if finding]


def _study(table: SiteTable) -> _Study:
    frame = table.frame.sample(frac=1, random_state=0)
    known, rest = frame[: (cut := min(3000, len(frame) // 2))], frame[cut:]
    text = list(known.drop(columns=[table.target, table.site]).select_dtypes(exclude="number"))
    task = "classification" if table.classify else "regression"
    problem = read_problem(
        known, table.target, table.site, task=task, categorical=text, unit=table.unit or False
    )
    assert problem.raw is not None
    kind = HistGradientBoostingClassifier if table.classify else HistGradientBoostingRegressor
    trees = kind(max_iter=20, learning_rate=0.2, max_bins=32).fit(problem.raw, problem.y)
    called = trees.predict(problem.raw)
    profile = profile_of(problem.raw, problem.columns, problem.domain, called, problem.unit)
    seen = known[table.site].value_counts().loc[lambda rows: rows >= 10].index
    return _Study(problem, trees, profile, rest[rest[table.site].isin(seen)])


# A batch has 10, 100 or up to 1,000 rows, from all the sites or from one. Where a table or a site
# has no more than that, all its rows are one batch. Three faults are then put into batches of 100:
# a column that had no gaps loses a quarter of its values, and a column of positive measurements is
# divided by ten, or gets two codes for a gap.

_SIZES, _BATCHES = (10, 100, 1000), 20


def _batches(sources: Sequence[pd.DataFrame], size: int) -> Iterator[pd.DataFrame]:
    usable = [rows for rows in sources if len(rows) > size // 10]
    for seed, rows in enumerate(islice(cycle(usable), _BATCHES)):
        if len(rows) > size or seed < len(usable):
            yield rows.sample(min(size, len(rows)), random_state=seed)


def _faults_found(
    study: _Study, names: Sequence[str], fault: Callable[[pd.Series], pd.Series]
) -> list[bool]:
    found = []
    for name, batch in zip(cycle(names), _batches([study.rest], 100)):
        found.append(name in study.named(batch.assign(**{name: fault(batch[name])})))
    return found


def _counts(table: SiteTable) -> dict[str, list[int]]:
    "For each kind of batch, how many raised a finding, and how many there were."
    study, spoke = _study(table), {}
    sites = [rows for _, rows in study.rest.groupby(table.site, sort=False)]
    for source, frames in {"all sites": [study.rest], "one site": sites}.items():
        for size in _SIZES:
            spoke[f"{source}, {size:,} rows"] = [
                bool(study.named(b)) for b in _batches(frames, size)
            ]
    names = [column["name"] for column in study.problem.columns]
    numbers = table.frame[names].select_dtypes("number").sample(frac=1, axis=1, random_state=0)
    whole, measured = numbers.notna().all(), (numbers.quantile(0.25) > 0) & (numbers.nunique() > 20)
    faults: dict[str, tuple[pd.Series, Callable[[pd.Series], pd.Series]]] = {
        "a quarter of a column empty": (whole, lambda v: v.mask(np.arange(len(v)) % 4 == 0)),
        "a column divided by ten": (measured, lambda v: v / 10),
        "two values of -999": (measured, lambda v: v.mask(np.arange(len(v)) < 2, -999)),
    }
    for kind, (usable, fault) in faults.items():
        spoke[kind] = _faults_found(study, numbers.columns[usable], fault)
    return {kind: [sum(found), len(found)] for kind, found in spoke.items()}


if __name__ == "__main__":
    record_each("drift", ["alarms"], lambda _: {n: _counts(site_table(n)) for n in SITE_TABLES})
