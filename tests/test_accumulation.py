"Under gradient accumulation, a method takes the step of the large batch."

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import toys
from fastai.callback.training import GradientAccumulation
from learners import close, gradient, learner, weights
from torch import nn

from corr_ood import all as ood
from corr_ood.all import Spec

torch.manual_seed(0)
X, DOMAIN, Y = torch.randn(24, 2, 5), torch.randperm(24) % 3, torch.randint(3, (24,))
NET = nn.Sequential(
    nn.Conv1d(2, 4, 2), nn.Tanh(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 3)
)
METHODS = {
    "erm": lambda: [ood.ERM()],
    "rvp": lambda: [ood.RVP()],
    "unbiased": lambda: [ood.VREx(5, unbiased=True)],
    "mmrex": lambda: [ood.MMREx()],
    "groupdro": lambda: [ood.GroupDRO(1)],
    "irm": lambda: [ood.IRM(9)],
    "split irm": lambda: [ood.IRM(9, split=True)],
    "correlation": lambda: [ood.CorrelationPenalty(0.01)],
    "mean correlation": lambda: [ood.CorrelationPenalty(1, reduction="mean")],
    "coral": lambda: [ood.CORAL(30)],
    "together": lambda: [
        ood.RVP(ood.Warmup(5, 1), rescale=True),
        ood.LogitAdjust(),
        ood.CorrelationPenalty(0.01),
        ood.L2Penalty(0.1),
        ood.IRM(),
        ood.AverageWeights(),
    ],
}
LOSSES = {
    "weighted": nn.CrossEntropyLoss(torch.tensor([1.0, 3.0, 0.5])),
    "own": lambda pred, y: F.cross_entropy(pred, y),
}


def moved(batches, methods, loss=F.cross_entropy, model=NET, rows=24):
    torch.manual_seed(0)
    learn = learner(copy.deepcopy(model), loss, batches, [*methods(), GradientAccumulation(rows)])
    learn.fit(3, 0.3)
    assert "forward" not in vars(learn.model) and "join_batches" not in vars(learn)
    return weights(model) - weights(learn.model)


def in_parts(sizes):
    return list(zip(*(t.split(sizes) for t in (X, DOMAIN, Y)), strict=True))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", METHODS)
def test_small_batches_train_as_the_large_one(name):
    close(moved(in_parts([1, 9, 2, 12]), METHODS[name]), moved(in_parts(24), METHODS[name]))


@pytest.mark.parametrize("loss", LOSSES)
def test_with_any_loss(loss):
    steps = partial(moved, methods=METHODS["unbiased"], loss=LOSSES[loss])
    close(steps(in_parts(3)), steps(in_parts(24)))


def test_batches_may_differ_in_length_and_use_dropout_and_batch_norm():
    model = nn.Sequential(NET[0], nn.BatchNorm1d(4), nn.Dropout(), *NET[1:])
    batches = [(x[..., : 3 + i], *rest) for i, (x, *rest) in enumerate(in_parts(8))]
    cbs = [ood.RVP(3), GradientAccumulation(24)]
    learn = learner(copy.deepcopy(model), F.cross_entropy, batches, cbs)
    torch.manual_seed(1)
    learn.fit(1, 1.0)

    torch.manual_seed(1)
    losses = F.cross_entropy(torch.cat([model(x) for x, *_ in batches]), Y, reduction="none")
    risks = torch.stack([losses[DOMAIN == d].mean() for d in range(3)])
    expected = gradient(model, risks.mean() + 3 * risks.std(correction=0))
    close(weights(model) - weights(learn.model), expected)
    close(learn.model[1].running_var, model[1].running_var)


def test_earlier_batches_keep_no_activations():
    def kept(rows_a_step):
        sizes, wide = [], nn.Sequential(nn.Flatten(), nn.Linear(10, 999), nn.Linear(999, 3))
        cbs = [ood.RVP(), GradientAccumulation(rows_a_step)]
        learn = learner(wide, F.cross_entropy, in_parts(6), cbs)
        note = lambda t: sizes.append(t.shape) or t  # noqa: E731
        with torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
            learn.fit(1)
        return sizes.count((6, 999))

    assert (kept(6), kept(24)) == (4, 1)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_run_resumes_from_the_last_whole_step(precision, tmp_path, capsys):
    methods = [Spec("GroupDRO", eta=1), Spec(GradientAccumulation, n_acc=72)]
    run = ood.Run(Spec(toys.sites), Spec(toys.network), methods, 12, 8, eval_every=5)
    run = replace(run, precision=precision)
    whole = ood.execute(run, tmp_path / "whole", "cpu")
    with pytest.raises(KeyboardInterrupt):
        ood.execute(run, tmp_path / "cut", "cpu", 0, toys.stop_at(9))
    assert ood.execute(run, tmp_path / "cut", "cpu").scores == whole.scores
    assert "from step 6" in capsys.readouterr().err
