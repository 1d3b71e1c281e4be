"A Series is read by position, whatever its index: each call gives what it gives for a list."

import numpy as np
import pandas as pd
import pytest
import torch
from fastai.data.core import Datasets, TfmdDL
from PIL import Image

from corr_ood import all as ood
from corr_ood.compare.read.examples import read_images_like, read_like

ROWS = 24
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(ROWS, 3)).astype("f4"), [0, 1, 1] * (ROWS // 3)
SITES, SCORES = ["b"] * 10 + ["a"] * 14, [0.9, 0.7, 0.8, 0.4]
INDEXES = {
    "shuffled": lambda n: np.roll(range(n), 1),
    "filtered": lambda n: 3 * np.arange(n) + 1,
    "repeated": lambda n: np.arange(n) % 2,
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for i in range(ROWS):
        Image.fromarray(RNG.integers(256, size=(8, 8, 3), dtype="u1")).save(folder / f"{i}.png")
    return [folder / f"{i}.png" for i in range(ROWS)]


def problem(*arguments, **options):
    found = vars(ood.read_problem(*arguments, **options))
    return [found[name] for name in ("y", "domain", "raw", "images", "unit", "attribute", "texts")]


def refitted(given):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(3, 2), torch.tensor(X)
    return ood.refit_head(model, x, given(Y), given(["p", "q"] * (ROWS // 2))).weight.detach()


def taught(given):
    rows = Datasets(given(list(range(ROWS))), [[lambda i: torch.tensor(X[i])], [lambda i: Y[i]]])
    loader = ood.with_domains(TfmdDL(rows, bs=ROWS, num_workers=0, device="cpu"), lambda i: Y[i])
    return [(y.tolist(), loader.batch_domain.tolist()) for _, y in loader]


COLUMN = [{"name": "x0", "levels": None}]
CALLS = {
    "paths": lambda s, paths: problem(s(paths), s(Y), s(SITES)),
    "paths by site": lambda s, paths: problem({"a": s(paths[:12]), "b": s(paths[12:])}, s(Y)),
    "vectors": lambda s, _: problem(s(list(X)), s(Y), s(SITES)),
    "numbers": lambda s, _: problem(s(X[:, 0].tolist()), s(Y)),
    "pairs": lambda s, _: problem(s(list(zip(X, Y, strict=True)))),
    "texts": lambda s, _: problem(s([f"this is review {i} of many" for i in range(ROWS)]), s(Y)),
    "roles": lambda s, _: problem(X, s(Y), attribute=s(SITES), unit=s(sorted([*range(12)] * 2))),
    "new images": lambda s, paths: read_images_like(s(paths), version=3, target=s(Y)).images,
    "new rows": lambda s, _: read_like(s(X[:, 0].tolist()), COLUMN, version=3).raw,
    "ImageFiles": lambda s, paths: ood.ImageFiles(s(paths), 8).load([0, 5], False),
    "check_images": lambda s, paths: ood.check_images(s(paths)),
    "read_digits": lambda s, paths: ood.read_digits(s(paths)),
    "domain_risks": lambda s, _: ood.domain_risks(torch.tensor(X[:, 0]), s(SITES)),
    "numbered risks": lambda s, _: ood.domain_risks(torch.tensor(X[:, 0]), s(Y)),
    "variance_bias": lambda s, _: ood.variance_bias(torch.tensor(X[:, 0]), s(Y)),
    "sampler": lambda s, _: list(ood.DomainBatchSampler(s(SITES), 2, seed=0)),
    "with_domains": lambda s, _: taught(s),
    "refit_head": lambda s, _: refitted(s),
    "extrapolated": lambda s, _: ood.extrapolated(s(SCORES)),
    "range": lambda s, _: vars(ood.next_site_range(s(SCORES), 1, 0.9, s([10, 20, 30, 400]))),
    "gains": lambda s, _: vars(
        ood.gains_over(s(list(X[:4, None])), {"b": s(list(X[4:8, None]))})[0]
    ),
    "classes": lambda s, _: ood.Domains({"a": {"train": SPLIT}}, s(["no", "yes"])).classes,
    "subset": lambda s, _: ood.read_problem(X, Y).subset(s([3, 1, 2, 0])).raw,
}
SPLIT = ood.Split(torch.tensor(X), torch.tensor(Y))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("call", CALLS)
def test_a_series_is_a_list(call, index, paths):
    found = CALLS[call](lambda values: pd.Series(values, INDEXES[index](len(values))), paths)
    expected = CALLS[call](list, paths)
    np.testing.assert_equal(*(v.numpy() if torch.is_tensor(v) else v for v in (found, expected)))


def test_answers_keep_the_index_so_that_they_can_be_put_back(paths):
    given = pd.Series(paths, INDEXES["shuffled"](ROWS))
    assert read_images_like(given, version=3).index.equals(given.index)
