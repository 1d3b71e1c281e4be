"Readers against the real files, where `CORR_OOD_DATA` holds them."

import json

import pytest
import torch

from corr_ood.data.benchmarks import pacs, vlcs
from corr_ood.data.digits import mnist, mnist_m, svhn
from corr_ood.errors import InputError

# DomainBed's own report of its test sweep, for domains C, L, S and V.
DOMAINBED = {
    "validation": ["98.0 ± 0.2", "64.2 ± 0.8", "74.1 ± 0.4", "77.1 ± 0.2"],
    "leave-one-out": ["96.9 ± 1.0", "64.4 ± 0.9", "70.5 ± 0.5", "76.7 ± 0.1"],
    "oracle": ["96.9 ± 1.0", "65.9 ± 0.5", "71.6 ± 1.3", "76.9 ± 0.3"],
}


@pytest.mark.parametrize("rule", DOMAINBED)
def test_domainbeds_own_table(cli, real_data, rule):
    rows = json.loads(cli("report", real_data("DomainBed-sweep"), "--rule", rule, "--json")[1])
    cells = {row["domain"]: f"{row['accuracy']:.1f} ± {row['spread']:.1f}" for row in rows}
    assert cells == dict(zip("CLSV", DOMAINBED[rule], strict=True))
    assert {(row["method"], row["seeds"], row["n"]) for row in rows} == {("erm", 2, None)}


def test_mnist(real_data):
    real_data("MNIST/raw")
    digits = mnist()
    assert digits["train"].y[:5].tolist() == [5, 0, 4, 1, 9] and len(digits["test"]) == 10_000
    assert float(digits["train"].x.float().mean() / 255) == pytest.approx(0.1307, abs=1e-4)


def test_mnist_m_is_cropped_to_mnists_frame(real_data):
    real_data("MNIST/raw"), real_data("MNIST-M/mnist_m_test.tar.gz")
    blended, plain = mnist_m(), mnist()["test"]
    assert torch.equal(blended.y, plain.y[: len(blended)])

    def edges(x):
        return x[:500].float().diff(dim=3).abs().mean(1)

    def overlap(shift):
        return (edges(blended.x) * edges(plain.x.roll(shift, (2, 3)))).mean()

    assert overlap((0, 0)) > max(map(overlap, [(0, 1), (0, -1), (1, 0), (-1, 0)]))


def test_svhn(real_data):
    real_data("SVHN/test_32x32.mat")
    digits = svhn()
    assert digits.y[:5].tolist() == [5, 2, 1, 0, 6] and digits.x.shape[1:] == (3, 28, 28)


def test_pacs(real_data):
    real_data("PACS")
    sizes = {name: sum(map(len, splits.values())) for name, splits in pacs().items()}
    assert sizes == {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}


def test_the_vlcs_fragment_loads_but_is_no_result(real_data):
    real_data("VLCS/VLCS_mini.zip")
    with pytest.warns(UserWarning, match="LabelMe has no images of person"):
        data = vlcs(sample=1000)
        with pytest.raises(InputError, match="incomplete: 187 images"):
            vlcs()
    for split in (split for splits in data.values() for split in splits.values()):
        assert [data.classes[y] for y in split.y] == [path.parent.name for path in split.x.paths]
