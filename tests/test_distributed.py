"""Two real processes under `distrib_ctx` take the steps that one would on their joint batch.

Run as a script, this file trains in two processes that talk over loopback.
"""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from fastai.data.core import DataLoaders, Datasets
from fastai.learner import Learner
from fastai.optimizer import SGD
from fastai.torch_core import set_seed
from torch import distributed, nn

from corr_ood import all as ood

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback")

X = torch.randn(59, 4, generator=torch.Generator().manual_seed(0))
SITE = torch.arange(59) % 7 % 3
Y = ((X[:, 0] > 0) ^ (SITE == 0)).long()
# Each method, its rows per process, and whether batches are balanced. With two rows of three
# sites, a process lacks a site that the other has.
CASES = {
    "vrex": (lambda: ood.VREx(10.0), 6, True),
    "vrex, uneven": (lambda: ood.VREx(10.0), 2, False),
    "erm": (ood.ERM, 4, False),
    "rvp": (lambda: ood.RVP(adjust=1.0), 2, True),
    "groupdro": (lambda: ood.GroupDRO(1.0), 2, True),
    "irm": (lambda: ood.IRM(5.0), 6, True),
    "correlation": (lambda: ood.CorrelationPenalty(0.1), 4, False),
    "coral": (lambda: ood.CORAL(5.0), 6, True),
    "own head": (lambda: OwnHead(), 4, False),
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))


class OwnHead(ood.PenaltyCallback):
    def __init__(self):
        super().__init__()
        self.head = nn.Parameter(torch.ones(3))

    def penalty(self):
        return (self.features @ self.head - ood.batch_domain(self.learn)).square().mean() / 9


class NoteRows(Callback):
    def before_fit(self):
        self.rows = []

    def after_pred(self):
        if self.training:
            self.rows.append(torch.cdist(self.x, X).argmin(1))


def train_share(rank, method, batch_size, balance):
    model = network()
    set_seed(rank)  # each process draws its own order, and the first one's must win
    splits = [list(range(48)), list(range(48, 59))]  # an odd number, so validation is padded
    sets = Datasets(list(range(59)), [[lambda i: X[i]], [lambda i: Y[i]]], splits=splits)
    dls = sets.dataloaders(bs=batch_size, num_workers=0)
    metrics = ood.domain_metrics(ood.with_domains(dls, lambda i: SITE[i], balance))
    learn = Learner(dls, model, nn.CrossEntropyLoss(), SGD, cbs=[method(), NoteRows()])
    learn.metrics = metrics
    with learn.distrib_ctx(sync_bn=False, cpu=True), learn.no_logging():
        learn.fit(2, 0.1, wd=0)
    scores = [metric.value for metric in metrics]
    return {"rows": torch.stack(learn.note_rows.rows), "weight": model[0].weight, "scores": scores}


def broadcast_on_cpu(loader, rows, rank):
    "fastai's own moves the order to CUDA first."
    distributed.broadcast(order := torch.tensor(rows), rank)
    return order.tolist()


def work(rank, folder):
    from fastai.distributed import DistributedDL

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    DistributedDL._broadcast = broadcast_on_cpu
    found = {name: train_share(rank, *case) for name, case in CASES.items()}
    found["sampler"] = list(ood.DomainBatchSampler(SITE, 2, seed=0))
    with pytest.raises(ood.InputError, match="distributed training"):
        DistributedDL(ood.domain_loaders({"a": {"train": ood.Split(X, Y)}}).train)
    torch.save(found, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def launch(folder):
    import fastai.distributed  # noqa: F401 (once, for both)

    fork = multiprocessing.get_context("fork")
    pair = [fork.Process(target=work, args=(rank, folder), daemon=True) for rank in (0, 1)]
    for process in pair:
        process.start()
    for process in pair:
        process.join(240)
    assert [process.exitcode for process in pair] == [0, 0]


@pytest.fixture(scope="module")
def shares(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    local = dict(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    env = {**os.environ, **local, "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-Wignore", __file__, folder], env=env, check=True)
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


class JointBatches(list):
    domain_sizes = SITE[:48].bincount().tolist()


def in_one_process(method, joint):
    batches = JointBatches((X[rows], SITE[rows], Y[rows]) for rows in joint)
    learn = Learner(DataLoaders(batches, [], device="cpu"), network(), F.cross_entropy, SGD)
    with learn.no_logging():
        learn.fit(1, 0.1, wd=0, cbs=method)
    return learn.model.cpu()


def vrex_in_plain_torch(joint):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for rows in joint:
        by_site = (rows[SITE[rows] == site] for site in SITE[rows].unique())
        risks = torch.stack([F.cross_entropy(model(X[own]), Y[own]) for own in by_site])
        optimizer.zero_grad()
        (risks.mean() + 10 * risks.var(correction=0)).backward()
        optimizer.step()
    return model


def test_two_processes_train_and_score_as_one(shares):
    for name, (method, _, _) in CASES.items():
        first, second = (share[name] for share in shares)
        assert not torch.equal(first["rows"], second["rows"])
        joint = torch.cat([first["rows"], second["rows"]], 1)
        model = vrex_in_plain_torch(joint) if "vrex" in name else in_one_process(method(), joint)
        right = (model(X[48:]).argmax(1) == Y[48:]).float()
        scores = [right[SITE[48:] == site].mean().item() for site in range(3)]
        for share in first, second:
            assert torch.allclose(share["weight"], model[0].weight, atol=1e-4), name
            assert share["scores"] == pytest.approx([*scores, min(scores)]), name

    alone = list(ood.DomainBatchSampler(SITE, 2, seed=0))
    assert [share["sampler"] for share in shares] == [alone[0::2], alone[1::2]]


if __name__ == "__main__":
    launch(Path(sys.argv[1]))
