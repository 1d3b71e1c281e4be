"""What a hundred labels buy: the path of the images guide, on known shortcuts.

Needs Waterbirds, PACS and the `images` extra. Nearly all of its time goes on extracting features.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from corr_ood.compare.deploy import predict
from corr_ood.compare.study import compare
from corr_ood.data.benchmarks import pacs, waterbirds
from corr_ood.data.core import Split
from corr_ood.data.decoding import read_image
from corr_ood.data.streaming import ImageFiles
from measure.recording import record_each

# The tasks. A task writes plain class folders, `train/class/image` and `test/class/image`, and
# returns each file's true look. Waterbirds' looks are its backgrounds.


def _paths(split: Split) -> list[Path]:
    assert isinstance(split.x, ImageFiles)
    return split.x.paths


def _place(root: Path, part: str, label: str, name: str) -> Path:
    (root / part / label).mkdir(parents=True, exist_ok=True)
    return root / part / label / name


def _birds(root: Path, landbirds: int = 10) -> dict[Path, str]:
    "`landbirds` is how many in each ten of the test set's are kept."
    data, looks = waterbirds(), {}
    for group in (name for name in data if not name.startswith("train")):
        label, look = group.split(" on ")
        for part, domain in {"train": f"train {group}", "test": group}.items():
            kept = landbirds if (part, label) == ("test", "landbird") else 10
            for path in (p for i, p in enumerate(_paths(data[domain][part])) if i % 10 < kept):
                looks[copy := _place(root, part, label, path.name)] = look
                shutil.copyfile(path, copy)
    return looks


# The other shortcuts are planted on PACS's animals, in all four styles. In training, a share of
# each class's 400 pictures has that class's own look, and the rest take the other looks in turn.
# Each class has 400 more for testing, with the looks in equal shares.

_SIZE, _PER_CLASS = 112, 400


def _ruled(image: Image.Image) -> Image.Image:
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, _SIZE - 18, _SIZE, _SIZE), "khaki")
    for x in range(0, _SIZE, 5):
        pen.line((x, _SIZE - 18, x, _SIZE - (10 if x % 25 else 4)), "black")
    return image


def _tinted(colour: str, image: Image.Image) -> Image.Image:
    return ImageChops.multiply(image, Image.new("RGB", image.size, colour))


_LOOKS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "plain": lambda image: image,
    "ruler": _ruled,
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "red": partial(_tinted, "#ff7060"),
    "blue": partial(_tinted, "#6090ff"),
}


def _turns(own: int, looks: int, share: float) -> list[int]:
    "The look of each of a class's training pictures, and then of its test pictures."
    usual = round(share * _PER_CLASS)
    others = [(own + 1 + i % (looks - 1)) % looks for i in range(_PER_CLASS - usual)]
    return [own] * usual + others + [i % looks for i in range(_PER_CLASS)]


def _planted(root: Path, looks: Sequence[str], share: float) -> dict[Path, str]:
    data, found = pacs(), {}
    splits = [split for domain in data for split in data[domain].values()]
    everything = sorted({path for split in splits for path in _paths(split)})
    for k, label in enumerate(["dog", "horse", "elephant"][: len(looks)]):
        paths = [path for path in everything if path.parent.name == label]
        order = np.random.default_rng(k).permutation(len(paths))
        for i, turn in enumerate(_turns(k, len(looks), share)):
            image = read_image(paths[order[i]]).resize((_SIZE, _SIZE))
            file = _place(root, "train" if i < _PER_CLASS else "test", label, f"{i}.png")
            _LOOKS[looks[turn]](image).save(file, compress_level=1)
            found[file] = looks[turn]
    return found


_TINTS = ["plain", "red", "blue"]
_TASKS: dict[str, tuple[Callable[[Path], dict[Path, str]], int | None]] = {
    "waterbirds": (_birds, None),
    "waterbirds-126": (partial(_birds, landbirds=3), 126),
    "ruler": (partial(_planted, looks=["plain", "ruler"], share=0.95), _SIZE),
    "blur": (partial(_planted, looks=["plain", "blurred"], share=0.95), _SIZE),
    "tints": (partial(_planted, looks=_TINTS, share=0.95), _SIZE),
    "harmless-ruler": (partial(_planted, looks=["plain", "ruler"], share=1 / 2), _SIZE),
}


# Measuring. Each task is compared twice, with every option but `size` at its default: as plain
# folders, and again once the first rows of `to_label.csv` have their true looks. Both saved models
# then predict the test folder, which neither study saw.

_LABELS = 100


@dataclass(frozen=True)
class FewLabelsRecord:
    "One task's accuracies, in percent."

    task: str
    size: int
    classes: int
    trained_on: int
    tested_on: int
    before: list[float]  # Of each test group, with no label
    after: list[float]
    saved: str  # The method of the second model
    stated: list[float]  # The second report's worst group: its score, low and high


def _group_scores(study: Path, test: Path, looks: dict[Path, str]) -> list[float]:
    answers = predict(study, test)
    paths = answers["input"].map(Path)
    labels = paths.map(lambda path: path.parent.name)
    right = (answers["prediction"] == labels).groupby([labels, paths.map(looks)])
    return [round(100 * float(share), 2) for share in right.mean()]


def _measured(task: str, root: Path) -> FewLabelsRecord:
    write, size = _TASKS[task]
    looks, first, second = write(root), root / "study", root / "study" / "with-labels"
    options: dict[str, Any] = dict(size=size, overwrite=True, workers=1, quiet=True)
    (manifest := first / "to_label.csv").unlink(missing_ok=True)
    compare(root / "train", first, **options)
    table = pd.read_csv(manifest)
    asked = table["image"][:_LABELS].map(lambda path: looks[(first / path).resolve()])
    table.assign(attribute=asked).to_csv(manifest, index=False)
    outcome = compare(manifest, second, guess_attribute=True, **options)
    (row,) = (r for r in outcome.rows if (r["method"], r["domain"]) == (outcome.saved, "worst"))
    stated = [round(row[key], 2) for key in ("accuracy", "low", "high")]
    before, after = (_group_scores(study, root / "test", looks) for study in (first, second))
    counts = table["class"].nunique(), len(table), len(looks) - len(table)
    return FewLabelsRecord(task, size or 224, *counts, before, after, outcome.saved, stated)


if __name__ == "__main__":
    studies = Path("runs/few-labels").resolve()  # for the pictures and `compare`'s folders
    record_each("few-labels", list(_TASKS), lambda task: asdict(_measured(task, studies / task)))
