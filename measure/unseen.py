"""`compare`'s saved model, its range and `recalibrate`, at sites that played no part.

Needs the public tables in the data folder.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from corr_ood.compare.deploy import predict
from corr_ood.compare.recalibration import recalibrate
from corr_ood.compare.study import compare
from corr_ood.data.sites import SITE_TABLES, SiteTable, site_table
from measure.recording import record_each

# A quarter of each table's sites are held back: the last ones if they are periods, and otherwise a
# seeded draw. `compare` gets the rest, cut to about 3,000 rows by one cap on every site. Sites with
# fewer than ten rows are left out.

_ROWS, _LABELLED, _TRIALS = 3000, 30, 10


@dataclass(frozen=True)
class Parts:
    "A table, divided."

    known: pd.DataFrame
    unseen: list[pd.DataFrame]  # By site, in random order, with up to 500 rows or `cap`
    cap: int
    spare: pd.DataFrame  # Up to 1,000 more rows of the known sites


def held_back(table: SiteTable) -> Parts:
    "What `compare` gets, and what it does not."
    frame = table.frame.sample(frac=1, random_state=0).reset_index(drop=True)
    frame = frame.astype({table.target: str}) if table.classify else frame
    sizes = frame.groupby(table.site).size().loc[lambda size: size >= 10]
    sites = list(
        sizes.index if table.ordered else np.random.default_rng(0).permutation(sizes.index)
    )
    known, unseen = sites[: (cut := len(sites) - math.ceil(len(sites) / 4))], sites[cut:]
    counts = sizes[known].to_numpy()
    cap = next(n for n in range(_ROWS, 0, -1) if counts.clip(max=n).sum() <= _ROWS)
    rows = frame[frame[table.site].isin(known)].groupby(table.site).head(cap)
    if table.unit:
        frame = frame[~frame[table.unit].isin(rows[table.unit])]
    spare = frame[frame[table.site].isin(known)].drop(rows.index, errors="ignore").head(1000)
    new = [frame[frame[table.site] == site].head(max(cap, 500)) for site in unseen]
    return Parts(rows, new, cap, spare)


# The yardsticks are scikit-learn's linear and boosted models with their default settings, on its
# own preprocessing. The error is the Brier score or the squared error, with every site counting
# equally.


def _scikit(model: object, impute: bool) -> Pipeline:
    scaled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    columns = make_column_transformer(
        (scaled if impute else "passthrough", make_column_selector(dtype_include="number")),
        (one_hot, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, model)


def row_errors(predicted: pd.DataFrame, truth: pd.Series) -> NDArray[np.float64]:
    "Each row's squared error, from columns as `predict` names them."
    chances = predicted.filter(regex="^p_").rename(columns=lambda name: name[2:])
    if chances.empty:
        return np.asarray((predicted["prediction"].to_numpy() - truth.to_numpy()) ** 2)
    happened = truth.to_numpy()[:, None] == chances.columns.to_numpy()
    squares = ((chances.to_numpy() - happened) ** 2).sum(1) + ~happened.any(1)
    return np.asarray(squares / (2 if chances.shape[1] == 2 else 1))


def _default_errors(table: SiteTable, parts: Parts) -> list[float]:
    known, errors = parts.known.dropna(axis=1, how="all"), []
    inputs = known.columns.difference([table.target, table.site, table.unit or table.site])
    models = [linear_model.Ridge(), ensemble.HistGradientBoostingRegressor()]
    if table.classify:
        models = [linear_model.LogisticRegression(), ensemble.HistGradientBoostingClassifier()]
    everyone = pd.concat(parts.unseen)
    for model, impute in zip(models, (True, False), strict=True):
        fitted = _scikit(model, impute).fit(known[inputs], known[table.target])
        answer = (fitted.predict_proba if table.classify else fitted.predict)(everyone[inputs])
        names = [f"p_{name}" for name in fitted.classes_] if table.classify else ["prediction"]
        each = pd.Series(row_errors(pd.DataFrame(answer, columns=names), everyone[table.target]))
        errors.append(float(each.groupby(everyone[table.site].to_numpy()).mean().mean()))
    return errors


# The range is checked on as many rows of each held-back site as `compare` had of the others.
# `recalibrate` is tried ten times, going round the held-back sites that have 60 rows: 30 are drawn
# for it, and the rest score the model before and after.


def _recalibrated(
    study: Path, table: SiteTable, parts: Parts, errors: pd.Series
) -> list[tuple[float, float]]:
    trials, large = [], [site for site in parts.unseen if len(site) >= 2 * _LABELLED]
    for seed, site in enumerate(islice(cycle(large), _TRIALS)):
        rest = site.drop((labelled := site.sample(_LABELLED, random_state=seed)).index)
        labelled = labelled[
            labelled[table.target].isin(parts.known[table.target]) | (not table.classify)
        ]
        with TemporaryDirectory() as out:
            after = row_errors(predict(recalibrate(study, labelled, out), rest), rest[table.target])
        trials.append((float(errors[rest.index].mean()), float(after.mean())))
    return trials


@dataclass(frozen=True)
class SiteRecord:
    "One table's comparison, and its saved model at the sites that were held back."

    table: str
    methods: list[str]
    rows: int  # That `compare` saw
    sites: int
    saved: str
    gains: list[dict[str, object]]  # The fields of each `Gain`, and `wins`
    range: list[float] | None  # For the next site's error
    errors: list[float]  # By held-back site
    capped_errors: list[float]  # On as many rows as the other sites had
    linear: float  # The mean error of scikit-learn's default linear model
    boosted: float
    recalibrated: list[tuple[float, float]]  # The error before and after, by trial


def _site_record(name: str, methods: Sequence[str], study: Path) -> SiteRecord:
    parts = held_back(table := site_table(name))
    task = "classification" if table.classify else "regression"
    text = parts.known.drop(columns=[table.target, table.site]).select_dtypes(exclude="number")
    roles = {"task": task, "ordered": table.ordered, "unit": table.unit, "categorical": list(text)}
    options = {"methods": methods, "overwrite": True, "workers": 1, "quiet": True, **roles}
    outcome = compare(parts.known, study, table.target, table.site, **options)  # type: ignore[arg-type]
    everyone = pd.concat(parts.unseen)
    errors = pd.Series(row_errors(predict(study, everyone), everyone[table.target]), everyone.index)
    span, power = (outcome.ranges["brier"], 1) if table.classify else (outcome.ranges["rmse"], 2)
    linear, boosted = _default_errors(table, parts)
    return SiteRecord(
        name,
        list(methods),
        rows=len(parts.known),
        sites=parts.known[table.site].nunique(),
        saved=outcome.saved,
        gains=[asdict(gain) | {"wins": gain.wins} for gain in outcome.gains],
        range=None
        if span.low is None or span.high is None
        else [span.low**power, span.high**power],
        errors=[float(errors[site.index].mean()) for site in parts.unseen],
        capped_errors=[float(errors[site.index[: parts.cap]].mean()) for site in parts.unseen],
        linear=linear,
        boosted=boosted,
        recalibrated=_recalibrated(study, table, parts, errors),
    )


# An attribute that predicts the class. Three tables get a class and an attribute of two values
# each. `compare` sees 1,000 rows, of which 90% are in the two groups where they agree, and is
# scored on up to 500 other rows of each group. So is a logistic regression that weights the groups
# equally.


def _with_attribute(name: str) -> pd.DataFrame:
    table = site_table(name)
    frame, target = table.frame, table.frame[table.target]
    column, value = _ATTRIBUTES[name]
    label = target == "yes" if table.classify else target > target.median()
    inputs = frame.drop(columns=list({table.target, table.site, column}))
    return inputs.assign(label=1 * label, attribute=1 * (frame[column] == value))


_ATTRIBUTES = {
    "california": ("ocean_proximity", "<1H OCEAN"),
    "bank": ("contact", "cellular"),
    "bike": ("season", 3),
}


@dataclass(frozen=True)
class GroupRecord:
    "Worst-group accuracies on a table that was resampled to have a shortcut."

    table: str
    saved: str
    low: float  # The interval that `compare` gave
    high: float
    ours: float
    weighted: float  # A logistic regression with the groups weighted equally
    pooled: float


def _group_record(name: str, study: Path) -> GroupRecord:
    frame = _with_attribute(name).sample(frac=1, random_state=0)
    group = 2 * frame["label"] + frame["attribute"]
    rank = frame.groupby(group).cumcount() - np.where(frame["label"] == frame["attribute"], 450, 50)
    known, new = frame[rank < 0], frame[rank.between(0, 499)]
    inputs = frame.columns.difference(["label", "attribute"])

    def worst(answers: object) -> float:
        right = new["label"] == np.asarray(answers, int)
        return 100 * float(right.groupby(group[new.index]).mean().min())

    def logistic(weights: object) -> float:
        model = _scikit(linear_model.LogisticRegression(max_iter=1000), impute=True)
        model.fit(known[inputs], known["label"], logisticregression__sample_weight=weights)
        return worst(model.predict(new[inputs]))

    outcome = compare(
        known, study, "label", attribute="attribute", overwrite=True, workers=1, quiet=True
    )
    (row,) = (r for r in outcome.rows if (r["method"], r["domain"]) == (outcome.saved, "worst"))
    ours, weights = (
        worst(predict(study, new)["prediction"]),
        compute_sample_weight("balanced", group[known.index]),
    )
    return GroupRecord(
        name, outcome.saved, row["low"], row["high"], ours, logistic(weights), logistic(None)
    )


NAMES = (*SITE_TABLES, *(f"{name}-attribute" for name in _ATTRIBUTES))


def measured(name: str) -> dict[str, object]:
    "The record of one of `NAMES`. Its study stays under `runs/`, so that it resumes."
    table, study = name.removesuffix("-attribute"), Path("runs/tables", name)
    if name == table:
        return asdict(_site_record(name, ["rvp"], study))
    return asdict(_group_record(table, study))


if __name__ == "__main__":
    record_each("unseen-sites", NAMES, measured)
