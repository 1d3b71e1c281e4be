"""`compare` on public texts beside TF-IDF, with each source held out and with a random split.

The data folder must hold `text/sentences.csv.xz` (`site`, `positive`, `text`) and
`text/crisislex.csv.xz` (`disaster`, `label`, `text`).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import corr_ood.all as ood
from measure.recording import record_each

ENCODER = "intfloat/e5-small-v2"
# The file, its target and its source, and how many rows of each source are drawn.
# A subset gets one seed, and a whole set the default.
SETS = {
    "sentences": ("sentences.csv.xz", "positive", "site", None),
    "disasters": ("crisislex.csv.xz", "label", "disaster", 1000),
}


def _tf_idf(table: pd.DataFrame, target: str, part: str) -> dict[str, float]:
    "The accuracy in each part, when it is held out."
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(words, LogisticRegression(C=10, max_iter=1000))
    said = cross_val_predict(
        model, table["text"], table[target], groups=table[part], cv=LeaveOneGroupOut()
    )
    return dict(100 * (table[target] == said).groupby(table[part]).mean())


def _lines(name: str, table: pd.DataFrame, target: str, part: str) -> Iterator[dict[str, Any]]:
    methods, seeds = ["erm"] if part == "random" else None, 1 if SETS[name][3] else None
    out, data = Path("runs/text", f"{name}-{part}"), table[["text", target, part]]
    study = ood.compare(
        data, out, target, part, methods=methods, seeds=seeds, workers=1, quiet=True, overwrite=True
    )
    facts: dict[str, Any] = {
        "split": "random" if part == "random" else "held out",
        "saved": study.saved,
    }
    for (method, setting), rows in pd.DataFrame(study.rows).groupby(["method", "setting"]):
        scores = dict(zip(rows["domain"], rows["accuracy"], strict=True))
        line = {"method": method, "setting": setting, "seeds": int(rows["seeds"].iloc[0])}
        yield facts | line | {"accuracy": scores}
    line = {"method": "tf-idf", "setting": "standard", "seeds": 1}
    yield facts | line | {"accuracy": _tf_idf(table, target, part)}


def measured(name: str) -> dict[str, Any]:
    "The random split has as many parts as there are sources, so both train on as many rows."
    file, target, source, each = SETS[name]
    whole = pd.read_csv(path := ood.data_dir() / "text" / file)
    table = whole.groupby(source).sample(each, random_state=0) if each else whole
    table = table.assign(random=np.random.default_rng(0).permutation(table[source].factorize()[0]))
    parts = [source, "random"] if each else [source]
    return {
        "encoder": ENCODER,
        "rows": len(table),
        "of": len(whole),
        "checksum": ood.file_checksum(path),
        "lines": [line for part in parts for line in _lines(name, table, target, part)],
    }


if __name__ == "__main__":
    record_each("text", list(SETS), measured)
