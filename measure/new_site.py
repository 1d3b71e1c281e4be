"""`predict` with `adapt` and `unfamiliar`, at sites that the study never saw.

Needs PACS, Waterbirds, the public tables and the texts of `measure.text` in the data folder.
Every study has one seed and no robust objective, which changes neither option.
"""

import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import corr_ood.all as ood
from corr_ood.compare.contest.back_test import back_test
from corr_ood.compare.model.adapting import FEWEST_TOGETHER
from corr_ood.compare.model.catalog import build_saved
from corr_ood.compare.model.model import Loading
from corr_ood.compare.model.saved import read_model
from corr_ood.data.sites import SITE_TABLES, site_table
from measure.recording import record_each
from measure.text import SETS
from measure.unseen import held_back, row_errors

_STUDIES, _DRAWS, _IMAGES = Path("runs/new-site"), 4, 500


def _study(table: pd.DataFrame, folder: Path, **roles: Any) -> dict[str, Any]:
    "Compare, and say what the back-test chose and what share of the time it took."
    started, seconds = time.process_time(), []

    def timed(*arguments: Any) -> object:
        before = time.process_time()
        chosen = back_test(*arguments)
        seconds.append(time.process_time() - before)
        return chosen

    quick: dict[str, Any] = dict(methods=["erm"], seeds=1, workers=1, quiet=True, overwrite=True)
    with patch("corr_ood.compare.study.back_test", timed):
        ood.compare(table, folder, **quick, **roles)
    chosen = json.loads((folder / "model/model.json").read_bytes())["adaptation"]
    facts = {key: chosen[key] for key in ("steps", "refusal", "points", "brier")}
    return facts | {"seconds": time.process_time() - started, "back_test_seconds": sum(seconds)}


def _drawn(splits: Iterable[ood.Split], count: int) -> list[Path]:
    files = (split.x for split in splits)
    paths = sorted({path for x in files if isinstance(x, ood.ImageFiles) for path in x.paths})
    return [paths[i] for i in np.random.default_rng(0).permutation(len(paths))[:count]]


def _pacs() -> pd.DataFrame:
    rows = [
        (str(path), path.parent.name, site)
        for site, splits in ood.pacs().items()
        for path in _drawn(splits.values(), _IMAGES)
    ]
    return pd.DataFrame(rows, columns=["image", "label", "site"])


def _sites(name: str) -> pd.DataFrame:
    "The inputs, `label` and `site`."
    if name == "pacs":
        return _pacs()
    if name == "hospitals":
        heart = site_table("heart")
        return heart.frame.rename(columns={heart.target: "label", heart.site: "site"})
    file, target, source, each = SETS[name]
    table = pd.read_csv(ood.data_dir() / "text" / file)[["text", target, source]]
    table = table.groupby(source).sample(each, random_state=0) if each else table
    return table.set_axis(["text", "label", "site"], axis=1)


def _versions(new: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    "Those that are large enough to be adapted. None is a draw that the back-test made."
    rng, classes = np.random.default_rng(1), [rows for _, rows in new.groupby("label")]
    yield "as is", new
    for _ in range(_DRAWS):
        yield "60 rows", new.sample(60, random_state=rng)
    skewed = 0
    while skewed < _DRAWS:
        shares = rng.dirichlet([0.5] * len(classes))
        size = min(400, *(len(rows) / share for rows, share in zip(classes, shares, strict=True)))
        pairs = zip(classes, (size * shares).astype(int), strict=True)
        drawn = pd.concat(rows.sample(count, random_state=rng) for rows, count in pairs)
        if len(drawn) >= FEWEST_TOGETHER:
            skewed += 1
            yield "skewed", drawn
    yield from (("one class", rows) for rows in classes if len(rows) >= FEWEST_TOGETHER)


def _each_site(name: str) -> dict[str, Any]:
    "Each site in turn is kept from `compare`. The control subtracts the shift of its mean."
    table = _sites(name).astype({"label": str}).reset_index(drop=True)
    studies, lines, features = {}, [], None
    for site, new in table.groupby("site"):
        known, folder = table.drop(new.index), _STUDIES / f"{name}-{site}"
        studies[site] = _study(known, folder, target="label", domain="site")
        model, plain = build_saved(read_model(folder), Loading()), ood.predict(folder, new)
        if features is None and model.about.cloud_width:
            features = model.about.inputs.encode(ood.read_problem(table, "label", "site"), None)[0]
        for version, rows in _versions(new):
            said = {
                "as trained": plain.loc[rows.index],
                "adapt": ood.predict(folder, rows, adapt=True),
            }
            called = {how: answers["prediction"].to_numpy() for how, answers in said.items()}
            if features is not None:
                x = features[rows.index]
                centred = model.predict(x - x.mean(0) + features[known.index].mean(0))
                called["centred"] = np.array(model.about.classes)[model.called(centred)]
            right = {how: 100 * np.mean(rows["label"] == calls) for how, calls in called.items()}
            brier = {
                how: row_errors(answers, rows["label"]).mean() for how, answers in said.items()
            }
            facts = {"site": site, "version": version, "rows": len(rows)}
            lines.append(facts | {"accuracy": right, "brier": brier})
    return {"rows": len(table), "studies": studies, "lines": lines}


def _table(name: str) -> dict[str, Any]:
    "The split of `measure.unseen`, with each held-back site's Brier score."
    parts, folder = held_back(table := site_table(name)), _STUDIES / name
    text = parts.known.drop(columns=[table.target, table.site]).select_dtypes(exclude="number")
    roles = dict(task="classification", ordered=table.ordered, unit=table.unit, categorical=[*text])
    record = _study(parts.known, folder, target=table.target, domain=table.site, **roles)
    for key, adapt in {"before": False, "after": True}.items():
        said = ((ood.predict(folder, new, adapt=adapt), new[table.target]) for new in parts.unseen)
        record[key] = [row_errors(*pair).mean() for pair in said]
    return record | {"ordinary": _flagged(folder, parts.spare) if len(parts.spare) else None}


def _flagged(study: Path, examples: pd.DataFrame) -> list[int]:
    return [int(ood.predict(study, examples, unfamiliar=True)["unfamiliar"].sum()), len(examples)]


def _birds() -> dict[str, Any]:
    "A PACS model meets a fifth of its pictures that it never saw, and 200 of Waterbirds'."
    table, birds, folder = _pacs(), ood.waterbirds(), _STUDIES / "birds"
    spare = table.groupby("site").tail(_IMAGES // 5)
    study = _study(table.drop(spare.index), folder, target="label", domain="site")
    paths = _drawn((splits["test"] for splits in birds.values() if "test" in splits), 200)
    photographs = pd.DataFrame({"image": list(map(str, paths))})
    return study | {"ordinary": _flagged(folder, spare), "birds": _flagged(folder, photographs)}


# The other public tables have a number as their target, which `adapt` leaves alone.
_TABLES = [
    n for n in SITE_TABLES if n not in "bike california communities parkinsons school".split()
]
NAMES = ("disasters", "pacs", "sentences", "hospitals", "birds", *_TABLES)


def measured(name: str) -> dict[str, Any]:
    "The record of one of `NAMES`. Its studies stay under `runs/`, so that they resume."
    return _birds() if name == "birds" else _table(name) if name in _TABLES else _each_site(name)


if __name__ == "__main__":
    record_each("new-site", NAMES, measured)
